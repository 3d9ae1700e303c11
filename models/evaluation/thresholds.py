"""Chooses each class's confidence threshold."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.models.evaluation.matching import IOU_THRESHOLDS, Matches, match_predictions
from datatools.models.prediction.postprocessing import DEFAULT_THRESHOLD, apply_cross_class_nms

_MAX_ITERATIONS = 4
_MIN_PRECISION = 0.1


class _OperatingPoint(NamedTuple):
    threshold: float | None  # None if there is no true positive
    precision: float = 0
    highest_recall: float = 0


def choose_thresholds(
    truths: Sequence[Sample], predictions: Sequence[Sample], names: Sequence[str], recall: float | None = None
) -> tuple[list[float], list[Finding]]:
    """Select each class's threshold for the best F1, or the highest one that reaches `recall`.

    Cross-class NMS depends on the thresholds, so the selection is iterated until it converges.
    """
    remaining = list(predictions)
    for _ in range(_MAX_ITERATIONS):
        matches = match_predictions(truths, remaining, len(names), iou_thresholds=IOU_THRESHOLDS[:1])
        thresholds, findings = _choose_per_class(matches, names, recall)
        previous, remaining = (remaining, [apply_cross_class_nms(predicted, thresholds) for predicted in predictions])
        if [s.objects.ids for s in previous] == [s.objects.ids for s in remaining]:
            break
    return thresholds, findings


def _choose_per_class(
    matches: Matches, names: Sequence[str], recall: float | None
) -> tuple[list[float], list[Finding]]:
    """A class without true positives gets the best threshold of all classes pooled."""
    pooled = _choose_operating_point(matches, slice(None), matches.labels.sum(), None).threshold
    pooled = pooled or DEFAULT_THRESHOLD
    thresholds, undetected, low_recall, low_precision = [], [], [], []
    for class_id, name in enumerate(names):
        label_count = matches.labels[:, class_id].sum()
        point = _choose_operating_point(matches, matches.class_ids == class_id, label_count, recall)
        thresholds.append(point.threshold or pooled)
        if point.threshold is None:
            undetected.append(f"'{name}'")
        if recall is not None and label_count:
            if point.highest_recall < recall:
                low_recall.append(f"'{name}' (at most {point.highest_recall:.2f})")
            elif point.precision < _MIN_PRECISION:
                low_precision.append(f"'{name}' (1 in {1 / point.precision:.0f})")
    findings = report_threshold_problems(undetected, pooled, low_recall, recall)
    if low_precision:
        message = (
            f"At a recall of {recall:g}, few boxes are correct for"
            f" {', '.join(low_precision)}. Train"
            " longer, or lower --recall."
        )
        findings.append(Finding("recall-costly", "warning", (), message))
    return thresholds, findings


def report_threshold_problems(
    undetected: Sequence[str], fallback: float, low_recall: Sequence[str], recall: float | None
) -> list[Finding]:
    """Report the classes that got the `fallback` threshold, and those that miss `recall`."""
    findings = []
    if undetected:
        message = (
            f"No {', '.join(undetected)} was detected in the photos that set the thresholds, so the"
            f" fallback {fallback:.3f} is used. Label more of them, or train longer."
        )
        findings.append(Finding("threshold-guessed", "note", (), message))
    if low_recall:
        message = (
            f"No threshold gives a recall of {recall:g} for {', '.join(low_recall)}, so"
            " each keeps its"
            " best one. Train longer, or lower --recall."
        )
        findings.append(Finding("recall-not-reached", "warning", (), message))
    return findings


def _choose_operating_point(
    matches: Matches, rows: NDArray[np.bool_] | slice, label_count: int, recall: float | None
) -> _OperatingPoint:
    scores, hit_counts = matches.scores[rows], matches.hits[rows, 0].cumsum()
    if not hit_counts.any():
        return _OperatingPoint(None)
    cuts = np.flatnonzero(np.diff(scores, append=-1))  # equal scores pass or fail together
    if recall is None or hit_counts[-1] / label_count < recall:
        cut = cuts[np.argmax(hit_counts[cuts] / (cuts + 1 + label_count))]
    else:
        cut = cuts[np.argmax(hit_counts[cuts] / label_count >= recall)]
    # Use the midpoint to the next score: at a score itself, an export's rounding would matter.
    next_score = scores[cut + 1] if cut + 1 < len(scores) else scores[cut] / 2
    return _OperatingPoint(
        float(scores[cut] + next_score) / 2, hit_counts[cut] / (cut + 1), hit_counts[-1] / label_count
    )
