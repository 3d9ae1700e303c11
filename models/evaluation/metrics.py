"""Precision, recall, F1 and COCO's average precision, for many weightings of the scenes at once."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from datatools.models.evaluation.matching import Matches

Floats = NDArray[np.float64]
Weights = NDArray[np.int64]  # (weightings, scenes); integers, so that sums are exact

RECALL_STEPS = np.linspace(0, 1, 101)
METRICS = {"precision": "Precision", "recall": "Recall", "f1": "F1", "map50": "mAP50", "map50_95": "mAP50-95"}
_CHUNK_ELEMENTS = 200_000


def compute_box_metrics(ranked: Matches, thresholded: Matches, weights: Weights) -> dict[str, Floats]:
    """Return each of METRICS but F1, as (weightings, classes). A class without labels is NaN.

    Average precision uses `ranked`, all boxes. The others use `thresholded`, at IoU 0.5.
    """
    labels = weights @ ranked.labels.astype(np.float64)
    positives = weights @ _count_predictions(thresholded, slice(None))
    true_positives = weights @ _count_predictions(thresholded, thresholded.hits[:, 0])
    ap = np.stack([_compute_average_precision(ranked, c, weights) for c in range(labels.shape[1])], 1)
    metrics = {
        "precision": divide_or_zero(true_positives, positives),
        "recall": divide_or_zero(true_positives, labels),
        "map50": ap[..., 0],
        "map50_95": ap.mean(axis=2),
    }
    return {key: np.where(labels > 0, values, np.nan) for key, values in metrics.items()}


def add_summary_metrics(per_class: Mapping[str, Floats]) -> dict[str, Floats]:
    """Add F1, and a last column with the mean over the classes that have labels, as in COCO."""
    metrics = {key: np.c_[values, np.nanmean(values, axis=1)] for key, values in per_class.items()}
    precision, recall = metrics["precision"], metrics["recall"]
    metrics["f1"] = divide_or_zero(2 * precision * recall, precision + recall)
    return metrics


def divide_or_zero(numerators: NDArray[np.number], denominators: NDArray[np.number] | int) -> Floats:
    """Return 0 where the denominator is 0."""
    return np.divide(numerators, denominators, out=np.zeros(numerators.shape), where=denominators != 0)


def compute_precision_curve(matches: Matches, class_id: int) -> Floats:
    """Return the interpolated precision at each of RECALL_STEPS, at IoU 0.5. Its mean is AP50."""
    hits = matches.hits[matches.class_ids == class_id, 0]
    true_positives = hits.cumsum()
    precision = _interpolate_precision(divide_or_zero(true_positives, np.arange(1, len(hits) + 1)))
    recall = divide_or_zero(true_positives, matches.labels[:, class_id].sum())
    return np.append(precision, 0)[np.searchsorted(recall, RECALL_STEPS)]


def _count_predictions(matches: Matches, rows: NDArray[np.bool_] | slice) -> Floats:
    counts = np.zeros(matches.labels.shape)
    np.add.at(counts, (matches.scene_ids[rows], matches.class_ids[rows]), 1)
    return counts


def _interpolate_precision(precision: Floats) -> Floats:
    return np.maximum.accumulate(precision[::-1])[::-1]


def _compute_average_precision(matches: Matches, class_id: int, weights: Weights) -> Floats:
    """Return (weightings, IoU thresholds). Only true positives change the curve and are read."""
    rows = np.flatnonzero(matches.class_ids == class_id)
    hit_rows = np.flatnonzero(matches.hits[rows].any(axis=1))
    scene_ids = matches.scene_ids[rows[: hit_rows.max(initial=-1) + 1]]
    ap = np.zeros((len(weights), matches.hits.shape[1]))
    step = max(_CHUNK_ELEMENTS // max(len(scene_ids), 1), 1)
    for start in range(0, len(weights), step):
        chunk = np.ascontiguousarray(weights[start : start + step].T, np.float64)
        labels = np.maximum(matches.labels[:, class_id] @ chunk, 1)
        box_weights = chunk[scene_ids]
        box_weights, positives = (box_weights[hit_rows], np.maximum(box_weights.cumsum(axis=0)[hit_rows], 1))
        for level, hit in enumerate(matches.hits[rows[hit_rows]].T):
            true_positives = box_weights[hit].cumsum(axis=0)
            steps = _count_recall_steps(true_positives / labels)
            steps[1:] -= steps[:-1].copy()
            precision = _interpolate_precision(true_positives / positives[hit])
            ap[start : start + step, level] = np.einsum("ij,ij->j", precision, steps)
    return ap / len(RECALL_STEPS)


def _count_recall_steps(recall: Floats) -> Floats:
    """Count the RECALL_STEPS that are at most `recall`, several times faster than searchsorted."""
    nearest = np.rint(recall * (len(RECALL_STEPS) - 1))
    return nearest + (nearest * RECALL_STEPS[1] <= recall)
