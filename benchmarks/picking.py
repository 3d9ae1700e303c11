"""Compare the accuracy gained from photos that `pick` selects with that from a random selection.

    python benchmarks/picking.py --data neu-det [--device 0] [--jobs 6] [--seeds 0 1 2]
    python benchmarks/picking.py --data neu-det --quick --draws 10

The labelled photos are split into test, val, a small initial training set, and a pool with hidden
labels. Each strategy adds the same number of pool photos with their true labels. A model is trained
on the result, and `eval` reports its mAP50 on the held-out test split. That is 36 runs, so without
a GPU use --quick, which trains and scores a much simpler detector.

In the second pool, 90% of the files are near-duplicates of a few surfaces, as from a nearly static
camera: each has a small shift and brightness change, and 20% are blurred. In the third, all but two
classes are rare, in the initial training set too.
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import shapely
from msgspec.structs import replace
from quick_detector import QuickDetector

import datatools
from datatools import models
from datatools.core.dataset import Dataset
from datatools.formats.export import write_format
from datatools.io import images
from datatools.models.prediction import load_detector

POOLS = ("plain", "near-copies", "rare-classes")
STRATEGIES = ("random", "pick", "pick --model")
BATCH = 8
TEST_SIZE, VAL_SIZE = 360, 24
SURFACES, SHOTS, SINGLES = 12, 45, 60
MAX_POOL_SIZE = 600  # photos
RARE_FRACTION = 0.06  # fraction of a rare class's photos to keep


def write_near_duplicate(photo, path, rng):
    pixels = images.read_image(photo.path)
    width, height = round(photo.width * 0.9), round(photo.height * 0.9)
    x, y = rng.randint(0, photo.width - width), rng.randint(0, photo.height - height)
    view = cv2.convertScaleAbs(pixels[y : y + height, x : x + width], alpha=rng.uniform(0.9, 1.1))
    if rng.random() < 0.2:
        view = cv2.GaussianBlur(view, (0, 0), 2.5)
    path.write_bytes(images.encode_image(cv2.resize(view, (photo.width, photo.height)), ".jpg", 90))
    scale_x, scale_y = photo.width / width, photo.height / height
    matrix = np.array([[scale_x, 0, -x * scale_x], [0, scale_y, -y * scale_y], [0, 0, 1]])
    objects = photo.objects.transform(matrix, shapely.box(0, 0, photo.width, photo.height), 0.2)
    return replace(photo, name=path.stem, path=str(path), objects=objects, digest="")


def copy_photo(photo, path, rng):
    path.write_bytes(photo.image.read_bytes())
    return replace(photo, name=path.stem, path=str(path))


def write_pool(directory, photos, kind, rng):
    """Write the pool under random file names, and return its samples by file name."""
    jobs = [(copy_photo, photo) for photo in photos]
    if kind == "near-copies":
        shots = [(write_near_duplicate, photo) for photo in photos[SINGLES:][:SURFACES]]
        jobs = jobs[:SINGLES] + shots * SHOTS
    directory.mkdir()
    files = [f"{rng.getrandbits(48):012x}x.jpg" for _ in jobs]
    return {f: make(photo, directory / f, rng) for f, (make, photo) in zip(files, jobs, strict=True)}


def write_dataset(names, samples, directory):
    (directory / "source").mkdir(parents=True)
    write_format(Dataset(names, tuple(samples)), directory / "source", "coco")
    datatools.convert(directory / "source", directory / "data")


def train_and_score(options, seed, names, samples, directory):
    """Return the trained model and its test score."""
    if options.quick:
        dataset = Dataset(names, tuple(samples))
        model = QuickDetector(names, dataset.subset("train").samples)
        return model, model.compute_cell_ap(dataset.subset("test").samples)
    write_dataset(names, samples, directory)
    models.train(
        options.model,
        directory / "data",
        backbone=options.backbone,
        recipe="fast",
        epochs=options.epochs,
        imgsz=options.imgsz,
        device=options.device,
        batch=BATCH,
        seed=seed,
        out=directory / "run",
        settings={"workers": 0, "plots": False, "nbs": BATCH},
    )
    scores = models.eval(directory / "run", directory / "data", device=options.device).overall
    return load_detector(directory / "run", device=options.device), scores.map50.value


def run_trial(options, case):
    seed, kind = case
    rng, scores = random.Random(seed), {}
    with tempfile.TemporaryDirectory() as temp_directory, datatools.open_dataset(options.data) as opened:
        root, names = Path(temp_directory), opened.dataset.names
        photos = rng.sample(opened.dataset.photos().samples, len(opened.dataset.photos()))
        if kind == "rare-classes":
            common = set(rng.sample(range(len(names)), 2))
            photos[TEST_SIZE + VAL_SIZE :] = [
                photo
                for photo in photos[TEST_SIZE + VAL_SIZE :]
                if set(photo.objects.classes) <= common or rng.random() < RARE_FRACTION
            ]
        splits = ["test"] * TEST_SIZE + ["val"] * VAL_SIZE + ["train"] * options.start
        labelled = [replace(p, split=split) for p, split in zip(photos, splits, strict=False)]
        pool = write_pool(root / "pool", photos[len(labelled) :][:MAX_POOL_SIZE], kind, rng)
        write_dataset(names, labelled, root / "known")
        detector, scores["before"] = train_and_score(options, seed, names, labelled, root / "before")

        def score_selection(files):
            added = [replace(pool[file], split="train") for file in files]
            return train_and_score(options, seed, names, labelled + added, Path(tempfile.mkdtemp(dir=root)))[1]

        selections = (rng.sample(sorted(pool), options.count) for _ in range(options.draws))
        scores["random"] = statistics.mean(map(score_selection, selections))
        for strategy, model in (("pick", None), ("pick --model", detector)):
            output_directory, data = tempfile.mkdtemp(dir=root), root / "known/data"
            picked = datatools.pick(root / "pool", output_directory, count=options.count, data=data, detector=model)
            scores[strategy] = score_selection(pick.file for pick in picked.picks)
    print(f"seed {seed}, {kind}:", *(f"{w} {s:.3f};" for w, s in scores.items()), flush=True)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device")
    parser.add_argument("--jobs", type=int, default=1, help="trials at a time")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--pools", nargs="+", choices=POOLS, default=POOLS)
    parser.add_argument("--quick", action="store_true", help="train quick_detector.py instead")
    parser.add_argument("--draws", type=int, default=1, help="random selections per seed")
    parser.add_argument("--start", type=int, default=30, help="size of the initial training set")
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--model", default="yolov8n")
    parser.add_argument("--backbone")
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--imgsz", type=int, default=192)
    options = parser.parse_args()
    cases = list(product(options.seeds, options.pools))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as workers:
        results = dict(zip(cases, workers.map(partial(run_trial, options), cases), strict=True))
    for kind, strategy in product(options.pools, ("before", *STRATEGIES)):
        scores = [results[seed, kind][strategy] for seed in options.seeds]
        per_seed = " ".join(f"{score:.3f}" for score in scores)
        print(f"{kind:12} {strategy:13} {statistics.mean(scores):.3f}  ({per_seed})")


if __name__ == "__main__":
    main()
