"""Task-aligned assignment (Feng et al., 2021), with the rules of Ultralytics' assigner.

The labels of a batch form one list instead of a padded row for each image, so one crowded image
costs only its own boxes. They meet the anchors in chunks, which bounds the memory.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from datatools.models.losses.boxes import compute_ciou

_IOU_EXPONENT = 6
# Box-anchor pairs in a chunk. Small chunks stay in a CPU's cache; a GPU needs large ones.
_CPU_CHUNK_SIZE, _GPU_CHUNK_SIZE = 2**17, 2**22


class Labels(NamedTuple):
    """The boxes of a batch. Padding has an empty box, and is never assigned."""

    boxes: Tensor  # (4, N) xyxy in input pixels
    class_ids: Tensor  # (N,)
    image_indices: Tensor  # (N,)


@torch.no_grad()
def assign_anchors(
    scores: Tensor,
    predicted: Tensor,
    centers: Tensor,
    labels: Labels,
    *,
    min_side: float,
    top_k: int,
    one_to_one: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return each anchor's label index and target score, both (B, A). Background has score 0.

    `scores` are probabilities (B, C, A), `predicted` is (4, B, A) and `centers` (2, A), in pixels.
    Each label claims the `top_k` best-aligned anchors inside it, after it is widened to `min_side`.
    With `one_to_one`, it keeps only the best of those that it wins.
    """
    batch_size, _, anchor_count = scores.shape
    label_count = len(labels.class_ids)
    # Indices are float32, for which every backend has scatter_reduce.
    indices = torch.arange(label_count, device=scores.device, dtype=torch.float32)[:, None]
    best_iou = scores.new_zeros(batch_size, anchor_count)
    best_label = torch.zeros_like(best_iou)
    claims = []
    chunk_size = math.ceil((_CPU_CHUNK_SIZE if scores.is_cpu else _GPU_CHUNK_SIZE) / anchor_count)
    for start in range(0, label_count, chunk_size):
        chunk = slice(start, start + chunk_size)
        boxes, images = labels.boxes[:, chunk, None], labels.image_indices[chunk]
        is_inside = _find_anchors_inside(boxes, centers, min_side)
        iou = compute_ciou(boxes, predicted.index_select(1, images)).clamp(min=0) * is_inside
        alignment = _compute_alignment(scores[images, labels.class_ids[chunk]], iou)
        top_anchors = alignment.topk(min(top_k, anchor_count)).indices
        flat_anchors = images[:, None] * anchor_count + top_anchors
        claims.append(flat_anchors.where(is_inside.gather(1, top_anchors), best_iou.numel()))

        # A running argmax of the IoU over each image's labels. Ties go to the first label.
        rows = images[:, None].expand_as(iou)
        new_best = best_iou.scatter_reduce(0, rows, iou, "amax")
        winners = indices[chunk].where(iou == new_best.index_select(0, images), label_count)
        best_label = best_label.where(new_best == best_iou, label_count)
        best_iou, best_label = new_best, best_label.scatter_reduce(0, rows, winners, "amin")

    # The extra last element collects the claims that lie outside their box.
    claimed = torch.cat(claims)
    first, last = (
        _reduce_by_index(indices.expand_as(claimed), claimed, best_iou.numel() + 1, reduction, -1)
        for reduction in ("amin", "amax")
    )
    first, last = first[:-1].view_as(best_iou), last[:-1].view_as(best_iou)
    is_contested = first != last
    # NaN predictions match no label. They must end as a divergence, not as an invalid index.
    owners = best_label.where(is_contested, first).clamp(0, label_count - 1).long()
    owner_iou = compute_ciou(labels.boxes[:, owners], predicted).clamp(min=0)
    iou = best_iou.where(is_contested, owner_iou * (first >= 0))
    alignment = _compute_alignment(scores.gather(1, labels.class_ids[owners][:, None])[:, 0], iou)

    max_alignment = _reduce_by_index(alignment, owners, label_count, "amax", 0)[owners]
    if one_to_one:
        positions = torch.arange(anchor_count, device=scores.device, dtype=torch.float32)
        positions = positions.where((alignment == max_alignment) & (iou > 0), anchor_count)
        is_best = positions == _reduce_by_index(positions, owners, label_count, "amin", 0)[owners]
        iou, alignment = iou * is_best, alignment * is_best
    max_iou = _reduce_by_index(iou, owners, label_count, "amax", 0)[owners]
    return owners, alignment * max_iou / (max_alignment + 1e-9)


def _find_anchors_inside(boxes: Tensor, centers: Tensor, min_side: float) -> Tensor:
    """(n, A), from boxes (4, n, 1)."""
    sides = boxes[2:] - boxes[:2]
    half_sides = sides.clamp(min=min_side) / 2 * (sides.amax(0) > 0)
    is_inside = (centers[:, None] - (boxes[:2] + boxes[2:]) / 2).abs() < half_sides
    return is_inside[0] & is_inside[1]


def _compute_alignment(scores: Tensor, iou: Tensor) -> Tensor:
    return scores.sqrt() * (iou ** (_IOU_EXPONENT // 2)).square()  # pow(6) is slow on a CPU


def _reduce_by_index(values: Tensor, indices: Tensor, size: int, reduction: str, default: float) -> Tensor:
    return values.new_full((size,), default).scatter_reduce(
        0, indices.flatten(), values.flatten(), reduction, include_self=False
    )
