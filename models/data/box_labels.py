"""Boxes on the host: how they follow an augmentation, and how they are packed for the loss."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from datatools.core.boxes import compute_box_areas
from datatools.models.data.transforms import Matrix
from datatools.models.losses.assigner import Labels

BoxRows = NDArray[np.float64]  # (N, 5): xyxy in pixels, and the class id

# Ultralytics also drops boxes that are thin, which teaches that a crack is background.
_MIN_VISIBLE_FRACTION = 0.1
_MIN_CAPACITY = 16


def clip_boxes(rows: BoxRows, window: ArrayLike, min_visible_fraction: float = _MIN_VISIBLE_FRACTION) -> BoxRows:
    """Clip to the xyxy `window`, and drop the boxes of which too little remains."""
    x1, y1, x2, y2 = np.asarray(window)
    clipped = rows.clip((x1, y1, x1, y1, 0), (x2, y2, x2, y2, np.inf))
    return clipped[compute_box_areas(clipped[:, :4]) > min_visible_fraction * compute_box_areas(rows[:, :4])]


def transform_boxes(rows: BoxRows, homography: Matrix, canvas_side: int, side: int) -> BoxRows:
    """Map boxes on a canvas to the enclosing boxes in an output of `side` pixels."""
    rows = clip_boxes(rows, (0, 0, canvas_side, canvas_side))
    corners = rows[:, [[0, 1], [2, 1], [0, 3], [2, 3]]] @ homography[:, :2].T + homography[:, 2]
    points = corners[..., :2] / corners[..., 2:].clip(1e-6)
    return clip_boxes(np.hstack([points.min(1), points.max(1), rows[:, 4:]]), (0, 0, side, side))


def pack_labels(rows_by_image: Sequence[BoxRows]) -> Labels:
    """Pad to 16, 24, 32, 48, ... boxes. Each length needs its own CUDA graph, so few must occur."""
    rows = np.concatenate(rows_by_image)
    power = max(1 << (len(rows) - 1).bit_length(), _MIN_CAPACITY)
    capacity = power * 3 // 4 if _MIN_CAPACITY < len(rows) <= power * 3 // 4 else power
    table = np.zeros((6, capacity), np.float32)
    table[:5, : len(rows)] = rows.T
    table[5, : len(rows)] = np.repeat(range(len(rows_by_image)), list(map(len, rows_by_image)))
    tensor = torch.from_numpy(table)
    return Labels(tensor[:4], tensor[4].long(), tensor[5].long())
