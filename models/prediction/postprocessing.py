"""Decoding, NMS and thresholding of a network's output, for both evaluation and prediction."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.boxes import Boxes, compute_box_iou
from datatools.core.dataset import Sample

DEFAULT_THRESHOLD = 0.25
_CROSS_CLASS_IOU = 0.9
_MAX_CANDIDATES = 30_000
_MIN_VOTER_SCORE, _MAX_VOTERS = 0.02, 1000


def decode_predictions(
    output: NDArray[np.float32], min_score: float, max_detections: int, iou_threshold: float
) -> tuple[Boxes, NDArray[np.int64], NDArray[np.float64]]:
    """Return xyxy boxes, class ids and scores after per-class NMS, by descending score.

    `output` is (4 + classes, anchors): centre, size, and a score for each class.
    """
    class_ids, anchors = np.nonzero(output[4:] >= min_score)
    scores = output[4 + class_ids, anchors].astype(np.float64)
    order = np.argsort(-scores, kind="stable")[:_MAX_CANDIDATES]
    class_ids, scores = class_ids[order], scores[order]
    xywh = output[:4, anchors[order]].T.astype(np.float64, order="C")
    xywh[:, :2] -= xywh[:, 2:] / 2

    # Only higher scores suppress a box, so NMS can stop at a prefix that yields enough boxes.
    kept, prefix = np.zeros(0, np.int64), 0
    while len(kept) < max_detections and prefix < len(scores):
        prefix = max(2 * prefix, 4 * max_detections)
        kept = _apply_nms(xywh[:prefix], class_ids[:prefix], scores[:prefix], iou_threshold)
        kept = kept[:max_detections]
    starts = xywh[kept, :2]
    return np.hstack([starts, starts + xywh[kept, 2:]]), class_ids[kept], scores[kept]


def _apply_nms(
    xywh: Boxes, class_ids: NDArray[np.int64], scores: NDArray[np.float64], iou_threshold: float
) -> NDArray[np.int64]:
    kept = []
    for class_id in np.unique(class_ids):
        rows = np.flatnonzero(class_ids == class_id)
        indices = cv2.dnn.NMSBoxes(xywh[rows].tolist(), scores[rows].tolist(), 0, iou_threshold)
        kept.append(rows[np.asarray(indices, np.int64)])
    return np.sort(np.concatenate(kept))


def apply_box_voting(
    boxes: Boxes, class_ids: NDArray[np.int64], output: NDArray[np.float32], iou_threshold: float
) -> Boxes:
    """Replace each box by the mean of the boxes in `output` that overlap it by `iou_threshold`,
    weighted by their score for its class and by that IoU (Gidaris and Komodakis, 2015)."""
    scores = output[4:].max(axis=0)
    voters = np.flatnonzero(scores >= _MIN_VOTER_SCORE)
    voters = voters[np.argsort(-scores[voters], kind="stable")[:_MAX_VOTERS]]
    centers, sizes = output[:2, voters].T.astype(np.float64), output[2:4, voters].T
    voter_boxes = np.hstack([centers - sizes / 2, centers + sizes / 2])
    overlaps = compute_box_iou(boxes, voter_boxes)
    weights = overlaps * (overlaps >= iou_threshold) * output[4:, voters][class_ids]
    totals = weights.sum(axis=1, keepdims=True)
    is_supported = totals >= _MIN_VOTER_SCORE
    return np.where(is_supported, weights @ voter_boxes / totals.clip(_MIN_VOTER_SCORE), boxes)


def get_scores(predicted: Sample) -> NDArray[np.float64]:
    assert predicted.scores is not None
    return predicted.scores


def select_objects(predicted: Sample, rows: NDArray[np.bool_] | NDArray[np.int64]) -> Sample:
    return predicted.with_objects(predicted.objects.take(rows))


def apply_cross_class_nms(predicted: Sample, thresholds: Sequence[float]) -> Sample:
    """Drop boxes that overlap a higher-scoring, above-threshold box of another class."""
    scores, class_ids = get_scores(predicted), predicted.class_ids
    is_confident = scores >= np.asarray(thresholds)[class_ids]
    can_suppress = (class_ids[:, None] != class_ids[is_confident]) & (scores[:, None] < scores[is_confident])
    ious = compute_box_iou(predicted.xyxy, predicted.xyxy[is_confident]) * can_suppress
    return select_objects(predicted, ious.max(axis=1, initial=0) < _CROSS_CLASS_IOU)


def apply_thresholds(predicted: Sample, thresholds: Sequence[float]) -> Sample:
    """Keep the boxes that reach their class's threshold, then apply cross-class NMS: in labelme,
    coincident boxes would hide each other."""
    confident = select_objects(predicted, get_scores(predicted) >= np.asarray(thresholds)[predicted.class_ids])
    return apply_cross_class_nms(confident, thresholds)
