"""Pairwise recall and precision of duplicate detection, with scrambled file names.

    python benchmarks/copies_accuracy.py named DIRECTORY [--sheet extra.png]
    python benchmarks/copies_accuracy.py made DIRECTORY [--seed N]
    python benchmarks/copies_accuracy.py exported DATASET [--seed N]

`named` takes the ground truth from Roboflow's names, where duplicates share the part before `.rf.`.
This misses photos that were uploaded twice, so `--sheet` draws the other reported pairs for review.
`made` applies two random edits to each image, and searches for the edited images.
`exported` takes one photo per scene, and generates three Roboflow-style augmented images from it.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from itertools import combinations, cycle
from pathlib import Path

import cv2
import numpy as np
from export_edits import RECIPES, simulate_export
from numpy.random import Generator

from datatools import open_dataset
from datatools.core.dataset import Sample
from datatools.dedup import find_duplicates, find_scenes
from datatools.io import images
from datatools.io.file_index import build_file_index
from datatools.io.images import Pixels

Pair = tuple[int, int]


def reencode_jpeg(pixels: Pixels, rng: Generator) -> Pixels:
    return images.decode_image(images.encode_image(pixels, ".jpg", int(rng.integers(30, 80))))


def resize_image(pixels: Pixels, rng: Generator) -> Pixels:
    scale_x, scale_y = rng.uniform(0.5, 1.5, 2)
    return cv2.resize(pixels, None, fx=scale_x, fy=scale_y)


def adjust_exposure(pixels: Pixels, rng: Generator) -> Pixels:
    curved = 255 * (pixels / 255) ** rng.uniform(0.7, 1.4)
    return cv2.convertScaleAbs(curved, alpha=rng.uniform(0.6, 1.3))


def add_noise(pixels: Pixels, rng: Generator) -> Pixels:
    noise = rng.normal(0, rng.uniform(5, 15), pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def blur_image(pixels: Pixels, rng: Generator) -> Pixels:
    return cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.8, 2.5))


def rotate_or_flip(pixels: Pixels, rng: Generator) -> Pixels:
    transform_index = int(rng.integers(1, 8))
    return np.ascontiguousarray(np.rot90(pixels[:, ::-1] if transform_index >= 4 else pixels, transform_index))


def crop_image(pixels: Pixels, rng: Generator) -> Pixels:
    size = np.array(pixels.shape[:2])
    height, width = crop_size = (size * rng.uniform(0.75, 0.95)).astype(int)
    top, left = rng.integers(size - crop_size + 1)
    return np.ascontiguousarray(pixels[top : top + height, left : left + width])


def shift_image(pixels: Pixels, rng: Generator) -> Pixels:
    size = pixels.shape[1::-1]
    matrix = np.c_[np.eye(2), rng.uniform(-0.12, 0.12, 2) * size]
    fill = rng.choice([cv2.BORDER_CONSTANT, cv2.BORDER_REFLECT])
    return cv2.warpAffine(pixels, matrix, size, borderMode=int(fill))


def rotate_slightly(pixels: Pixels, rng: Generator) -> Pixels:
    width, height = pixels.shape[1::-1]
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rng.uniform(-15, 15), 1)
    return cv2.warpAffine(pixels, rotation, (width, height))


def combine_edits(pixels: Pixels, rng: Generator) -> Pixels:
    for edit in (
        crop_image,
        rotate_or_flip,
        resize_image,
        adjust_exposure,
        rng.choice([blur_image, add_noise]),
        reencode_jpeg,
    ):
        pixels = edit(pixels, rng)
    return pixels


EDITS = (
    reencode_jpeg,
    resize_image,
    adjust_exposure,
    add_noise,
    blur_image,
    rotate_or_flip,
    crop_image,
    shift_image,
    rotate_slightly,
    combine_edits,
)


def enumerate_pairs(groups: Iterable[Iterable[int]]) -> set[Pair]:
    return {pair for group in groups for pair in combinations(sorted(group), 2)}


def find_duplicate_pairs(paths: list[Path]) -> set[Pair]:
    order = np.random.default_rng(0).permutation(len(paths)).tolist()
    samples = [Sample(str(name), 1, 1, path=str(paths[i])) for name, i in enumerate(order)]
    return enumerate_pairs([order[i] for i in group] for group in find_duplicates(samples).groups)


def print_scores(expected: set[Pair], reported: set[Pair]) -> None:
    true_positives = len(expected & reported)
    for name, pairs in (("recall", expected), ("precision", reported)):
        print(f"{name:10} {true_positives:,} of {len(pairs):,} pairs  {true_positives / max(len(pairs), 1):.1%}")


def draw_pairs(pairs: list[tuple[Path, Path]], sheet: Path) -> None:
    tiles = [cv2.resize(images.read_image(path), (180, 180)) for pair in pairs for path in pair]
    tiles += [np.zeros((180, 180, 3), np.uint8)] * (-len(tiles) % 10)
    rows = [np.hstack(tiles[start : start + 10]) for start in range(0, len(tiles), 10)]
    sheet.write_bytes(images.encode_image(np.vstack(rows), sheet.suffix))


def score_named(paths: list[Path], sheet: Path | None) -> None:
    photos = defaultdict(list)
    for index, path in enumerate(paths):
        photos[path.name.partition(".rf.")[0]].append(index)
    expected, reported = enumerate_pairs(photos.values()), find_duplicate_pairs(paths)
    print_scores(expected, reported)
    for first, second in sorted(expected - reported):
        print("missed:", paths[first].name, paths[second].name)
    if sheet and reported - expected:
        draw_pairs([(paths[a], paths[b]) for a, b in sorted(reported - expected)], sheet)


def score_edited(originals: list[Path], temp_directory: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    paths, photos, by_edit = list(originals), [], defaultdict(set)
    for index, original in enumerate(originals):
        photos.append([index])
        for choice in rng.choice(len(EDITS), 2, replace=False):
            by_edit[EDITS[choice].__name__].add((index, len(paths)))
            photos[-1].append(len(paths))
            paths.append(temp_directory / f"{len(paths)}.jpg")
            edited = EDITS[choice](images.read_image(original), rng)
            paths[-1].write_bytes(images.encode_image(edited, ".jpg"))
    reported = find_duplicate_pairs(paths)
    print_scores(enumerate_pairs(photos), reported)
    photo_indices = {index: number for number, photo in enumerate(photos) for index in photo}
    original_pairs = find_duplicate_pairs(originals)
    inherited_count = sum(tuple(sorted((photo_indices[a], photo_indices[b]))) in original_pairs for a, b in reported)
    print(f"{inherited_count:,} reported pairs derive from {len(original_pairs):,} among the unedited images")
    for name, pairs in sorted(by_edit.items()):
        print(f"  {name:16} {len(pairs & reported):,} of {len(pairs):,}")


def score_exported(directory: Path, temp_directory: Path, seed: int) -> None:
    rng = np.random.default_rng(seed)
    paths: list[Path] = []
    by_recipe = defaultdict(set)
    with open_dataset(directory) as opened:
        dataset = opened.dataset
        scenes = find_scenes(dataset.samples).get_scene_ids()
        photos = list(dict(zip(scenes, dataset.samples, strict=True)).values())
        for index, recipe in zip(rng.permutation(len(photos)), cycle(RECIPES)):
            photo, outputs = photos[index], range(len(paths), len(paths) + 3)
            pixels, boxes = (images.read_image(photo.image), photo.xyxy / ((photo.width, photo.height) * 2))
            by_recipe[recipe] |= enumerate_pairs([outputs])
            for output in outputs:
                paths.append(temp_directory / f"{recipe}_{index}.rf.{output}.jpg")
                paths[-1].write_bytes(simulate_export(pixels, boxes, recipe, rng))
    reported = find_duplicate_pairs(paths)
    print_scores(set().union(*by_recipe.values()), reported)
    for name, pairs in by_recipe.items():
        print(f"  {name:18} {len(pairs & reported):,} of {len(pairs):,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("truth", choices=["named", "made", "exported"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sheet", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    file_index = build_file_index(arguments.folder)
    paths = [file_index.root / file for file in file_index.list_images()]
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["DATATOOLS_CACHE"] = temp_directory
        if arguments.truth == "named":
            score_named(paths, arguments.sheet)
        elif arguments.truth == "made":
            score_edited(paths, Path(temp_directory), arguments.seed)
        else:
            score_exported(arguments.folder, Path(temp_directory), arguments.seed)


if __name__ == "__main__":
    main()
