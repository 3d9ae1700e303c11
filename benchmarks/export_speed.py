"""Time `convert --to` against other converters, each as a whole process that copies the photos.

python benchmarks/export_speed.py --peers peers LABELME_DIRECTORY [--against globox labelformat]
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from data_speed import DATATOOLS, PEER_JOBS, measure_command

FORMATS = ("coco", "voc", "yolo-seg", "labelme")
PEER_FORMATS = {
    "globox": ("coco", "voc", "labelme"),
    "labelformat": ("coco", "voc", "yolo-seg"),
    "supervision": FORMATS,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=lambda path: Path(path).resolve())
    parser.add_argument("--peers", type=lambda path: Path(path).absolute(), help="their venv")
    parser.add_argument("--against", nargs="*", default=list(PEER_FORMATS), choices=PEER_FORMATS)
    options = parser.parse_args()
    peers = options.against if options.peers else []
    print(f"| `--to` | {' | '.join(['datatools', *peers])} |\n|---|{'--:|' * (1 + len(peers))}")
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)

        def time_command(*command: object) -> str:
            cost = measure_command([*command, "out"], directory, directory / "cache")
            shutil.rmtree(directory / "out")
            return f"{cost.seconds:.2f}"

        sources = dict.fromkeys(peers, options.source) | {"labelformat": directory / "polygons"}
        polygons = [DATATOOLS, "convert", "--to", "yolo-seg", options.source, "polygons"]
        measure_command(polygons, directory, directory / "cache")
        for output_format in FORMATS:
            cells = [time_command(DATATOOLS, "convert", "--to", output_format, options.source)]
            for peer in peers:
                job = (options.peers / "bin/python", PEER_JOBS, f"{peer}-to {output_format}", sources[peer])
                cells.append(time_command(*job) if output_format in PEER_FORMATS[peer] else "")
            print(f"| `{output_format}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
