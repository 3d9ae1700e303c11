"""How well `eval` detects leakage from stored signatures, after the training photos are deleted.

    python benchmarks/gone_photos.py DIRECTORY [--seed N]

The images should show different surfaces. Half are reduced to signatures, then queried after edits.
Some also serve as the background of a simulated fixed camera, with small defects drawn on it.
"""

import argparse
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from copies_accuracy import (
    adjust_exposure,
    crop_image,
    reencode_jpeg,
    resize_image,
    rotate_or_flip,
    rotate_slightly,
    shift_image,
)
from numpy.random import Generator

from datatools.core.dataset import Sample
from datatools.dedup import Relation, compute_signatures, find_scenes, match_signatures
from datatools.io import images
from datatools.io.file_index import build_file_index
from datatools.io.images import Pixels

PHOTO_COUNT, CAMERA_COUNT, TRAIN_SHOTS, NEW_SHOTS = 120, 6, 40, 20
SIZE = (512, 384)
_file_numbers = count()


def write_samples(arrays: list[Pixels], directory: Path) -> list[Sample]:
    samples = []
    for pixels in arrays:
        path = directory / f"{next(_file_numbers)}.jpg"
        path.write_bytes(images.encode_image(pixels, ".jpg", 90))
        samples.append(Sample(path.stem, 1, 1, path=str(path)))
    return samples


def simulate_shot(background: Pixels, rng: Generator) -> Pixels:
    """Add a hole or a short crack, sensor noise and a small change in brightness."""
    pixels, position = background.copy(), rng.integers(30, np.subtract(SIZE, 30))
    shade = (0.4 * pixels[position[1], position[0]]).tolist()
    if rng.random() < 0.5:
        cv2.circle(pixels, position, 5, shade, -1)
    else:
        cv2.line(pixels, position, position + rng.choice([-20, 20], 2), shade, 2)
    noise = rng.standard_normal(pixels.shape, np.float32)
    return cv2.convertScaleAbs(pixels * np.float32(rng.uniform(0.95, 1.05)) + 2 * noise)


def detect_leaks(
    train_samples: list[Sample], queries: dict[str, list[Pixels]], directory: Path
) -> Iterator[tuple[str, bool]]:
    references = zip(compute_signatures(train_samples), range(len(train_samples)), strict=True)
    kinds = [kind for kind, arrays in queries.items() for _ in arrays]
    new = write_samples([pixels for arrays in queries.values() for pixels in arrays], directory)
    relations = match_signatures(new, range(len(new)), references)
    return zip(kinds, (relation >= Relation.OVERLAPPING for relation in relations), strict=True)


def run_trials(paths: list[Path], directory: Path, rng: Generator) -> Iterator[tuple[str, bool]]:
    samples = [Sample(str(i), 1, 1, path=str(path)) for i, path in enumerate(paths)]
    distinct = list(dict(zip(find_scenes(samples).get_scene_ids(), samples, strict=True)).values())
    selected = [distinct[i] for i in rng.permutation(len(distinct))[:PHOTO_COUNT]]
    photos = [cv2.resize(images.read_image(sample.path), SIZE) for sample in selected]
    half = len(photos) // 2
    queries = {"another photo": photos[half:]}
    edits = [reencode_jpeg, resize_image, adjust_exposure, rotate_or_flip]
    queries["a copy"] = [rng.choice(edits)(photo, rng) for photo in photos[:half]]
    queries["a crop"] = [rng.choice([crop_image, shift_image, rotate_slightly])(photo, rng) for photo in photos[:half]]
    yield from detect_leaks(selected[:half], queries, directory)
    for background in photos[:CAMERA_COUNT]:
        shots = [simulate_shot(background, rng) for _ in range(TRAIN_SHOTS + NEW_SHOTS)]
        queries = {"a fixed camera's new shot": shots[TRAIN_SHOTS:]}
        queries["a copy of its old shot"] = [edit(shots[i], rng) for i, edit in enumerate(2 * edits)]
        yield from detect_leaks(write_samples(shots[:TRAIN_SHOTS], directory), queries, directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    file_index, results = build_file_index(arguments.folder), defaultdict(list)
    paths = [file_index.root / file for file in file_index.list_images()]
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["DATATOOLS_CACHE"] = temp_directory
        for kind, is_excluded in run_trials(paths, Path(temp_directory), np.random.default_rng(arguments.seed)):
            results[kind].append(is_excluded)
    for kind, exclusions in results.items():
        print(f"{kind:28} {sum(exclusions)} of {len(exclusions)} left out")


if __name__ == "__main__":
    main()
