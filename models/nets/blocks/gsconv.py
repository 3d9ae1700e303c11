"""Slim-neck (Li et al., 2022): GSConv and the VoVGSCSP block, less a layer that it never calls."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv


class GSConv(nn.Module):
    """Half the channels from a dense convolution, half from a depthwise one of those.

    The halves are concatenated, not shuffled: the layers that read them are dense, so their order
    changes nothing that can be learned, and a shuffle is a slow copy.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel: int = 1, stride: int = 1, act: bool = True) -> None:
        super().__init__()
        half = out_channels // 2
        self.dense = Conv(in_channels, half, kernel, stride, act=act)
        self.depthwise = Conv(half, half, 5, g=half, act=act)

    def forward(self, x: Tensor) -> Tensor:
        dense = self.dense(x)
        return torch.cat([dense, self.depthwise(dense)], 1)


class GSBottleneck(nn.Module):
    """Two GSConvs in parallel with a 1 x 1 shortcut."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(GSConv(channels, channels), GSConv(channels, channels, 3, act=False))
        self.shortcut = Conv(channels, channels, act=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.shortcut(x)


class VoVGSCSP(nn.Module):
    """Two half-width branches, one through GSBottlenecks, concatenated and mixed."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int) -> None:
        super().__init__()
        half = out_channels // 2
        self.deep = nn.Sequential(Conv(in_channels, half), *(GSBottleneck(half) for _ in range(repeats)))
        self.shallow = Conv(in_channels, half)
        self.mix: nn.Module = Conv(2 * half, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.mix(torch.cat([self.deep(x), self.shallow(x)], 1))
