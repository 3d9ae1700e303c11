"""Each class's uncertainty band, and the counting accuracy of `inspect` with those bands."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.core.text import pluralize
from datatools.measurement.confidence import compute_confident_mask
from datatools.models.evaluation.matching import (
    IOU_THRESHOLDS,
    assign_labels,
    compute_same_class_iou,
    match_predictions,
)
from datatools.models.prediction.postprocessing import apply_thresholds

Band = tuple[float, float]  # Lower scores are rejected, and higher ones are confident.

_OUTLIER_RATE = 0.005  # false positives per image above the band; fraction of true positives below it
_MIN_SCORE, _MAX_SCORE = 0.02, 0.999
_MIN_MARGIN = 0.05  # of the distance to 0 or 1: new images exceed val's range, more so if val is small


@dataclass(frozen=True)
class CountingAccuracy:
    """Treats each image as a part whose schedule is its labels. All but `parts` are fractions."""

    parts: int
    all_right: float  # of parts with the correct count of every class, at the thresholds
    missing_passes: float  # of parts with one item removed, each item in turn
    sound_reviewed: float
    sound_failed: float

    def text(self) -> str:
        return (
            f"Counting on {pluralize(self.parts, 'photo')}: all counts are correct in"
            f" {self.all_right:.1%}. With one item missing, {self.missing_passes:.1%} would pass"
            f" `inspect`. Of good parts, {self.sound_reviewed:.1%} go to review and"
            f" {self.sound_failed:.1%} fail."
        )


def choose_bands(truths: Sequence[Sample], predictions: Sequence[Sample], thresholds: Sequence[float]) -> list[Band]:
    """A band spans the scores where true and false positives overlap, and contains the threshold.

    If a gap separates the two, the band is the middle third of that gap.
    """
    min_scores = [_MIN_SCORE] * len(thresholds)
    candidates = [apply_thresholds(boxes, min_scores) for boxes in predictions]
    matches = match_predictions(truths, candidates, len(thresholds), iou_thresholds=IOU_THRESHOLDS[:1])
    bands = []
    for class_id, threshold in enumerate(thresholds):
        in_class = matches.class_ids == class_id
        true_scores, false_scores = (matches.scores[in_class & (matches.hits[:, 0] == hit)] for hit in (True, False))
        if not len(true_scores):  # The scores of true positives are unknown.
            bands.append((min(threshold, _MIN_SCORE), _MAX_SCORE))
            continue
        min_true = true_scores[-1 - int(_OUTLIER_RATE * len(true_scores))]
        max_false = false_scores[int(_OUTLIER_RATE * len(truths)) :].max(initial=_MIN_SCORE)
        low_margin, high_margin = (max(_MIN_MARGIN, 2 / (size + 2)) for size in (len(true_scores), len(truths)))
        low = min(min_true * (1 - low_margin), (2 * max_false + min_true) / 3, threshold)
        high = max(max_false + high_margin * (1 - max_false), (max_false + 2 * min_true) / 3, threshold)
        bands.append((float(low), float(high)))
    return bands


def score_counting(
    truths: Sequence[Sample], predictions: Sequence[Sample], thresholds: Sequence[float], bands: Sequence[Band]
) -> CountingAccuracy:
    """Simulate a missing item by dropping its matched box. An undetected item has no box to drop,
    so its part passes if a false positive compensates for it."""
    lows, highs = np.array(bands).T
    correct = reviewed = failed = false_passes = 0

    def count_classes(class_ids: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.bincount(class_ids, minlength=len(bands))

    for truth, boxes in zip(truths, predictions, strict=True):
        expected = count_classes(truth.class_ids)
        correct += np.array_equal(count_classes(apply_thresholds(boxes, thresholds).class_ids), expected)
        candidates = apply_thresholds(boxes, lows.tolist())
        is_confident = compute_confident_mask(candidates.objects, highs.tolist())
        min_counts, max_counts = (
            count_classes(candidates.class_ids[is_confident]),
            count_classes(candidates.class_ids),
        )
        fails = bool(((min_counts > expected) | (max_counts < expected)).any())
        failed += fails
        reviewed += not fails and not is_confident.all()

        assigned = assign_labels(compute_same_class_iou(candidates, truth), IOU_THRESHOLDS[:1])[:, 0]
        for label in range(len(truth.class_ids)):
            remaining = assigned != label
            false_passes += is_confident[remaining].all() and np.array_equal(
                count_classes(candidates.class_ids[remaining]), expected
            )
    parts, items = len(truths), sum(len(truth.class_ids) for truth in truths)
    return CountingAccuracy(parts, correct / parts, int(false_passes) / max(items, 1), reviewed / parts, failed / parts)
