"""YOLOv8's detection loss, with static shapes and no host synchronization.

Its values and gradients equal Ultralytics', whose shapes depend on the data and so cannot be
captured in a CUDA graph.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from datatools.models.losses.assigner import Labels, assign_anchors
from datatools.models.losses.boxes import compute_ciou, create_anchors, decode_distances, distances_to_boxes
from datatools.models.losses.inner_iou import compute_inner_iou_term

# The head's output: `boxes` (B, 4 * bins, A), `scores` (B, C, A) and `feats`. A dual head, as in
# YOLOv10 and YOLO26, has one such mapping under `one2many` and one under `one2one`.
HeadOutput = Mapping[str, Any]

_TOP_K, _ONE_TO_ONE_TOP_K = 10, 7
_INITIAL_ONE_TO_MANY_WEIGHT, _FINAL_ONE_TO_MANY_WEIGHT = 0.8, 0.1


@dataclass(frozen=True)
class DetectionLoss:
    strides: list[float]
    gains: tuple[float, float, float]  # of the box, class and distribution terms
    class_weights: Tensor  # (C,)
    inner_iou_ratio: float | None = None

    def __call__(self, output: HeadOutput, labels: Labels, schedule_fraction: Tensor) -> Tensor:
        """Return the three terms. A dual head's weight moves to one-to-one along the schedule."""
        if "one2one" not in output:
            return self._compute_terms(output, labels, one_to_one=False)
        weight_change = _FINAL_ONE_TO_MANY_WEIGHT - _INITIAL_ONE_TO_MANY_WEIGHT
        return torch.lerp(
            self._compute_terms(output["one2one"], labels, one_to_one=True),
            self._compute_terms(output["one2many"], labels, one_to_one=False),
            _INITIAL_ONE_TO_MANY_WEIGHT + weight_change * schedule_fraction,
        )

    def _compute_terms(self, output: HeadOutput, labels: Labels, one_to_one: bool) -> Tensor:
        box_logits, class_logits = output["boxes"], output["scores"].float()
        anchors = create_anchors(output["feats"], self.strides)
        top_k = _ONE_TO_ONE_TOP_K if one_to_one else _TOP_K
        distances = decode_distances(box_logits.detach()) * anchors.strides
        owners, weights = assign_anchors(
            class_logits.detach().sigmoid(),
            distances_to_boxes(distances, anchors.centers[:, None]),
            anchors.centers,
            labels,
            min_side=self.strides[:2][-1],
            top_k=top_k,
            one_to_one=one_to_one,
        )
        total_weight = weights.sum().clamp(min=1)

        class_ids = torch.arange(class_logits.shape[1], device=weights.device)[:, None]
        class_targets = (labels.class_ids[owners][:, None] == class_ids) * weights[:, None]
        entropy = F.binary_cross_entropy_with_logits(class_logits, class_targets, reduction="none")
        class_loss = (entropy.sum((0, 2)) * self.class_weights).sum()

        # Only claimed anchors have a weight, so a fixed number of the largest includes them all.
        _, channel_count, anchor_count = box_logits.shape
        max_foreground = min(top_k * len(labels.class_ids), weights.numel())
        weights, foreground = weights.flatten().topk(max_foreground, sorted=False)
        images, cells = foreground // anchor_count, foreground % anchor_count
        channels = torch.arange(channel_count, device=weights.device)[:, None]
        positions = (images * channel_count + channels) * anchor_count + cells
        logits = box_logits.flatten().gather(0, positions.flatten()).view_as(positions).float()

        strides = anchors.strides[cells]
        centers = anchors.centers[:, cells] / strides
        target = labels.boxes[:, owners.flatten()[foreground]] / strides
        distances = decode_distances(logits)
        predicted = distances_to_boxes(distances, centers)
        box_loss = 1 - compute_ciou(predicted, target)
        if self.inner_iou_ratio:
            box_loss = box_loss + compute_inner_iou_term(predicted, target, self.inner_iou_ratio)
        target_distances = torch.cat([centers - target[:2], target[2:] - centers])
        if channel_count > 4:
            distance_loss = _compute_distribution_focal_loss(logits, target_distances)
        else:  # YOLO26: L1, in fractions of the input's sides
            errors = (distances - target_distances).abs() * strides / self.strides[0]
            height, width = output["feats"][0].shape[2:]
            distance_loss = (errors[::2] / width + errors[1::2] / height).sum(0) / 4

        terms = (box_loss * weights).sum(), class_loss, (distance_loss * weights).sum()
        scaled = [term * gain for term, gain in zip(terms, self.gains, strict=True)]
        return torch.stack(scaled) / total_weight


def _compute_distribution_focal_loss(logits: Tensor, distances: Tensor) -> Tensor:
    """Cross-entropy of `logits` (4 * bins, K) with the two bins around `distances` (4, K)."""
    log_probabilities = logits.unflatten(0, (4, -1)).log_softmax(1)
    bin_count = log_probabilities.shape[1]
    bins = torch.arange(bin_count, device=logits.device)[:, None]
    two_hot = (1 - (distances.clamp(0, bin_count - 1.01)[:, None] - bins).abs()).clamp(min=0)
    return -(two_hot * log_probabilities).sum(1).mean(0)
