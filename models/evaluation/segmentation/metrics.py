"""Pixel counts, and the segmentation metrics computed from them.

Labels and predictions of a thin crack are often offset by a pixel, which would halve a strict
score. So precision, recall and F1 match pixels within TOLERANCE_PX. IoU is strict, and so shows
whether widths are correct.
"""

from collections.abc import Callable, Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.models.data.mask_targets import FOREGROUND, IGNORE, ClassMask
from datatools.models.evaluation.metrics import Floats, divide_or_zero
from datatools.models.prediction.sliding_window import Strip

TOLERANCE_PX = 2  # Euclidean distance
PIXEL_METRICS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "iou": "IoU"}
LEVEL_COUNT = 100  # Row n of a sweep is for the threshold n / LEVEL_COUNT.

PixelCounts = NDArray[np.int64]  # with these along its last axis:
LABELLED, PREDICTED, INTERSECTION, RECALLED, CORRECT = COUNT_KINDS = range(5)
MaskGetter = Callable[[int, tuple[int, int, int, int]], ClassMask]  # takes a class id and an xyxy box

_OFFSETS = np.arange(-TOLERANCE_PX, TOLERANCE_PX + 1)
_DISC = (np.hypot(*np.meshgrid(_OFFSETS, _OFFSETS)) <= TOLERANCE_PX).astype(np.uint8)


def dilate_by_tolerance(values: NDArray[np.uint8] | NDArray[np.bool_]) -> NDArray[np.uint8]:
    """Return each pixel's maximum value within TOLERANCE_PX."""
    return np.asarray(cv2.dilate(values.view(np.uint8), _DISC))


def count_by_level(truth: ClassMask, levels: NDArray[np.uint8], columns: slice = slice(None)) -> PixelCounts:
    """Return (LEVEL_COUNT, kinds), where row n predicts the pixels with `levels` >= n. Only
    `columns` are counted; the others are context for the tolerance."""
    levels, labelled = levels * (truth != IGNORE), truth == FOREGROUND
    is_label, counted = labelled[:, columns], levels[:, columns]
    groups = {
        PREDICTED: counted[counted > 0],
        INTERSECTION: counted[is_label],
        RECALLED: dilate_by_tolerance(levels)[:, columns][is_label],
        CORRECT: counted[dilate_by_tolerance(labelled)[:, columns].view(bool)],
    }
    counts = np.full((LEVEL_COUNT, len(COUNT_KINDS)), np.count_nonzero(is_label))
    for kind, values in groups.items():
        counts[:, kind] = np.bincount(values, minlength=LEVEL_COUNT)[::-1].cumsum()[::-1]
    counts[0] = counts[1]  # At 0, every pixel would count.
    return counts


def sweep_thresholds(strips: Iterable[Strip], get_mask: MaskGetter, width: int) -> PixelCounts:
    """Return one image's pixel counts at every threshold, as (classes, LEVEL_COUNT, kinds)."""
    total, carry, counted_end = np.zeros((), np.int64), None, 0
    for left, strip in strips:
        right = left + strip.shape[2]
        levels = (strip * LEVEL_COUNT).clip(0, LEVEL_COUNT - 1).astype(np.uint8)
        if carry is not None:
            levels = np.concatenate([carry, levels], axis=2)
        # The last columns are deferred until the next strip provides their neighbours.
        start, end = right - levels.shape[2], right if right == width else right - TOLERANCE_PX
        box, columns = (start, 0, right, strip.shape[1]), slice(counted_end - start, end - start)
        total = total + np.stack([count_by_level(get_mask(c, box), p, columns) for c, p in enumerate(levels)])
        carry, counted_end = levels[..., -2 * TOLERANCE_PX :], end
    return total


def compute_pixel_metrics(counts: PixelCounts | Floats) -> dict[str, Floats]:
    """Return PIXEL_METRICS, which are NaN where no pixel is labelled."""
    labelled, predicted, intersection, recalled, correct = np.moveaxis(counts, -1, 0)
    precision, recall = divide_or_zero(correct, predicted), divide_or_zero(recalled, labelled)
    metrics = {
        "precision": precision,
        "recall": recall,
        "f1": divide_or_zero(2 * precision * recall, precision + recall),
        "iou": divide_or_zero(intersection, labelled + predicted - intersection),
    }
    return {key: np.where(labelled > 0, values, np.nan) for key, values in metrics.items()}


def compute_fitness(counts: PixelCounts) -> Floats:
    """Selects thresholds and epochs. F1 alone would not penalize outlines twice too wide."""
    metrics = compute_pixel_metrics(counts)
    return (metrics["f1"] + metrics["iou"]) / 2
