"""Inner-IoU (Zhang et al., 2023), a box loss that the YOLO-NED paper tries and rejects."""

import torch
from torch import Tensor

from datatools.models.losses.boxes import compute_iou


def compute_inner_iou_term(predicted: Tensor, target: Tensor, ratio: float) -> Tensor:
    """What Inner-IoU adds to the CIoU loss of (4, N) boxes: their IoU, less their IoU after both
    are scaled by `ratio` about their centres."""

    def scale_boxes(boxes: Tensor) -> Tensor:
        inset = (boxes[2:] - boxes[:2]) * (1 - ratio) / 2
        return torch.cat([boxes[:2] + inset, boxes[2:] - inset])

    return compute_iou(predicted, target) - compute_iou(scale_boxes(predicted), scale_boxes(target))
