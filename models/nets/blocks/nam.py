"""NAM (Liu et al., 2021): attention from the scale factors of batch norms.

The public spatial part is tied to one map size. Here its values lie on a reference grid and are
resized to the map, so that the network takes any input size.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datatools.models.nets.blocks.utils import cast_up_to_float32


class NAM(nn.Module):
    """Gates channels, then pixels, by a batch norm's output times its normalized scale factors."""

    def __init__(self, in_channels: int, out_channels: int, grid: int = 20) -> None:
        super().__init__()
        if in_channels != out_channels:
            raise ValueError(f"NAM keeps its {in_channels} channels and cannot give {out_channels}")
        self.grid = grid
        self.channel_norm = nn.BatchNorm2d(in_channels)
        # Holds one feature for each cell of the grid; `apply_pixel_gate` applies it.
        self.pixel_norm = nn.BatchNorm2d(grid * grid)

    def forward(self, x: Tensor) -> Tensor:
        scales = self.channel_norm.weight.detach().abs()
        weights = (scales / scales.sum())[:, None, None]
        gated = x * (self.channel_norm(x) * weights).sigmoid()
        return self.apply_pixel_gate(cast_up_to_float32(gated)).to(x.dtype)

    def apply_pixel_gate(self, x: Tensor) -> Tensor:
        norm, grid = self.pixel_norm, (self.grid, self.grid)
        assert norm.running_mean is not None and norm.running_var is not None
        stored = torch.stack([norm.weight, norm.bias, norm.running_mean, norm.running_var])
        stored = stored.to(x.dtype).reshape(1, 4, *grid)
        scale, bias, mean, variance = _resize_maps(stored, x.shape[2:]).unbind(1)
        if norm.training:
            variance, mean = torch.var_mean(x, (0, 1), correction=0)
            with torch.no_grad():
                statistics = _resize_maps(torch.stack([mean, variance])[None], grid).reshape(2, -1)
                norm.running_mean.lerp_(statistics[0], norm.momentum or 0.0)
                norm.running_var.lerp_(statistics[1], norm.momentum or 0.0)
        weights = scale.detach().abs() / norm.weight.detach().abs().sum()
        normalised = (x - mean) * (variance + norm.eps).rsqrt() * scale + bias
        return x * (normalised * weights).sigmoid()


def _resize_maps(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return F.interpolate(maps, size, mode="bilinear", align_corners=False)
