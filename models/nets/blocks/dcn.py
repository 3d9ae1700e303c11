"""DCNv2 (Zhu et al., 2019), without the bias before the norm, and YOLO-NED's C2f built from it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import C2f, Conv

from datatools.models.nets.blocks.sampling import sample_at_offsets

TAPS = 9


class DCNv2(Conv):
    """A 3 x 3 Conv with a predicted offset and modulation for each tap at each pixel.

    Ultralytics folds the norm into `conv` and then calls `forward_fuse`, so both forwards deform.
    """

    points: Tensor

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3)
        self.offsets = nn.Conv2d(in_channels, 3 * TAPS, 3, padding=1)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        steps = torch.arange(-1, 2)
        self.register_buffer("points", torch.cartesian_prod(steps, steps), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.apply_deformable_conv(x)))

    def forward_fuse(self, x: Tensor) -> Tensor:
        return self.act(self.apply_deformable_conv(x))

    def apply_deformable_conv(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        offsets, mask = self.offsets(x).contiguous().split([2 * TAPS, TAPS], 1)
        samples = sample_at_offsets(x, offsets, self.points, "zeros").to(x.dtype)
        samples = samples * mask.sigmoid().reshape(batch, 1, -1, width)
        columns = self.conv.in_channels * TAPS
        kernel = self.conv.weight.reshape(self.conv.out_channels, columns, 1, 1)
        return F.conv2d(samples.reshape(batch, columns, height, width), kernel, self.conv.bias)


class C2fDCN(C2f):
    """C2f with both convolutions of every bottleneck deformable."""

    def __init__(self, in_channels: int, out_channels: int, repeats: int, shortcut: bool = False) -> None:
        super().__init__(in_channels, out_channels, repeats, shortcut)
        for bottleneck in self.m:
            bottleneck.cv1, bottleneck.cv2 = DCNv2(self.c, self.c), DCNv2(self.c, self.c)
