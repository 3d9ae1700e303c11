"""On a CPU, torch's 16-bit backward pass for a depthwise convolution with a stride or a large
kernel takes up to twenty times as long as the 32-bit one. That is a third of a MobileNet's step."""

from functools import partial

import torch
from torch import Tensor, nn


def run_depthwise_in_fp32(network: nn.Module) -> None:
    """Run strided or large-kernel depthwise convolutions in fp32 despite CPU autocast."""
    for layer in network.modules():
        is_depthwise = isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels > 1
        if is_depthwise and (layer.stride != (1, 1) or layer.kernel_size != (3, 3)):
            layer.forward = partial(_forward_fp32, layer)


def _forward_fp32(layer: nn.Module, x: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(layer).forward(layer, x.float()).to(x.dtype)
