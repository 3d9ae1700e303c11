"""A U-Net (Ronneberger et al., 2015) on a timm encoder, from segmentation-models-pytorch's parts.

It departs from that library's `Unet` to be several times as fast on a CPU. The encoder ends at
stride 16 by default. The decoder ends at stride 2, followed by a sub-pixel convolution
(Shi et al., 2016), so no convolution runs at full size. Each class has its own sigmoid, so classes
may overlap, as a crack does with the spall that it runs through.
"""

import logging
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
import torch
from msgspec import Meta
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoderBlock
from segmentation_models_pytorch.encoders import TimmUniversalEncoder
from timm.models.efficientnet import EfficientNetFeatures
from timm.models.mobilenetv3 import MobileNetV3Features
from torch import Tensor, nn

from datatools.core.errors import DatatoolsError
from datatools.io.files import StrPath
from datatools.models.nets.architecture import Architecture
from datatools.models.nets.backbones import Backbone, check_backbone
from datatools.models.nets.model_file import read_model

_Width = Annotated[int, Meta(ge=1, le=1024)]
_PRIOR_LOGIT = -4.0  # initial logit of every pixel: labels cover a small fraction of an image


class UNetConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The `unet` entry of an architecture."""

    # The decoder's channels, coarsest first, down to stride 2. Four take the encoder to stride 32.
    decoder: Annotated[list[_Width], Meta(min_length=2, max_length=4)]


class UNet(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, architecture: Architecture, classes: Sequence[str], source: object) -> None:
        """Build the network with random weights. Error messages name `source`."""
        super().__init__()
        try:
            widths = msgspec.convert(architecture.get("unet"), UNetConfig).decoder
        except msgspec.ValidationError as error:
            raise DatatoolsError(f"{source} describes no U-Net: {error}. Correct it.") from error
        if not (encoder := architecture.get("pretrained")):
            raise DatatoolsError(f"{source} names no encoder. Pass one as --backbone.")
        self.names = list(classes)
        self.encoder = _create_encoder(check_backbone(encoder), len(widths) + 1)
        deepest, *skips = self.encoder.out_channels[:0:-1]
        self.decoder = nn.ModuleList(
            UnetDecoderBlock(*channels) for channels in zip([deepest, *widths[:-1]], skips, widths, strict=True)
        )
        # The head also gets the input pixels, since some encoders have no map finer than stride 4.
        self.head = nn.Conv2d(widths[-1] + 12, 4 * len(classes), 3, padding=1)
        nn.init.constant_(self.head.bias, _PRIOR_LOGIT)  # type: ignore[arg-type]
        self.register_buffer("mean", torch.full((3, 1, 1), 0.5))
        self.register_buffer("std", torch.full((3, 1, 1), 0.25))

    def load_backbone(self, backbone: Backbone) -> None:
        depth = len(self.decoder) + 1
        # timm would warn about the classifier's weights, which are not needed.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        overlay = {"state_dict": backbone.read_state_dict(), "num_classes": 0}
        self.encoder = _create_encoder(backbone.architecture, depth, pretrained_cfg_overlay=overlay)
        self.mean.copy_(torch.tensor(backbone.mean).view(-1, 1, 1))
        self.std.copy_(torch.tensor(backbone.std).view(-1, 1, 1))

    @torch.no_grad()
    def transfer_from(self, source: "UNet") -> int:
        """Copy the layers whose shapes match, and the head's rows by class name. Return the
        number of parameters copied."""
        target_state, source_state = self.state_dict(), source.state_dict()
        same_encoder = self.encoder.name == source.encoder.name
        prefixes = ("decoder.", "encoder.", "mean", "std") if same_encoder else ("decoder.",)
        pairs = [
            (name, tensor, source_state[name])
            for name, tensor in target_state.items()
            if name in source_state and name.startswith(prefixes)
        ]
        for name in ("head.weight", "head.bias"):
            rows = dict(zip(source.names, source_state[name].split(4), strict=True))
            target_rows = zip(self.names, target_state[name].split(4), strict=True)
            pairs += [(name, tensor, rows[label]) for label, tensor in target_rows if label in rows]
        parameters = dict(self.named_parameters())
        copied = [(name, new.copy_(old)) for name, new, old in pairs if new.shape == old.shape]
        return sum(tensor.numel() for name, tensor in copied if name in parameters)

    def forward(self, images: Tensor) -> Tensor:
        """Map RGB in [0, 1] (N, 3, H, W) to logits (N, classes, H, W). 32 must divide H and W."""
        images = (images - self.mean) / self.std
        x, *skips = self.encoder(images)[:0:-1]
        for block, skip in zip(self.decoder, skips, strict=True):
            x = block(x, *skip.shape[2:], skip if skip.shape[1] else None)
        pixels = nn.functional.pixel_unshuffle(images, 2).to(x.dtype)
        return nn.functional.pixel_shuffle(self.head(torch.cat([x, pixels], 1)), 2)


def load_unet(path: StrPath) -> UNet:
    """Return the network in evaluation mode, on the CPU."""
    weights, card = read_model(path)
    network = UNet(card.architecture, card.classes, path)
    try:
        network.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
    except RuntimeError as error:
        message = f"The weights in {path} do not fit its network. Restore it from a backup."
        raise DatatoolsError(message) from error
    return network.eval()


def _create_encoder(name: str, depth: int, **weights: Any) -> Any:
    try:
        encoder = TimmUniversalEncoder(name, pretrained=bool(weights), depth=depth, **weights)
    except (AssertionError, LookupError, RuntimeError, ValueError) as error:
        raise DatatoolsError(
            f"{name} cannot be a U-Net's encoder, which needs maps at strides 4, 8 and 16. Choose a"
            " convolutional --backbone, such as resnet18."
        ) from error
    if isinstance(encoder.model, EfficientNetFeatures | MobileNetV3Features):
        # These run their later stages even if nothing reads them.
        del encoder.model.blocks[encoder.model.feature_info.get("stage")[-1] :]
    return encoder
