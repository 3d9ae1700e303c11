"""Measure the accuracy cost of tiling: train and evaluate on separate photos, and on mosaics.

    python benchmarks/tiled_accuracy.py --data quay-cracks [--device 0] [--seeds 0 1 2]

All photos must have the same size. They are split at random into train, val and test, and each
split's photos are pasted edge to edge into mosaics. One model is trained on the photos. The other
is trained on `tile`'s tiles of the mosaics, which are --times as wide as a photo and not aligned
with photo borders. Both see objects at the same scale, and the same total number of pixels.
`eval` scores the first on the test photos, and the second on the whole test mosaics.
"""

import argparse
import multiprocessing
import random
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import shapely

import datatools
from datatools import models
from datatools.core.dataset import Dataset, Sample
from datatools.core.objects import Objects
from datatools.formats.export import write_format
from datatools.io import images

BATCH = 16  # separate photos
SPLIT_FRACTIONS = {"val": 0.1, "test": 0.3}


def assign_mosaics(photos, mosaic_size, seed):
    """Return (split, photos) for each complete mosaic."""
    photos = random.Random(seed).sample(photos, len(photos))
    groups = [photos[start : start + mosaic_size] for start in range(0, len(photos) + 1 - mosaic_size, mosaic_size)]
    val, test = (max(round(SPLIT_FRACTIONS[split] * len(groups)), 1) for split in ("val", "test"))
    splits = ["val"] * val + ["test"] * test + ["train"] * len(groups)
    return list(zip(splits, groups, strict=False))


def write_mosaic(photos, column_count, split, path):
    width, height = photos[0].width, photos[0].height
    pixels = np.zeros((len(photos) // column_count * height, column_count * width, 3), np.uint8)
    boxes, class_ids, outlines = [], [], []
    for number, photo in enumerate(photos):
        x, y = number % column_count * width, number // column_count * height
        pixels[y : y + height, x : x + width] = images.read_image(photo.path)
        translated = translate_objects(photo.objects, x, y)
        boxes += translated.list_boxes()
        class_ids += translated.classes
        outlines += translated.outlines()
    path.write_bytes(images.encode_image(pixels, ".png"))
    objects = Objects.from_boxes(boxes, class_ids, outlines=outlines)
    return Sample(path.stem, *pixels.shape[1::-1], objects, str(path), split=split)


def translate_objects(objects, x, y):
    matrix = np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)
    return objects.transform(matrix, shapely.box(0, 0, 1e6, 1e6))


def build_datasets(data, grid, tile_scale, seed, directory):
    """Write two datasets, separate and mosaicked, with the same photos in each split."""
    (directory / "pictures").mkdir(parents=True)
    with datatools.open_dataset(data) as opened:
        photos, names = list(opened.dataset.photos().samples), opened.dataset.names
        sizes = {(photo.width, photo.height) for photo in photos}
        if len(sizes) > 1:
            raise SystemExit(f"--data {data} has photos of {len(sizes)} sizes. Expected one size.")
        arms = {"apart": [], "pasted": []}
        for number, (split, group) in enumerate(assign_mosaics(photos, grid[0] * grid[1], seed)):
            image_directory = directory / "pictures"
            arms["pasted"].append(write_mosaic(group, grid[0], split, image_directory / f"{number}.png"))
            arms["apart"] += (
                write_mosaic([photo], 1, split, image_directory / f"{number}-{index}.png")
                for index, photo in enumerate(group)
            )
    for arm, samples in arms.items():
        (directory / f"{arm}-source").mkdir()
        write_format(Dataset(names, tuple(samples)), directory / f"{arm}-source", "coco")
        datatools.convert(directory / f"{arm}-source", directory / arm)
    datatools.tile(directory / "pasted", size=round(tile_scale * max(sizes.pop())))


def count_training_images(data):
    with datatools.open_dataset(data) as opened:
        return len(opened.dataset.as_tiles().subset("train").samples)


def run_trial(options, seed, directory):
    if not directory.exists():
        build_datasets(options.data, options.grid, options.times, seed, directory)
    scores, sample_budget = [], options.epochs * count_training_images(directory / "apart")
    for arm, tile_scale in (("apart", 1), ("pasted", options.times)):
        run = directory / f"{arm}-run"
        batch = max(round(BATCH / tile_scale**2), 1)
        if not run.exists():
            models.train(
                options.model,
                directory / arm,
                recipe=options.recipe,
                epochs=max(round(sample_budget / tile_scale**2 / count_training_images(directory / arm)), 1),
                imgsz=round(options.imgsz * tile_scale),
                batch=batch,
                device=options.device,
                seed=seed,
                out=run,
                backbone=options.backbone,
                settings={"workers": 0, "plots": False, "nbs": batch},
            )
        scores.append(models.eval(run, directory / arm, device=options.device).overall.map50.value)
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--grid", type=int, nargs=2, default=[4, 3], help="photos across and down")
    parser.add_argument("--times", type=float, default=1, help="a tile's side, in photos")
    parser.add_argument("--jobs", type=int, default=1, help="seeds at a time")
    parser.add_argument("--model", default="yolov8n")
    parser.add_argument("--backbone")
    parser.add_argument("--recipe", default="fast")
    parser.add_argument("--epochs", type=int, default=60, help="over the separate photos")
    parser.add_argument("--imgsz", type=int, default=256, help="for a separate photo")
    parser.add_argument("--keep", type=Path, help="directory for caching datasets and runs")
    options = parser.parse_args()
    workers = ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"))
    with tempfile.TemporaryDirectory() as temp_directory, workers:
        directories = [(options.keep or Path(temp_directory)) / f"seed{seed}" for seed in options.seeds]
        scores = list(workers.map(partial(run_trial, options), options.seeds, directories))
    for seed, (separate, tiled) in zip(options.seeds, scores, strict=True):
        print(f"seed {seed}: mAP50 {separate:.3f} apart, {tiled:.3f} tiled")
    separate, tiled = map(statistics.mean, zip(*scores, strict=True))
    print(f"mean: mAP50 {separate:.3f} apart, {tiled:.3f} tiled, difference {tiled - separate:+.3f}")


if __name__ == "__main__":
    main()
