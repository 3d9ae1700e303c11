"""Coordinate attention (Hou et al., 2021), with the maximum that the MBAV paper adds to the mean.

The paper indexes its strips by class, which is unknown at inference; here they are rows and
columns. Both kinds of strip share one squeeze, which keeps the paper's parameter count.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from ultralytics.nn.modules import Conv


class CoordinateAttention(nn.Module):
    """Scales each value by one gate for its row and one for its column."""

    def __init__(self, channels: int, max_pool: bool = True) -> None:
        super().__init__()
        hidden = max(8, channels // 32)
        self.max_pool = max_pool
        self.squeeze = Conv(channels, hidden, act=nn.Hardswish())
        self.row_gate = nn.Conv2d(hidden, channels, 1)
        self.column_gate = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.training and not torch.compiler.is_compiling():
            x, *strips = _PoolStrips.apply(x, self.max_pool)
            return _Gate.apply(x, *self.compute_logits(*strips))
        strips = _pool_strips(torch.mean, x) + (_pool_strips(torch.amax, x) if self.max_pool else [])
        rows, columns = self.compute_logits(*strips)
        return x * _match_layout(rows.sigmoid(), x) * _match_layout(columns.sigmoid(), x)

    def compute_logits(self, *strips: Tensor) -> tuple[Tensor, Tensor]:
        """Compute the gate logits from the row and column means, followed by their maxima.

        Rows are (B, C, H, 1) and columns (B, C, 1, W). They are concatenated for `squeeze`, so
        that its batch norm sees the same mixture in training as its running statistics describe.
        """
        height = strips[0].shape[2]
        vertical = [strip.transpose(2, 3) if i % 2 else strip for i, strip in enumerate(strips)]
        hidden = self.squeeze(torch.cat(vertical, 2))
        if self.max_pool:
            length = height + strips[1].shape[3]
            hidden = hidden[:, :, :length] + hidden[:, :, length:]
        rows, columns = hidden[:, :, :height], hidden[:, :, height:]
        return self.row_gate(rows), self.column_gate(columns).transpose(2, 3)


# The feature map is the network's largest tensor, and autograd would copy it a dozen times in the
# backward pass. These two functions copy it twice.


class _PoolStrips(torch.autograd.Function):
    """Returns `x` with its pooled strips, so that their gradients accumulate into it in place."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, max_pool: bool) -> tuple[Tensor, ...]:
        height, width = x.shape[2:]
        windows = (1, width), (height, 1)
        strips = [F.avg_pool2d(x, window) for window in windows]
        if max_pool:
            maxima, indices = zip(*(F.max_pool2d(x, window, return_indices=True) for window in windows), strict=True)
            strips += maxima
            ctx.save_for_backward(*indices)
        return x.view_as(x), *strips

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        gradient, rows, columns, *maxima = gradients
        batch, channels, height, width = gradient.shape
        gradient.add_(_match_layout(rows, gradient), alpha=1 / width)
        gradient.add_(_match_layout(columns, gradient), alpha=1 / height)
        flat = gradient.view(batch, channels, -1)
        for indices, maximum in zip(ctx.saved_tensors, maxima, strict=True):
            # scatter_add_ would upcast the whole of a 16-bit map.
            indices = indices.flatten(2)
            flat.scatter_(2, indices, flat.gather(2, indices) + maximum.flatten(2))
        return gradient, None


class _Gate(torch.autograd.Function):
    """y = x * sigmoid(rows) * sigmoid(columns); both gates' gradients are sums of grad * y."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        rows, columns = _match_layout(rows.sigmoid(), x), _match_layout(columns.sigmoid(), x)
        y = (x * rows).mul_(columns)
        ctx.save_for_backward(y, rows, columns)
        return y

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (gradient,) = gradients
        y, rows, columns = ctx.saved_tensors
        height, width = y.shape[2:]
        product = y * gradient
        row_gradient = F.avg_pool2d(product, (1, width), divisor_override=1) * (1 - rows)
        column_gradient = F.avg_pool2d(product, (height, 1), divisor_override=1) * (1 - columns)
        return torch.mul(gradient, rows, out=product).mul_(columns), row_gradient, column_gradient


def _pool_strips(reduce: Callable[..., Tensor], x: Tensor) -> list[Tensor]:
    """Reduce rows, then columns. Reductions only vectorise along their result's memory order."""
    if x.stride(1) == 1:
        return [reduce(x.permute(0, 2, 3, 1), axis, True).permute(0, 3, 1, 2) for axis in (2, 1)]
    return [reduce(x, axis, True) for axis in (3, 2)]


def _match_layout(strip: Tensor, x: Tensor) -> Tensor:
    """Return `strip` in the memory format of `x`; broadcasting only vectorises if they agree."""
    if x.stride(1) == 1:
        return strip.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    return strip.contiguous()
