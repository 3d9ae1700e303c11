"""Transfers matching weights: from YOLOv8n to a custom network, or to a new set of classes."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv, ConvTranspose, Detect

from datatools.models.nets.blocks.dcn import DCNv2
from datatools.models.nets.blocks.pretrained import Pretrained

_INSERTED = ("EVC", "NAM")  # They have no counterpart in YOLOv8, and shift later layers' indices.


@torch.no_grad()
def transfer_weights(source: Any, target: Any) -> int:
    """Return the number of parameters copied. The others keep their initial values."""
    layers = dict(_iter_aligned_layers(source))
    copied = 0
    for key, layer in _iter_aligned_layers(target):
        if key not in layers:
            continue
        if not isinstance(layer, Detect):
            copied += _copy_module(layers[key], layer)
            continue
        for name, branch in layer.named_children():
            source_branch = getattr(layers[key], name, None)
            if source_branch is not None and name.endswith("cv3"):
                copied += _copy_classifier(source_branch, branch, source.names, target.names)
            elif source_branch is not None:
                copied += _copy_module(source_branch, branch)
    return copied


def _iter_aligned_layers(network: Any) -> Iterator[tuple[object, nn.Module]]:
    index = 0
    for layer in network.model[:-1]:
        kind = type(layer).__name__
        index += kind not in _INSERTED
        yield (index, kind if kind in _INSERTED else ""), layer
    yield "head", network.model[-1]


def _copy_module(source: nn.Module, target: nn.Module) -> int:
    """Copy recursively. A leaf layer, or a convolution with its norm, is copied all or nothing."""
    if isinstance(target, DCNv2) and type(source) is Conv:
        copied = _copy_if_compatible([source.conv, source.bn], [target.conv, target.bn])
        if copied:
            target.conv.weight.mul_(2)  # Its mask starts at one half.
        return copied
    if isinstance(target, Conv | ConvTranspose | Pretrained) or not list(target.children()):
        return _copy_if_compatible([source], [target])
    parameters, copied = dict(source.named_parameters(recurse=False)), 0
    for name, parameter in target.named_parameters(recurse=False):
        if name in parameters and parameters[name].shape == parameter.shape:
            copied += parameter.copy_(parameters[name]).numel()
    children = dict(source.named_children())
    pairs = [(children[name], child) for name, child in target.named_children() if name in children]
    return copied + sum(_copy_module(*pair) for pair in pairs)


def _copy_if_compatible(sources: list[nn.Module], targets: list[nn.Module]) -> int:
    source, target = nn.ModuleList(sources), nn.ModuleList(targets)
    if _get_shapes(source) != _get_shapes(target):
        return 0
    target.load_state_dict(source.state_dict())
    return sum(parameter.numel() for parameter in target.parameters())


def _get_shapes(module: nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


def _copy_classifier(source: Any, target: Any, source_names: dict[int, str], target_names: dict[int, str]) -> int:
    """Copy the last layer's rows by class name. A branch of another width is skipped entirely."""
    source_rows = {name: row for row, name in source_names.items()}
    shared = [(row, source_rows[name]) for row, name in target_names.items() if name in source_rows]
    copied = 0
    for old, new in zip(source, target, strict=False):
        if trunk := _copy_if_compatible(list(old[:-1]), list(new[:-1])):
            copied += trunk
            for name in ("weight", "bias"):
                tensor: Tensor = getattr(new[-1], name)
                copied += sum(tensor[a].copy_(getattr(old[-1], name)[b]).numel() for a, b in shared)
    return copied
