"""Bilinear sampling at learned offsets, shared by AKConv and DCNv2.

It uses one `grid_sample`, which is several times faster on a CPU than four gathers or
torchvision's `deform_conv2d`, and unlike the latter it exports to ONNX.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from datatools.models.nets.blocks.utils import cast_up_to_float32, create_range


def sample_at_offsets(x: Tensor, offsets: Tensor, points: Tensor, padding: str) -> Tensor:
    """Reads `x` at pixel + point + offset, for N points around every pixel.

    `x` is (B, C, H, W); `offsets` is (B, 2N, H, W), a (row, column) pair for each point; `points`
    is (N, 2) in the same order. Outside the map, `padding` is "zeros" or "border".
    Returns (B, C, N * H, W).
    """
    batch, _, height, width = x.shape
    x = cast_up_to_float32(x)
    offsets = offsets.to(x.dtype).reshape(batch, -1, 2, height, width)
    points = points.to(x.dtype)[:, :, None, None] + 0.5
    row_offsets, column_offsets = offsets.unbind(2)
    rows = row_offsets + (create_range(height, x)[:, None] + points[:, 0])
    columns = column_offsets + (create_range(width, x) + points[:, 1])
    # The backward pass of grid_sample is nondeterministic on CUDA.
    if torch.is_grad_enabled() and x.is_cuda and torch.are_deterministic_algorithms_enabled():
        return sample_deterministic(x, rows - 0.5, columns - 0.5, padding)
    grid = torch.stack([columns * 2 / width - 1, rows * 2 / height - 1], -1)
    grid = grid.reshape(batch, -1, width, 2)
    return F.grid_sample(x.contiguous(), grid, padding_mode=padding, align_corners=False)


def sample_deterministic(x: Tensor, rows: Tensor, columns: Tensor, padding: str) -> Tensor:
    """Sample bilinearly with a deterministic gradient. `rows` and `columns` are (B, N, H, W)."""
    batch, channels, height, width = x.shape
    (row_ids, row_weights), (column_ids, column_weights) = (
        _find_neighbours(*axis, padding) for axis in ((rows, height), (columns, width))
    )
    row_starts = torch.arange(batch, device=x.device).reshape(-1, 1, 1, 1, 1) * height
    pixels = ((row_starts + row_ids) * width)[..., None] + column_ids[..., None, :]
    weights = row_weights[..., None] * column_weights[..., None, :]
    table = x.permute(0, 2, 3, 1).reshape(-1, channels)
    with torch.autocast(x.device.type, enabled=False):
        sums = F.embedding_bag(pixels.reshape(-1, 4), table, mode="sum", per_sample_weights=weights.reshape(-1, 4))
    return sums.reshape(batch, -1, width, channels).permute(0, 3, 1, 2)


def _find_neighbours(positions: Tensor, length: int, padding: str) -> tuple[Tensor, Tensor]:
    """Return the two pixel indices around each position and their weights, on a new last axis."""
    if padding == "border":
        positions = positions.clamp(0, length - 1)
    lower = positions.detach().floor()
    pixels, fraction = torch.stack([lower, lower + 1], -1), positions - lower
    clamped = pixels.clamp(0, length - 1)
    return clamped.nan_to_num().long(), torch.stack([1 - fraction, fraction], -1) * (clamped == pixels)
