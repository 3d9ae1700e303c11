"""Sliding-window segmentation of an image of any size, at full resolution.

Overlapping windows are blended, so there are no seams. Only one column of windows is in memory
at a time.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import cv2
import numpy as np

from datatools.io.images import Pixels
from datatools.models.prediction.preprocessing import STRIDE, Size, Tensor, to_input_tensor
from datatools.runtime.parallel import map_locally

WINDOW_PX = 512
_OVERLAP_PX = 64

Strip = tuple[int, Tensor]  # left edge, and probabilities (classes, image height, strip width)


def predict_strips(forward: Callable[[Tensor], Tensor], size: Size, dynamic: bool, pixels: Pixels) -> Iterator[Strip]:
    """Yield disjoint strips from left to right. Windows are `size`, or smaller if `dynamic`."""
    height, width = pixels.shape[:2]
    lefts, side_x, weights_x = _plan_windows(width, size[0], dynamic)
    tops, side_y, weights_y = _plan_windows(height, size[1], dynamic)

    def predict_window(left: int, top: int) -> Tensor:
        view = pixels[top : top + side_y, left : left + side_x]
        rows, columns = view.shape[:2]
        padded = cv2.copyMakeBorder(view, 0, side_y - rows, 0, side_x - columns, cv2.BORDER_REFLECT)
        return forward(to_input_tensor(np.asarray(padded)))[0, :, :rows, :columns]

    carry = None
    for left, end, weight_x in zip(lefts, [*lefts[1:], width], weights_x, strict=True):
        views = map_locally(partial(predict_window, left), tops, "Outlining")
        strip = np.zeros((len(views[0]), height, len(weight_x)), np.float32)
        for top, view, weight_y in zip(tops, views, weights_y, strict=True):
            strip[:, top : top + side_y] += view * np.outer(weight_y, weight_x)
        if carry is not None:
            strip[..., : carry.shape[2]] += carry
        carry = strip[..., end - left :]
        yield left, strip[..., : end - left]


def _plan_windows(length: int, max_side: int, dynamic: bool) -> tuple[list[int], int, list[Tensor]]:
    """Return the window starts, side and blend weights along one axis. The weights sum to 1.

    Starts are multiples of STRIDE, so that the feature grids of all windows align.
    """
    cells, side = math.ceil(length / STRIDE), max_side // STRIDE
    overlap = min(_OVERLAP_PX // STRIDE, side // 2)
    count = max(math.ceil((cells - overlap) / (side - overlap)), 1)
    if dynamic:
        side = math.ceil((cells + (count - 1) * overlap) / count)
    starts = [STRIDE * (n * (cells - side) // max(count - 1, 1)) for n in range(count)]
    side *= STRIDE
    # Squared, so that the weight is near 0 at a window's edge, where it has the least context.
    weights = np.minimum(np.arange(side) + 1, side - np.arange(side)).astype(np.float32) ** 2
    total = np.zeros(starts[-1] + side, np.float32)
    for start in starts:
        total[start : start + side] += weights
    return starts, side, [(weights / total[s : s + side])[: length - s] for s in starts]
