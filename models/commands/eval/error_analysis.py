"""Error analysis at the thresholds: the confusion matrix, false negatives and false positives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datatools.core.boxes import compute_box_iou
from datatools.core.dataset import Sample
from datatools.models.evaluation.matching import IOU_THRESHOLDS, UNMATCHED, assign_labels, compute_same_class_iou

_MIN_NEARBY_IOU = 0.1


@dataclass(frozen=True, slots=True)
class Mistake:
    truth: Sample
    predicted: Sample
    row: int  # in `truth` for a miss, in `predicted` for a false alarm
    cause: str
    other: int | None  # the row of the other sample to which `cause` refers


@dataclass(frozen=True)
class Mistakes:
    confusion: NDArray[np.int64]  # labelled class by predicted class; the last of each is "none"
    misses: list[Mistake]
    false_alarms: list[Mistake]


def find_mistakes(truths: Sequence[Sample], predictions: Sequence[Sample], names: Sequence[str]) -> Mistakes:
    """True positives are matched first, so the diagonal agrees with precision and recall."""
    background = len(names)
    mistakes = Mistakes(np.zeros((background + 1, background + 1), np.int64), [], [])
    for truth, predicted in zip(truths, predictions, strict=True):
        ious = compute_same_class_iou(predicted, truth)
        assigned = assign_labels(ious, IOU_THRESHOLDS[:1])[:, 0]
        is_false = assigned == UNMATCHED
        is_missed = ~np.isin(np.arange(len(truth.xyxy)), assigned)
        assigned[is_false] = assign_labels(
            compute_box_iou(predicted.xyxy[is_false], truth.xyxy) * is_missed, IOU_THRESHOLDS[:1]
        )[:, 0]
        row_by_label = {label: row for row, label in enumerate(assigned.tolist())}

        labelled = np.append(truth.class_ids, background)[assigned]
        np.add.at(mistakes.confusion, (labelled, predicted.class_ids), 1)
        for row in np.flatnonzero(is_false).tolist():
            other, max_iou = _find_best_overlap(ious[row])
            if labelled[row] != background:
                other, cause = int(assigned[row]), f"labelled {names[labelled[row]]}"
            elif max_iou >= IOU_THRESHOLDS[0]:
                cause = "second box on one object"
            else:
                cause = _describe_poor_fit(max_iou) or "no label here"
            mistakes.false_alarms.append(Mistake(truth, predicted, row, cause, other))
        for row in np.flatnonzero(is_missed).tolist():
            if row in row_by_label:
                other = row_by_label[row]
                cause = f"taken for {names[predicted.class_ids[row_by_label[row]]]}"
            else:
                mistakes.confusion[truth.class_ids[row], background] += 1
                other, max_iou = _find_best_overlap(ious[:, row] * is_false)
                cause = _describe_poor_fit(max_iou) or "not found"
            mistakes.misses.append(Mistake(truth, predicted, row, cause, other))
    return mistakes


def _find_best_overlap(ious: NDArray[np.float64]) -> tuple[int | None, float]:
    max_iou = float(ious.max(initial=0))
    return int(ious.argmax()) if max_iou >= _MIN_NEARBY_IOU else None, max_iou


def _describe_poor_fit(box_iou: float) -> str:
    return f"box fits poorly, IoU {min(box_iou, 0.49):.2f}" if box_iou >= _MIN_NEARBY_IOU else ""
