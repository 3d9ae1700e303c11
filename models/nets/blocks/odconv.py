"""ODConv (Li et al., 2022), and the C2f built from it that the YOLO-NED paper tries and rejects."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import C2f, Conv

KERNEL_COUNT = 4
TAPS = 9


class ODConv(nn.Module):
    """A 3 x 3 convolution whose kernel is mixed and gated anew for each image."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(16, channels // 16)
        self.channels = channels
        self.squeeze = nn.Conv2d(channels, hidden, 1, bias=False)
        self.squeeze_norm = nn.BatchNorm2d(hidden)
        self.gates = nn.Linear(hidden, 2 * channels + TAPS + KERNEL_COUNT)
        # Stored as 2D, because channels_last rejects the usual 5D tensor.
        bank = torch.randn(KERNEL_COUNT, channels * channels * TAPS) * math.sqrt(2 / (channels * TAPS))
        self.bank = nn.Parameter(bank)
        self.norm = nn.BatchNorm2d(channels)
        self.act = Conv.default_act

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        channels = self.channels
        inputs, outputs, taps, mixture = self.compute_attention(x)
        kernels = (mixture @ self.bank).reshape(batch, channels, channels, TAPS)
        kernels = kernels * outputs[:, :, None, None] * inputs[:, None, :, None]
        kernels = (kernels * taps[:, None, None]).flatten(2)
        # A product, not a grouped convolution, whose group count would fix an export's batch size.
        y = kernels @ F.unfold(x, 3, padding=1)
        return self.act(self.norm(y.reshape(batch, channels, height, width)))

    def compute_attention(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return gates for inputs (B, C), outputs (B, C) and taps (B, 9), and kernel weights."""
        norm = self.squeeze_norm
        hidden = F.batch_norm(
            self.squeeze(x.mean((2, 3), keepdim=True)),
            norm.running_mean,
            norm.running_var,
            norm.weight,
            norm.bias,
            norm.training and len(x) > 1,  # One image has no variance.
            norm.momentum or 0.0,
            norm.eps,
        )
        sizes = [self.channels, self.channels, TAPS, KERNEL_COUNT]
        inputs, outputs, taps, mixture = self.gates(hidden.relu().flatten(1)).split(sizes, 1)
        return inputs.sigmoid(), outputs.sigmoid(), taps.sigmoid(), mixture.softmax(1)


class C2fODConv(C2f):
    """C2f with both convolutions of every bottleneck dynamic."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, shortcut: bool = False) -> None:
        super().__init__(in_channels, out_channels, repeats, shortcut)
        for bottleneck in self.m:
            bottleneck.cv1, bottleneck.cv2 = ODConv(self.c), ODConv(self.c)
