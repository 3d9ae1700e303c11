"""How often `inspect` passes a faulty part, and how often it flags a good one.

    verdict_accuracy.py WORK                 300 synthetic slabs, half of them faulty
    verdict_accuracy.py WORK --labels DIR    the test split of any labelled photos

Each runs `train auto` in WORK unless a run exists, and `eval` selects the uncertainty bands on val.
A faulty slab has one item missing, extra, misplaced or of the wrong class. A real photo is judged
three times: against its own label counts, and against schedules with one item more and one fewer.
"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

import datatools
from datatools import models
from datatools.io.csv_writer import write_csv
from datatools.models.demonstration.inspection_images import MARKER_MM, write_inspection_photos

FAULTS = ("missing", "extra", "misplaced", "swapped")
TEST_SLABS, LABELLED_SLABS = 300, 300


def train_predictor(options: argparse.Namespace, labels: Path, epochs: int, imgsz: int) -> object:
    data, run = options.work / "data", options.work / "run"
    if not run.exists():
        datatools.convert(labels, data)
        datatools.split(data, ratio="3:1:1")
        size = {"epochs": options.epochs or epochs, "imgsz": options.imgsz or imgsz}
        models.train("auto", data, out=run, device=options.device, **size)
    scores = models.eval(run, data, device=options.device)
    print(f"mAP50 on test: {scores.overall.map50}\n{scores.counting.text()}")
    return models.load_finder(run, device=options.device)


def inspect_synthetic_slabs(options: argparse.Namespace) -> list[tuple[str, str]]:
    labels, photos, schedule = (options.work / name for name in ("labelme", "new", "schedule.csv"))
    if not labels.exists():
        write_inspection_photos(labels, [""] * LABELLED_SLABS)
    predictor = train_predictor(options, labels, epochs=16, imgsz=224)
    faults = [FAULTS[n // 2 % len(FAULTS)] if n % 2 else "" for n in range(TEST_SLABS)]
    write_inspection_photos(photos, faults, seed=options.seed, schedule=schedule)
    result = datatools.inspect(photos, options.work / "out", finders=[predictor], marker=MARKER_MM, schedule=schedule)
    return [(faults[int(part.part[-3:])], part.verdict) for part in result.parts]


def inspect_real_photos(options: argparse.Namespace) -> list[tuple[str, str]]:
    predictor = train_predictor(options, options.labels, epochs=60, imgsz=640)
    with datatools.open_dataset(options.work / "data") as opened:
        names, photos = opened.dataset.names, opened.dataset.subset("test").samples
    rng, schedule, outcomes = np.random.default_rng(options.seed), options.work / "schedule.csv", []
    for fault, change in (("", 0), ("missing", 1), ("extra", -1)):
        rows = [("part", "class", "count")]
        for photo in photos:
            counts = np.bincount(photo.class_ids, minlength=len(names))
            counts[rng.choice(photo.class_ids)] += change
            rows += ((photo.name, *row) for row in zip(names, counts.tolist(), strict=True))
        write_csv(schedule, rows)
        source, output_directory = (options.work / "data/images/test", options.work / f"out-{fault or 'sound'}")
        result = datatools.inspect(source, output_directory, finders=[predictor], schedule=schedule)
        outcomes += ((fault, part.verdict) for part in result.parts)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--imgsz", type=int)
    parser.add_argument("--seed", type=int, default=2, help="of the faults; training uses 0")
    options = parser.parse_args()
    outcomes = Counter(inspect_real_photos(options) if options.labels else inspect_synthetic_slabs(options))
    print("fault       fail  review    pass")
    for fault in sorted({fault for fault, _ in outcomes}):
        counts = (f"{outcomes[fault, verdict]:8}" for verdict in ("fail", "review", "pass"))
        print(f"{fault or 'none':9}" + "".join(counts)[1:])


if __name__ == "__main__":
    main()
