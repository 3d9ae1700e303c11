"""MBAV's sinusoidal encoding of each pixel's row and column.

The paper adds it unscaled. It spans [-2, 2], which dominates the features early in training and
slows learning, so here each channel has a learned gain that starts at zero.
"""

import torch
from torch import Tensor, nn

from datatools.models.nets.blocks.utils import cast_up_to_float32, create_range


class PositionalEncoding(nn.Module):
    """Adds gain * (encoding(row) + encoding(column)), computed for the map's actual size."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.gain = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = (self.encode_positions(length).to(x.dtype) for length in x.shape[2:])
        return x + (rows[:, None] + columns).permute(2, 0, 1)

    def encode_positions(self, length: int) -> Tensor:
        """(length, C): sines in the even channels and cosines in the odd ones, times the gain."""
        like = cast_up_to_float32(self.gain)
        frequencies = 10000 ** -(create_range(self.channels // 2, like) * 2 / self.channels)
        angles = create_range(length, like)[:, None] * frequencies
        return torch.stack([angles.sin(), angles.cos()], 2).flatten(1) * self.gain
