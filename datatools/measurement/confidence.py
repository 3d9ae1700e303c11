"""The rule for confident detections, shared by `inspect` and `eval`."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datatools.core.boxes import compute_box_iou
from datatools.core.objects import Objects

_DUPLICATE_IOU = 0.5


def compute_confident_mask(predictions: Objects, thresholds: Sequence[float]) -> NDArray[np.bool_]:
    """Mark predictions that reach their class's threshold, except boxes that overlap a higher-
    scoring box of their class: such a duplicate could make up the count for a missing object."""
    scores, class_ids = np.asarray(predictions.scores), predictions.class_ids
    confident = scores >= np.asarray(thresholds)[class_ids]
    if predictions.has_outlines:
        return confident
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    outranked = (class_ids[:, None] == class_ids) & (ranks[:, None] > ranks)
    return confident & ~(outranked & (compute_box_iou(predictions.xyxy, predictions.xyxy) > _DUPLICATE_IOU)).any(axis=1)
