"""MBCA, the MBAV paper's backbone block: MobileNet's inverted bottleneck with coordinate attention.

The paper leaves open the activation, the residual and where the attention sits. The widths are
the only ones that give its parameter count.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import Conv

from datatools.models.nets.blocks.coordinate_attention import CoordinateAttention
from datatools.models.nets.blocks.utils import cast_up_to_float32

EXPANSION = 6


class MBCA(nn.Module):
    """Expansion, depthwise convolution, attention, projection, and a residual if shapes match."""

    def __init__(self, in_channels: int, out_channels: int, max_pool: bool = True) -> None:
        super().__init__()
        hidden = EXPANSION * in_channels
        self.expand = Expansion(in_channels, hidden)
        self.depthwise = Conv(hidden, hidden, 3, g=hidden)
        self.attention = CoordinateAttention(hidden, max_pool)
        self.project = Conv(hidden, out_channels, act=False)
        self.residual = in_channels == out_channels

    def forward(self, x: Tensor) -> Tensor:
        y = self.project(self.attention(self.depthwise(self.expand(x))))
        return x + y if self.residual else y


class Expansion(Conv):
    """A 1 x 1 expansion Conv whose batch statistics are computed from its narrow input.

    The batch's mean and variance after a linear map W are W m and diag(W S W'), where m and S are
    the mean and covariance of the narrow input. So the norm folds into W in training too.
    """

    def forward(self, x: Tensor) -> Tensor:
        norm = self.bn
        if not norm.training:
            return super().forward(x)
        with torch.autocast(x.device.type, enabled=False):
            pixels = cast_up_to_float32(x).permute(0, 2, 3, 1).flatten(0, 2)
            count, mean = len(pixels), pixels.mean(0)
            centred = pixels - mean
            weight = self.conv.weight.flatten(1)
            variance = ((weight @ (centred.T @ centred / count)) * weight).sum(1)
            with torch.no_grad():
                norm.running_mean.lerp_(weight @ mean, norm.momentum)
                norm.running_var.lerp_(variance * count / max(count - 1, 1), norm.momentum)
                norm.num_batches_tracked += 1
            weight = weight * (norm.weight * (variance + norm.eps).rsqrt())[:, None]
            bias = norm.bias - weight @ mean
        return self.act(F.conv2d(x, weight[:, :, None, None], bias))
