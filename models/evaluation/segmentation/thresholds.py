"""Selects each class's pixel probability threshold."""

from collections.abc import Sequence

import numpy as np

from datatools.core.findings import Finding
from datatools.models.evaluation.segmentation.metrics import (
    LEVEL_COUNT,
    PixelCounts,
    compute_fitness,
    compute_pixel_metrics,
)
from datatools.models.evaluation.thresholds import report_threshold_problems
from datatools.models.prediction.mask_instances import PIXEL_THRESHOLD

_FITNESS_TOLERANCE = 0.002  # On a few val photos, a smaller difference is noise.


def find_best_level(class_counts: PixelCounts) -> int | None:
    """Return the median of the near-optimal levels, or None if there is no true positive."""
    fitness = np.nan_to_num(compute_fitness(class_counts))[1:]
    best = np.flatnonzero(fitness >= fitness.max() - _FITNESS_TOLERANCE) + 1
    return int(best[len(best) // 2]) if fitness.any() else None


def choose_pixel_thresholds(
    sweep_counts: PixelCounts, names: Sequence[str], recall: float | None = None
) -> tuple[list[float], list[Finding]]:
    """Maximize the mean of F1 and IoU, or take the highest threshold that reaches `recall`."""
    thresholds, undetected, low_recall = [], [], []
    for name, class_counts in zip(names, sweep_counts, strict=True):
        level, recalls = (find_best_level(class_counts), compute_pixel_metrics(class_counts)["recall"])
        if level is None:
            undetected.append(f"'{name}'")
        elif recall is not None and recalls.max() < recall:
            low_recall.append(f"'{name}' (at most {recalls.max():.2f})")
        elif recall is not None:
            level = int(np.flatnonzero(recalls >= recall)[-1])
        thresholds.append(PIXEL_THRESHOLD if level is None else level / LEVEL_COUNT)
    return thresholds, report_threshold_problems(undetected, PIXEL_THRESHOLD, low_recall, recall)
