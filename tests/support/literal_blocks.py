"""Reference implementations of the blocks, as in the public code, to compare results and speed.

Each class uses the same parameters as the block that it subclasses.
"""

import copy

import torch
from torch.nn import functional as F
from torchvision.ops import deform_conv2d
from ultralytics.nn.modules import Conv

from datatools.models.nets.blocks.akconv import AKConv
from datatools.models.nets.blocks.coordinate_attention import CoordinateAttention
from datatools.models.nets.blocks.dcn import DCNv2
from datatools.models.nets.blocks.evc import Codebook, DoubledStem
from datatools.models.nets.blocks.mbca import Expansion
from datatools.models.nets.blocks.odconv import ODConv


class ReferenceDCNv2(DCNv2):
    def apply_deformable_conv(self, x):
        offsets, mask = self.offsets(x).split([18, 9], 1)
        weight, bias = self.conv.weight, self.conv.bias
        return deform_conv2d(x, offsets, weight, bias, padding=1, mask=mask.sigmoid())


class ReferenceAKConv(AKConv):
    def forward(self, x):
        batch, channels, height, width = x.shape
        offsets = self.offsets(x).reshape(batch, -1, 2, height, width)
        positions = offsets + self.points[:, :, None, None]
        rows = (positions[:, :, 0] + torch.arange(height).to(x)[:, None]).clamp(0, height - 1)
        columns = (positions[:, :, 1] + torch.arange(width).to(x)).clamp(0, width - 1)
        top, left = rows.detach().floor(), columns.detach().floor()
        samples = 0
        for row, row_weight in (top, 1 - (rows - top)), (top + 1, rows - top):
            for column, column_weight in (left, 1 - (columns - left)), (left + 1, columns - left):
                index = row.long().clamp(max=height - 1) * width + column.long().clamp(max=width - 1)
                corner = x.flatten(2).gather(2, index.reshape(batch, 1, -1).expand(-1, channels, -1))
                samples = samples + corner * (row_weight * column_weight).reshape(batch, 1, -1)
        return self.mix(samples.reshape(batch, -1, height, width))


class ReferenceCodebook(Codebook):
    def forward(self, x):
        residuals = x.flatten(2).transpose(1, 2)[:, :, None] - self.codes
        weights = (self.scales * residuals.pow(2).sum(3)).softmax(2)
        residuals = x.flatten(2).transpose(1, 2)[:, :, None] - self.codes
        return (weights[..., None] * residuals).sum(1) * 100 / residuals.shape[1]


class ReferenceStem(DoubledStem):
    def apply_conv(self, x):
        kernel = self.conv_transpose.weight.flip(2, 3).transpose(0, 1)
        return F.conv2d(x, kernel, self.conv_transpose.bias, padding=3)


class ReferenceAttention(CoordinateAttention):
    def forward(self, x):
        strips = [x.mean(3, keepdim=True), x.mean(2, keepdim=True)]
        if self.max_pool:
            strips += [x.max(3, keepdim=True).values, x.max(2, keepdim=True).values]
        rows, columns = self.compute_logits(*strips)
        return x * rows.sigmoid() * columns.sigmoid()


class ReferenceExpansion(Expansion):
    forward = Conv.forward


class ReferenceODConv(ODConv):
    def forward(self, x):
        bank = self.bank.reshape(-1, self.channels, self.channels, 3, 3)
        images = []
        for image, inputs, outputs, taps, mixture in zip(x, *self.compute_attention(x), strict=True):
            kernel = (bank * mixture.reshape(-1, 1, 1, 1, 1)).sum(0) * taps.reshape(3, 3)
            y = F.conv2d(image * inputs[:, None, None], kernel, padding=1)
            images.append(y * outputs[:, None, None])
        return self.act(self.norm(torch.stack(images)))


REFERENCE_BLOCKS = {
    AKConv: ReferenceAKConv,
    Codebook: ReferenceCodebook,
    CoordinateAttention: ReferenceAttention,
    DCNv2: ReferenceDCNv2,
    DoubledStem: ReferenceStem,
    Expansion: ReferenceExpansion,
    ODConv: ReferenceODConv,
}


def to_reference_blocks(module, block_types=tuple(REFERENCE_BLOCKS)):
    """Copy a block or network, with blocks of `block_types` replaced by their references."""
    module = copy.deepcopy(module)
    for block in module.modules():
        if type(block) in block_types:
            block.__class__ = REFERENCE_BLOCKS[type(block)]
    return module
