"""AKConv, also published as LDConv (Zhang et al., 2023): a kernel of any number of moving points.

Two quirks of the public code are dropped: a gradient hook that has no effect, and a doubling of
the samples that fall on the map's edge.
"""

import math

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from datatools.models.nets.blocks.sampling import sample_at_offsets


class AKConv(nn.Module):
    """Samples `points` positions around each pixel, clamped to the map, and mixes them."""

    points: Tensor

    def __init__(self, in_channels: int, out_channels: int, points: int) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(in_channels, 2 * points, 3, padding=1)
        nn.init.zeros_(self.offsets.weight)
        self.mix = Conv(in_channels * points, out_channels)
        row_length = round(math.sqrt(points))
        positions = torch.tensor([divmod(point, row_length) for point in range(points)])
        self.register_buffer("points", positions, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        samples = sample_at_offsets(x, self.offsets(x), self.points, "border").to(x.dtype)
        y = self.mix(samples.reshape(batch, self.mix.conv.in_channels, height, width))
        # Sampling gives channels first, which would slow every later layer.
        return y.contiguous(memory_format=torch.channels_last) if x.stride(1) == 1 else y
