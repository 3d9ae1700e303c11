"""Synthetic photos that a tiny network learns in seconds, and `Sample` factories."""

from pathlib import Path

import numpy as np
import yaml
from labelme_samples import make_image, write_labelme
from PIL import ImageDraw

from datatools.core.dataset import Sample
from datatools.core.objects import Objects

COLOURS = {"bolt": (250, 40, 40), "nut": (40, 250, 250)}
TINY_CONFIG = {
    "reg_max": 4,
    "backbone": [[-1, 1, "Conv", [16, 3, 2]] for _ in range(3)],
    "head": [[-1, 1, "Conv", [16, 3]], [[-1], 1, "Detect", ["nc"]]],
}
FAST_SETTINGS = {"imgsz": 96, "batch": 4, "nbs": 4, "optimizer": "AdamW", "lr0": 0.01, "warmup_epochs": 0}
FAST_SETTINGS |= {"mosaic": 0, "scale": 0.1, "val": False, "plots": False, "workers": 0, "amp": False}


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content), encoding="utf-8")
    return path


def generate_objects(number):
    rng = np.random.default_rng(number)
    (bolt_x, nut_x), (bolt_y, nut_y) = (rng.integers(2, 24, 2).tolist(), rng.integers(2, 42, 2).tolist())
    return [("bolt", bolt_x, bolt_y, bolt_x + 20, bolt_y + 20), ("nut", nut_x + 48, nut_y, nut_x + 68, nut_y + 20)]


def render_photo(number):
    image = make_image(f"scene {number}")
    for name, x1, y1, x2, y2 in generate_objects(number):
        ImageDraw.Draw(image).rectangle((x1, y1, x2 - 1, y2 - 1), COLOURS[name])
    return image


def write_photos(directory, numbers, labelled=True):
    directory.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        render_photo(number).save(directory / f"p{number:03d}.jpg", quality=95)
        if labelled:
            write_labelme(directory / f"p{number:03d}.json", generate_objects(number))
    return directory


def make_sample(boxes, class_ids=None, scores=None, name="a", size=(100, 100), **fields):
    xyxy = np.array(boxes, float).reshape(-1, 4)
    ids = np.array([0] * len(xyxy) if class_ids is None else class_ids, np.int64)
    scores = None if scores is None else np.array(scores, float)
    return Sample(name, *size, Objects.from_boxes(xyxy, ids, scores=scores), f"{name}.jpg", **fields)


def compute_coco_maps(truth, results):
    """mAP50 and mAP50-95 by pycocotools. Each argument is a file, or its content."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    labels = COCO(truth if isinstance(truth, Path) else None)
    if isinstance(truth, dict):
        labels.dataset = truth
        labels.createIndex()
    evaluator = COCOeval(labels, labels.loadRes(results), "bbox")
    evaluator.params.maxDets = [300]
    evaluator.evaluate()
    evaluator.accumulate()
    precision = np.ma.masked_less(evaluator.eval["precision"][..., 0, 0], 0)
    return precision[0].mean(), precision.mean()
