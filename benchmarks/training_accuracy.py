"""Train for a fixed time through the command line, and evaluate on held-out photos.

    python benchmarks/training_accuracy.py neu-det --minutes 3 --train-photos 216 --val-photos 60
    python benchmarks/training_accuracy.py quay-cracks --minutes 2 --seeds 0 1 \\
        --rows auto "mbav --recipe fast --imgsz 160"

The source is split by scene, 7:1:2 unless --ratio is given. A datatools dataset keeps its existing
split. Each row is the arguments of `datatools train`, or "stock 160": Ultralytics' own trainer and
defaults, from scratch, at that image size.
"""

import argparse
import random
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from model_speed import print_header, print_row

import datatools
from datatools import models

COMMAND = [sys.executable, "-c", "from datatools.cli.app import main; main()"]


ULTRALYTICS_SCRIPT = """
import sys

import datatools.models  # keeps Ultralytics off the network
from ultralytics import YOLO

data, run, minutes, imgsz, seed = sys.argv[1:]
settings = {"time": float(minutes) / 60, "imgsz": int(imgsz), "seed": int(seed), "plots": False}
model = YOLO("yolov8n.yaml")
model.train(data=f"{data}/data.yaml", project=run, **settings)
scores = model.val(split="test", project=run, plots=False).box
print(model.trainer.epoch + 1, scores.map50, scores.map)
"""


def prepare_dataset(options, work_directory):
    """Create a YOLO dataset with the requested numbers of train and val photos."""
    data = work_directory / "data"
    datatools.convert(options.source, data)
    if not (options.source / "datatools.json").exists():
        datatools.split(data, ratio=options.ratio, reshuffle=True)
    with datatools.open_dataset(data) as opened:
        photos = {s: opened.dataset.subset(s).samples for s in ("train", "val", "test")}
    for split, max_photos in (("train", options.train_photos), ("val", options.val_photos)):
        for photo in random.Random(0).sample(photos[split], len(photos[split]))[max_photos or 10**9 :]:
            photo.image.unlink()
            (data / photo.label_file).unlink()
    return data


def train_with_datatools(entry, data, run, minutes, seed):
    arguments = ["--data", data, "--minutes", minutes, "--seed", seed, "--out", run]
    start = time.monotonic()
    subprocess.run([*COMMAND, "train", *shlex.split(entry), *arguments], stdout=sys.stderr, check=True)
    seconds, scores = time.monotonic() - start, models.eval(run, data).overall
    counts = models.read_card(run).imgsz, models.train(resume=run).epochs, seconds, scores.images
    return *counts, scores.map50.value, scores.map50_95.value


def train_with_ultralytics(entry, data, run, minutes, seed):
    """Train and evaluate with Ultralytics, whose time limit excludes start-up."""
    imgsz, data = entry.split()[1], shutil.copytree(data, Path(run, "data"))  # It writes caches.
    command = [sys.executable, "-c", ULTRALYTICS_SCRIPT, data, run, minutes, imgsz, seed]
    epochs, *scores = map(float, subprocess.check_output(command).split()[-3:])
    return int(imgsz), epochs, 60 * float(minutes), len([*data.glob("images/test/*")]), *scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", type=Path)
    parser.add_argument("--minutes", required=True)
    parser.add_argument("--rows", nargs="+", default=["auto"])
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--ratio", default="7:1:2")
    parser.add_argument("--train-photos", type=int, help="size of a random subset to keep")
    parser.add_argument("--val-photos", type=int)
    parser.add_argument("--keep", type=Path, help="a new directory for the dataset and the runs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        work_directory = options.keep or Path(temp_directory)
        data = prepare_dataset(options, work_directory)
        print_header("Training", "Seed", "Input", "Epochs", "Seconds", "Test photos", "mAP50", "mAP50-95")
        for seed in options.seeds:
            for number, entry in enumerate(options.rows):
                train = train_with_ultralytics if entry.startswith("stock") else train_with_datatools
                run = work_directory / f"row{number}-seed{seed}"
                *counts, map50, map50_95 = train(entry, data, run, options.minutes, seed)
                cells = [f"{value:.0f}" for value in counts]
                print_row(f"`{entry}`", seed, *cells, f"{map50:.3f}", f"{map50_95:.3f}")


if __name__ == "__main__":
    main()
