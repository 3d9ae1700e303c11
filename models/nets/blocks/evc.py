"""The explicit visual centre of CFPNet (Quan et al., 2023), which YOLO-NED puts in its neck.

One departure: the codebook's residuals are averaged over the map, not summed. The sum grows with
the image, so a model would only work at its training size, and it overflows 16-bit floats.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import Conv, ConvTranspose

from datatools.models.nets.blocks.utils import cast_up_to_float32


class EVC(nn.Module):
    """A 7 x 7 stem, then a learned visual centre in parallel with a light MLP.

    Set `is_upsampled` only if the input comes directly from a nearest-neighbour x2 upsampling.
    """

    def __init__(self, in_channels: int, out_channels: int, codes: int = 64, is_upsampled: bool = False) -> None:
        super().__init__()
        self.stem = (
            DoubledStem(in_channels, out_channels)
            if is_upsampled
            else Conv(in_channels, out_channels, 7, act=nn.ReLU())
        )
        self.centre = VisualCentre(out_channels, codes)
        self.mlp = LightMLP(out_channels)
        self.mix = nn.Conv2d(2 * out_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.stem(x), 3, 1, 1)
        return self.mix(torch.cat([self.centre(x), self.mlp(x)], 1))


class DoubledStem(ConvTranspose):
    """A 7 x 7 Conv of a map whose pixels come in equal 2 x 2 blocks, for a quarter of the work.

    Nearest x2 upsampling is zero insertion followed by a 2 x 2 box filter. Convolutions commute,
    so the box filter can run last, and the kernel then applies only to the small map: a
    transposed convolution, which holds the kernel flipped and with its channel axes swapped.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, k=7, s=2, p=2, act=nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.apply_conv(x)))

    def forward_fuse(self, x: Tensor) -> Tensor:
        return self.act(self.apply_conv(x))

    def apply_conv(self, x: Tensor) -> Tensor:
        # Average pooling, unlike a sum, preserves the bias of a fused norm.
        return F.avg_pool2d(self.conv_transpose(4 * x[:, :, ::2, ::2]), 2, 1)


class VisualCentre(nn.Module):
    """A residual bottleneck whose channels are gated by a codebook encoding of the map."""

    def __init__(self, channels: int, codes: int) -> None:
        super().__init__()
        quarter = channels // 4
        self.bottleneck = nn.Sequential(
            Conv(channels, quarter, act=nn.ReLU()),
            Conv(quarter, quarter, 3, act=nn.ReLU()),
            Conv(quarter, channels, act=False),
        )
        self.skip = Conv(channels, channels, act=False)
        self.embed = Conv(channels, channels, act=nn.ReLU())
        self.codebook = Codebook(channels, codes)
        self.norm = nn.BatchNorm1d(codes)
        self.gate = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = (self.bottleneck(x) + self.skip(x)).relu()
        encoding = self.norm(self.codebook(self.embed(x)).to(x.dtype)).relu().mean(1)
        return x * (1 + self.gate(encoding).sigmoid())[:, :, None, None]


class Codebook(nn.Module):
    """Assigns pixels softly to K codes and gives each code's residual, (B, K, C).

    Distances and residuals are matrix products, so no (pixels, K, C) tensor is ever made.
    """

    def __init__(self, channels: int, codes: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(codes * channels)
        self.codes = nn.Parameter(torch.empty(codes, channels).uniform_(-bound, bound))
        self.scales = nn.Parameter(torch.empty(codes).uniform_(-1, 0))

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            pixels = cast_up_to_float32(x).flatten(2).transpose(1, 2)
            codes = self.codes.to(pixels.dtype)
            squared_norms = pixels.square().sum(2, keepdim=True) + codes.square().sum(1)
            distances = squared_norms - 2 * pixels @ codes.T
            weights = (self.scales * distances).softmax(2).transpose(1, 2)
            residuals = weights @ pixels - weights.sum(2, keepdim=True) * codes
            return residuals * 100 / pixels.shape[1]


class LightMLP(nn.Module):
    """Two residual steps, a convolution and an MLP, whose learned scales start near zero."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolution = nn.Sequential(
            nn.GroupNorm(1, channels), Conv(channels, channels, g=channels), Conv(channels, channels)
        )
        expand, project = nn.Conv2d(channels, 4 * channels, 1), nn.Conv2d(4 * channels, channels, 1)
        for layer in (expand, project):
            assert layer.bias is not None
            nn.init.trunc_normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
        self.mlp = nn.Sequential(nn.GroupNorm(1, channels), expand, nn.GELU(), project)
        self.convolution_scale = nn.Parameter(torch.full((channels,), 1e-5))
        self.mlp_scale = nn.Parameter(torch.full((channels,), 1e-5))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.convolution(x) * self.convolution_scale.to(x.dtype)[:, None, None]
        return x + self.mlp(x) * self.mlp_scale.to(x.dtype)[:, None, None]
