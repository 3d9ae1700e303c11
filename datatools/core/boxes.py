"""Geometry of `xyxy` boxes."""

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float64]  # (boxes, 4)


def compute_box_areas(boxes: Boxes) -> NDArray[np.float64]:
    return (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(axis=1)


def compute_box_intersections(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """Return the pairwise intersection areas, with shape (len(first), len(second))."""
    # One axis at a time, because NumPy is slow along a last axis of length 2.
    widths, heights = (
        np.minimum.outer(first[:, axis + 2], second[:, axis + 2]) - np.maximum.outer(first[:, axis], second[:, axis])
        for axis in (0, 1)
    )
    return widths.clip(0) * heights.clip(0)


def compute_box_iou(first: Boxes, second: Boxes) -> NDArray[np.float64]:
    """Return the pairwise IoU, with shape (len(first), len(second)); 0 if both boxes are empty."""
    intersections = compute_box_intersections(first, second)
    union = compute_box_areas(first)[:, None] + compute_box_areas(second)[None, :] - intersections
    return np.divide(intersections, union, out=np.zeros(intersections.shape), where=union > 0)
