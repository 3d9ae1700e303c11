"""Photos of a thin crack and a ring of rust, which a tiny U-Net learns in seconds."""

import cv2
import numpy as np
from labelme_samples import make_image, make_shape, write_labelme

from datatools.core.dataset import Sample
from datatools.core.masks import mask_to_outline, render_mask_outline
from datatools.core.objects import Objects

SIZE = (128, 96)
FAST_SETTINGS = {"imgsz": 64, "batch": 4, "epochs": 1, "plots": False, "amp": False, "lr0": 0.02}
CRACK, RUST = (250, 250, 250), (20, 90, 250)


def render_wall(number, size=SIZE):
    return np.array(make_image(f"wall {number}", size=size))


def write_photos(directory, numbers, boxes=False):
    directory.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        rng, pixels = np.random.default_rng(number), render_wall(number)
        path = np.c_[rng.integers(5, 55, 3), (4, 48, 92)]
        x, y = rng.integers((84, 24), (108, 72)).tolist()
        cv2.polylines(pixels, [path], False, CRACK, 2)
        cv2.circle(pixels, (x, y), 14, RUST, -1)
        shapes = [
            make_shape("crack", (path + 0.5).tolist(), "linestrip", line_width=3),
            make_shape("rust", [[x + 0.5, y + 0.5], [x + 15, y + 0.5]], "circle"),
        ]
        if boxes:
            shapes = [("rust", x - 14, y - 14, x + 15, y + 15)]
        cv2.imwrite(str(directory / f"p{number:03d}.png"), pixels)
        write_labelme(directory / f"p{number:03d}.json", shapes, SIZE, imagePath=f"p{number:03d}.png")
    return directory


def make_mask_sample(*masks, path="", name="a"):
    """Return a sample with one object per mask, whose class id is the mask's index."""
    outlines = [mask_to_outline(mask.astype(np.uint8)) for mask in masks]
    boxes = [outline.bounds() for outline in outlines]
    objects = Objects.from_boxes(boxes, range(len(masks)), outlines=outlines)
    return Sample(name, *masks[0].shape[::-1], objects, str(path))


def rasterize_objects(objects, width, height):
    return [render_mask_outline(outline, width, height).astype(bool) for outline in objects.outlines()]
