"""A timm network in place of a detector's own backbone."""

from typing import Any, Self

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from datatools.models.nets.backbones import Backbone, check_backbone


class Pretrained(nn.Module):
    """Maps an image to its feature maps at `strides`, the finest first."""

    mean: Tensor
    std: Tensor
    body: Any

    def __init__(self, architecture: str, strides: list[int]) -> None:
        import timm  # Slow to import, and most networks do not need it.

        super().__init__()
        with torch.device("meta"):
            stages: Any = timm.create_model(check_backbone(architecture), features_only=True)
        available = stages.feature_info.reduction()
        if missing := [stride for stride in strides if stride not in available]:
            raise ValueError(
                f"{architecture} has no map at stride {missing[0]}. Choose a convolutional "
                "backbone, such as a ResNet, MobileNet, EfficientNet or ConvNeXt"
            )
        self.options: dict[str, Any] = {"out_indices": [available.index(stride) for stride in strides]}
        self.body = timm.create_model(architecture, features_only=True, **self.options)
        self.channels: list[int] = stages.feature_info.channels(self.options["out_indices"])
        self.frozen: list[nn.Module] = []
        self.register_buffer("mean", torch.zeros(3, 1, 1))
        self.register_buffer("std", torch.ones(3, 1, 1))

    def load_backbone(self, backbone: Backbone) -> None:
        self.body.load_state_dict(backbone.create_feature_extractor(**self.options).state_dict())
        self.mean.copy_(torch.tensor(backbone.mean).reshape(3, 1, 1))
        self.std.copy_(torch.tensor(backbone.std).reshape(3, 1, 1))

    def freeze_layers(self, stride: int) -> None:
        """Freeze the leading layers whose output stride is at most `stride`.

        They detect edges and textures, which vary little between domains, and their feature maps
        are the largest.
        """
        outputs: list[tuple[nn.Module, int]] = []

        def record_width(layer: nn.Module, _: object, output: Tensor) -> None:
            outputs.append((layer, output.shape[-1] if output.ndim == 4 else 0))

        layers = [m for m in self.body.modules() if list(m.parameters(recurse=False))]
        hooks = [layer.register_forward_hook(record_width) for layer in layers]
        training, side = self.training, 128
        with torch.no_grad():
            self.eval()(self.mean.new_zeros(1, 3, side, side))
        for hook in hooks:
            hook.remove()
        coarser = (n for n, (_, width) in enumerate(outputs) if 1 < width < side / stride)
        self.frozen = [layer for layer, _ in outputs[: next(coarser, len(outputs))]]
        for layer in self.frozen:
            for parameter in layer.parameters(recurse=False):
                parameter.requires_grad_(False)
        self.train(training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for layer in self.frozen:
            layer.training = False
        return self

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.body((x - self.mean) / self.std)


class Tap(nn.Module):
    """Selects one of the backbone's feature maps and projects it to the neck's channel count."""

    def __init__(self, map_index: int, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.number = map_index
        self.fit = Conv(in_channels, out_channels)

    def forward(self, maps: list[Tensor]) -> Tensor:
        return self.fit(maps[self.number])
