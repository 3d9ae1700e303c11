"""Time `predict` on a directory against Ultralytics, each as a whole process.

    python benchmarks/predict_speed.py RUN [--data DIR] [--imgsz N] [--photos N]

Both write labels and previews for the dataset's photos, repeated as needed, with a threshold of
0.25. mAP50 is that of `datatools eval`, at the size that the model was trained at.
"""

import argparse
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

from data_speed import DATATOOLS, measure_command

import datatools
from datatools import models
from datatools.models.nets.model_file import find_model_file, find_run_dataset

EXPORTS = {"onnx": {}, "openvino": {}, "openvino --int8": {"int8": True}}
ULTRALYTICS_SCRIPT = """
import sys
from datatools import models

run, imgsz, out = sys.argv[1:]
options = {"save": True, "save_txt": True, "project": out, "stream": True, "verbose": False}
for _ in models.load(run).predict("photos", imgsz=int(imgsz), device="cpu", **options):
    pass
"""


def copy_photos(directory: Path, data: Path, photo_count: int) -> None:
    directory.mkdir()
    with datatools.open_dataset(data) as opened:
        photos = itertools.cycle(opened.dataset.photos().samples)
        for number, photo in zip(range(photo_count), photos, strict=False):
            shutil.copy(photo.image, directory / f"{number}{photo.image.suffix}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=lambda path: Path(path).resolve())
    parser.add_argument("--data", help="Default: the dataset that the run was trained on.")
    parser.add_argument("--imgsz", type=int, default=640, help="For the timing.")
    parser.add_argument("--photos", type=int, default=200)
    options = parser.parse_args()
    run, imgsz = options.run, options.imgsz
    data = options.data or find_run_dataset(find_model_file(run).parent)

    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        copy_photos(directory / "photos", data, options.photos)

        def time_command(*command: object) -> float:
            return measure_command([*command, tempfile.mkdtemp(dir=name)], directory, directory / "cache").seconds

        def print_row(title: str, model: Path) -> None:
            elapsed = time_command(DATATOOLS, "predict", "--conf", 0.25, "--imgsz", imgsz, model, "photos")
            scores = models.eval(model, data, keep=False, report=directory / "page.html").overall
            print(f"| {title} | {elapsed:.1f} | {baseline / elapsed:.1f} | {scores.map50.value:.3f} |")

        baseline = time_command(sys.executable, "-c", ULTRALYTICS_SCRIPT, run, imgsz)
        print("| Runs | Seconds | Times faster | mAP50 |\n|:--|--:|--:|--:|")
        print(f"| Ultralytics | {baseline:.1f} | | |")
        print_row("`predict`, the first time", run)
        print_row("`predict`", run)
        for number, (title, export_options) in enumerate(EXPORTS.items()):
            export_options = export_options | ({"data": data} if export_options else {})
            exported = models.export(run, title.split()[0], out=directory / str(number), **export_options)
            print_row(f"`predict` of `export --format {title}`", exported.file)


if __name__ == "__main__":
    main()
