"""Train a U-Net for a fixed time, and evaluate it on held-out photos.

    python benchmarks/outline_accuracy.py DATA [DATA ...] [--minutes 4] [--seeds 0 1]

DATA is anything that `convert` reads. Its splits are ignored, because those of uav75 and crack370
leak: each seed splits it by scene, 60:15:25, and seeds the training. Val selects the epoch and the
threshold, and test gives the score. `--only 255` keeps only the cracks of uav75.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace

import datatools
from datatools import models
from datatools.core.dataset import UNSPLIT, Dataset
from datatools.formats.masks import writer
from datatools.models.evaluation.class_mapping import map_class_ids, remap_classes
from datatools.runtime.pools import count_cores

HEADER = "| Data | Seed | Train, test photos | Seconds | Epochs | Precision | Recall | F1 | IoU |"


def prepare_dataset(source: Path, only: str | None, seed: int, directory: Path) -> Path:
    with datatools.open_dataset(source) as opened:
        photos = opened.dataset.photos()
        names = (only,) if only in photos.names else photos.names
        ids = map_class_ids(photos.names, names)
        samples = tuple(replace(remap_classes(s, ids), split=UNSPLIT) for s in photos.samples)
        writer.write_masks(Dataset(names, samples), directory / "masks")
    datatools.convert(directory / "masks", directory / "data")
    datatools.split(directory / "data", ratio="60:15:25", seed=seed)
    return directory / "data"


def train_and_evaluate(data: Path, seed: int, options: list[str]) -> list[object]:
    """Train and evaluate, and return a table row. The time covers the whole `train` command."""
    run, started = data.with_name("run"), time.perf_counter()
    command = [sys.executable, "-c", "from datatools.cli.app import main; main()", "train", "unet"]
    command += ["--data", str(data), "--out", str(run), "--seed", str(seed), *options]
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - started
    trained, scores = models.train(resume=run), models.eval(run, data).overall
    photos = f"{len(models.read_card(run).trained_on)}, {scores.images}"
    means = (f"{estimate.value:.3f}" for estimate in (scores.precision, scores.recall))
    return [seed, photos, f"{seconds:.0f}", trained.epochs, *means, scores.f1, scores.iou]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `train`.")
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--minutes", default="4", help="0 for no limit, with --epochs.")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--only", metavar="CLASS", help="In the datasets that have this class.")
    options, train_arguments = parser.parse_known_args()
    print(f"{count_cores()} cores\n\n{HEADER}\n|:--|{'--:|' * 8}", flush=True)
    for source in options.data:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as directory:
                data = prepare_dataset(source, options.only, seed, Path(directory))
                cells = train_and_evaluate(data, seed, ["--minutes", options.minutes, *train_arguments])
            print("|", " | ".join(map(str, [source.name, *cells])), "|", flush=True)


if __name__ == "__main__":
    main()
