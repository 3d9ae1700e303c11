"""Box geometry for the detection loss. Coordinates lie on the first axis, as (4, ...) xyxy."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_EPS = 1e-7


class Anchors(NamedTuple):
    """The cells of all feature maps, finest map first, in the order of the head's output."""

    centers: Tensor  # (2, A): x and y in input pixels
    strides: Tensor  # (A,)


def create_anchors(feature_maps: Sequence[Tensor], strides: Sequence[float]) -> Anchors:
    levels = []
    for feature_map, stride in zip(feature_maps, strides, strict=True):
        rows, columns = (torch.arange(n, device=feature_map.device) for n in feature_map.shape[2:])
        y, x = torch.meshgrid((rows + 0.5) * stride, (columns + 0.5) * stride, indexing="ij")
        levels.append(torch.stack([x, y, torch.full_like(x, stride)]).flatten(1))
    table = torch.cat(levels, 1)
    return Anchors(table[:2], table[2])


def decode_distances(box_logits: Tensor) -> Tensor:
    """From logits (..., 4 * bins, A) to the left, top, right and bottom distances (4, ..., A).

    Each is the mean of a softmax over the bins, in cells. With one bin, it is the logit itself.
    """
    logits = box_logits.unflatten(-2, (4, -1)).float()
    if (bin_count := logits.shape[-2]) == 1:
        return logits.squeeze(-2).movedim(-2, 0)
    bins = torch.arange(bin_count, device=logits.device)[:, None]
    return (logits.softmax(-2) * bins).sum(-2).movedim(-2, 0)


def distances_to_boxes(distances: Tensor, centers: Tensor) -> Tensor:
    return torch.cat([centers - distances[:2], centers + distances[2:]])


def compute_iou(first: Tensor, second: Tensor) -> Tensor:
    sides = (first[2:].minimum(second[2:]) - first[:2].maximum(second[:2])).clamp(min=0)
    intersection = sides[0] * sides[1]
    areas = [(box[2] - box[0]) * (box[3] - box[1] + _EPS) for box in (first, second)]
    return intersection / (areas[0] + areas[1] - intersection + _EPS)


def compute_ciou(first: Tensor, second: Tensor) -> Tensor:
    """Complete IoU (Zheng et al., 2020): IoU less penalties for centre distance and aspect."""
    iou = compute_iou(first, second)
    enclosing = (first[2:].maximum(second[2:]) - first[:2].minimum(second[:2])).square()
    offsets = ((first[:2] + first[2:]) - (second[:2] + second[2:])).square()
    distance = (offsets[0] + offsets[1]) / (4 * (enclosing[0] + enclosing[1] + _EPS))
    angles = [((box[2] - box[0]) / (box[3] - box[1] + _EPS)).atan() for box in (first, second)]
    aspect = 4 / math.pi**2 * (angles[0] - angles[1]).square()
    return iou - distance - aspect * (aspect / (aspect - iou + (1 + _EPS))).detach()
