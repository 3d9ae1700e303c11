"""Small sources and datasets for the format and Hub tests."""

import json

import numpy as np

from datatools import Dataset, Sample, open_dataset
from datatools.core.objects import Objects
from datatools.core.outlines import Outline
from datatools.io import images

YOLO_ROW = "0 0.5 0.5 0.5 0.5\n"  # the box (25, 20, 75, 60) in a 100 x 80 image
NAMES = ("rust", "no", "裂缝 & <crack>", "unused", "010")


def make_image_bytes(seed=0, size=(100, 80), suffix=".jpg"):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return images.encode_image(pixels, suffix)


def write_files(directory, files):
    """Write {path: content}. `None` becomes a unique random image, and a dict becomes JSON."""
    for index, (name, content) in enumerate(files.items()):
        content = json.dumps(content) if isinstance(content, dict) else content
        content = make_image_bytes(index) if content is None else content
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def read_dataset(path):
    """Return {name: (split, [(class, x1, y1, x2, y2)])}, class names, and findings by kind."""
    with open_dataset(path) as opened:
        names = opened.dataset.names
        photos = {
            s.name: (s.split, [(names[c], *b) for c, b in zip(s.class_ids, s.xyxy.round(2).tolist(), strict=True)])
            for s in opened.dataset.samples
        }
        return photos, names, {finding.kind: finding for finding in opened.findings}


def make_random_outline(rng, size):
    centre = rng.uniform(0.02, 0.98, 2) * size  # many outlines extend outside the image
    points = [tuple(p) for p in (centre + rng.uniform(-0.3, 0.3, (7, 2)) * size).tolist()]
    points[0] = tuple(centre.tolist())
    return [
        None,
        Outline("polygon", [points]),
        Outline("polygon", [points[:4], points[4:]]),
        Outline("circle", [points[:2]]),
        Outline("line", [points[:2]]),
        Outline("line", [points[:4]]),
    ][rng.integers(6)]


def make_random_dataset(directory, seed):
    rng = np.random.default_rng(seed)
    samples = []
    for index, split in enumerate(("train", "train", "val", "test", "train")):
        size = rng.integers(40, 400, 2)
        name = f"фото {index}.v1"
        write_files(directory, {f"{name}.jpg": make_image_bytes(index, size)})
        outlines = [make_random_outline(rng, size) for _ in range(0 if index == 4 else 6)]
        boxes = [o.bounds() if o else np.sort(rng.uniform(0, 1, (2, 2)) * size, 0).ravel() for o in outlines]
        xyxy = np.array(boxes).reshape(-1, 4).clip(0, np.tile(size, 2))
        objects = Objects.from_boxes(xyxy, rng.choice([0, 1, 2, 4], len(xyxy)), outlines=outlines)
        samples.append(Sample(name, *size.tolist(), objects, f"{directory}/{name}.jpg", split=split))
    return Dataset(NAMES, tuple(samples))


def assert_datasets_equal(expected, actual, *, compare_boxes=True):
    assert expected.names == actual.names
    actual_samples = {sample.name: sample for sample in actual.samples}
    assert actual_samples.keys() == {sample.name for sample in expected.samples}
    for sample in expected.samples:
        other = actual_samples[sample.name]
        assert (other.split, other.variant) == (sample.split, sample.variant)
        assert other.class_ids.tolist() == sample.class_ids.tolist()
        assert np.array_equal(images.read_image(other.image), images.read_image(sample.image))
        if compare_boxes:
            np.testing.assert_allclose(other.xyxy, sample.xyxy, rtol=0, atol=0.01)
