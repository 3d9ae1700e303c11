"""Synthetic concrete images, and a clean YOLO dataset of them for fault injection."""

import cv2
import numpy as np

from datatools.core.dataset import Sample
from datatools.io import images
from datatools.io.yaml_files import dump_yaml

NAMES = ("crack", "spalling")
PHOTO_COUNTS = {"train": 12, "val": 5, "test": 5}
ROWS = "0 .2 .2 .16 .2\n0 .7 .25 .18 .2\n1 .25 .7 .2 .2\n1 .7 .7 .2 .22\n"


def make_concrete(seed, width=256, height=192):
    """Return a plain grey image. Different seeds differ only in fine texture."""
    rng = np.random.default_rng(seed)
    grey = np.full((height, width), 135.0)
    for cell_size, strength in ((48, 5), (12, 5), (4, 6), (1, 6)):
        blotches = rng.normal(0, strength, (height // cell_size + 1, width // cell_size + 1))
        grey += cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
    return grey.clip(0, 255).astype(np.uint8)


def add_gaussian_noise(pixels, sigma, seed=0):
    noise = np.random.default_rng(seed).normal(0, sigma, pixels.shape)
    return (pixels + noise).clip(0, 255).astype(np.uint8)


def save_image(path, pixels, quality=92):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(images.encode_image(np.ascontiguousarray(pixels, np.uint8), path.suffix, quality))
    return path


def as_samples(directory, arrays, names=None):
    names = names or [str(i) for i in range(len(arrays))]
    return [
        Sample(n, *p.shape[1::-1], path=str(save_image(directory / f"{n}.jpg", p)), origin=f"{n}.jpg")
        for n, p in zip(names, arrays, strict=True)
    ]


def add_photo(root, split, name, pixels, rows=ROWS):
    save_image(root / "images" / split / f"{name}.jpg", pixels)
    (root / "labels" / split).mkdir(parents=True, exist_ok=True)
    (root / "labels" / split / f"{name}.txt").write_text(rows, encoding="utf-8")


def write_yaml(root, names=NAMES, **directories):
    splits = {split: f"images/{split}" for split in PHOTO_COUNTS} | directories
    (root / "data.yaml").write_bytes(dump_yaml({**splits, "names": list(names)}))


def make_clean_dataset(root, names=NAMES):
    """Photo `train3` is `make_concrete((0, 3))`, and `val1` is `make_concrete((1, 1))`."""
    for number, (split, photo_count) in enumerate(PHOTO_COUNTS.items()):
        for index in range(photo_count):
            add_photo(root, split, f"{split}{index}", make_concrete((number, index)))
    write_yaml(root, names)
    return root
