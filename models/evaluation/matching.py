"""Matches predictions to labels as COCO does: greedily, by descending score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datatools.core.boxes import compute_box_iou
from datatools.core.dataset import Sample
from datatools.models.prediction.postprocessing import get_scores

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
UNMATCHED = -1


@dataclass(frozen=True)
class Matches:
    """The predictions on a set of images, by descending score, and whether each matches a label."""

    scores: NDArray[np.float64]  # (predictions,)
    class_ids: NDArray[np.int64]  # (predictions,)
    scene_ids: NDArray[np.int64]  # (predictions,)
    hits: NDArray[np.bool_]  # (predictions, IoU levels)
    labels: NDArray[np.int64]  # (scenes, classes): label counts
    images: NDArray[np.int64]  # (scenes,): image counts


def assign_labels(ious: NDArray[np.float64], iou_thresholds: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the label index of each prediction at each IoU threshold, or UNMATCHED.

    `ious` is (predictions, labels), with predictions by descending score.
    """
    assigned = np.full((len(ious), len(iou_thresholds)), UNMATCHED)
    is_free = np.ones((len(iou_thresholds), ious.shape[1]), bool)
    for row in np.flatnonzero((ious >= iou_thresholds[0]).any(axis=1)):
        free_ious = np.where(is_free, ious[row], 0)
        best = free_ious.argmax(axis=1)
        is_match = free_ious.max(axis=1) >= iou_thresholds
        assigned[row, is_match] = best[is_match]
        is_free[is_match, best[is_match]] = False
    return assigned


def compute_same_class_iou(predicted: Sample, truth: Sample) -> NDArray[np.float64]:
    return compute_box_iou(predicted.xyxy, truth.xyxy) * (predicted.class_ids[:, None] == truth.class_ids)


def match_predictions(
    truths: Sequence[Sample],
    predictions: Sequence[Sample],
    class_count: int,
    scenes: Mapping[str, int] | None = None,
    iou_thresholds: NDArray[np.float64] = IOU_THRESHOLDS,
) -> Matches:
    """`predictions[i]` belongs to `truths[i]`, and has its boxes by descending score.

    `scenes` maps photo names to scene ids. Without it, all images form one scene.
    """
    unique_scenes, scene_ids = np.unique(
        [scenes[truth.photo] if scenes else 0 for truth in truths], return_inverse=True
    )
    labels = np.zeros((len(unique_scenes), class_count), np.int64)
    hits = []
    for truth, predicted, scene in zip(truths, predictions, scene_ids, strict=True):
        labels[scene] += np.bincount(truth.class_ids, minlength=class_count)
        hits.append(assign_labels(compute_same_class_iou(predicted, truth), iou_thresholds) != UNMATCHED)
    scores = np.concatenate([get_scores(predicted) for predicted in predictions])
    class_ids = np.concatenate([predicted.class_ids for predicted in predictions])
    box_scene_ids = np.repeat(scene_ids, [len(rows) for rows in hits])
    order = np.argsort(-scores, kind="stable")
    return Matches(
        scores[order],
        class_ids[order],
        box_scene_ids[order],
        np.concatenate(hits)[order],
        labels,
        np.bincount(scene_ids),
    )
