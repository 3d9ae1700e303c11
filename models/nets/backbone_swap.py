"""Replaces a network's backbone with a pretrained one. Every layer keeps its index."""

from typing import Any

import torch
from torch import nn

from datatools.models.nets.architecture import Architecture
from datatools.models.nets.blocks.pretrained import Pretrained, Tap

_POOLING = ("SPP", "SPPELAN", "SPPF")
_PROBE_SIDE_PX = 128
_MAX_STRIDE = 32  # timm's strides end here


def replace_backbone(network: Any, config: Architecture) -> None:
    """Keep the pooling pyramid and later layers; 1 x 1 convolutions adapt their input channels."""
    layers, shapes = network.model, _trace_output_shapes(network)
    first_kept = next(
        (
            index
            for index, (_, _, name, _) in enumerate(config["backbone"])
            if name in _POOLING or shapes[index][-1] < _PROBE_SIDE_PX / _MAX_STRIDE
        ),
        len(config["backbone"]),
    )
    sources = {
        source if source >= 0 else layer.i + source
        for layer in layers[first_kept:]
        for source in ([layer.f] if isinstance(layer.f, int) else layer.f)
    }
    taps = {index: _PROBE_SIDE_PX // shapes[index][-1] for index in sorted(sources) if index < first_kept}
    if 0 in taps:
        raise ValueError("the neck reads layer 0, which a pretrained backbone replaces")
    strides = sorted(set(taps.values()))
    body = Pretrained(config["pretrained"], strides)
    for index in range(first_kept):
        layer: Any = nn.Identity() if index else body
        if index in taps:
            map_index = strides.index(taps[index])
            layer = Tap(map_index, body.channels[map_index], shapes[index][1])
        layer.i, layer.f, layer.type = index, 0 if index in taps else -1, type(layer).__name__
        layer.np = sum(parameter.numel() for parameter in layer.parameters())
        layers[index] = layer
    network.save = sorted({0, *network.save})


def _trace_output_shapes(network: Any) -> dict[int, torch.Size]:
    shapes = {}

    def record_shape(layer: Any, _: object, output: Any) -> None:
        shapes[layer.i] = output.shape

    hooks = [layer.register_forward_hook(record_shape) for layer in network.model[:-1]]
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, _PROBE_SIDE_PX, _PROBE_SIDE_PX))
    for hook in hooks:
        hook.remove()
    return shapes
