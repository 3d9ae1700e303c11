"""Builds a detection network from a model config that may contain custom blocks.

Ultralytics' parser is not extensible. It gets stock placeholder layers and computes their widths,
depths and strides; each placeholder is then replaced with the custom block.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_parameter_registration_hook
from ultralytics.nn.modules import C2f, Conv
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.torch_utils import initialize_weights

from datatools.core.errors import DatatoolsError
from datatools.models.losses.boxes import create_anchors, decode_distances
from datatools.models.losses.detection import HeadOutput
from datatools.models.nets.architecture import Architecture, check_architecture
from datatools.models.nets.backbone_swap import replace_backbone
from datatools.models.nets.blocks.avcstem import AVCStem
from datatools.models.nets.blocks.dcn import C2fDCN
from datatools.models.nets.blocks.evc import EVC
from datatools.models.nets.blocks.gsconv import GSConv, VoVGSCSP
from datatools.models.nets.blocks.mbca import MBCA
from datatools.models.nets.blocks.nam import NAM
from datatools.models.nets.blocks.odconv import C2fODConv
from datatools.models.nets.blocks.pretrained import Pretrained
from datatools.models.nets.blocks.wconcat import WConcat

MAX_PARAMETERS = 300_000_000
MAX_MAP_ELEMENTS = 20_000_000  # per feature map, for the 256 x 256 image that measures the strides

# Called as block(in_channels, out_channels, *arguments); a REPEATED block gets `repeats` third.
SINGLE: dict[str, Callable[..., nn.Module]] = {block.__name__: block for block in (EVC, GSConv, MBCA, NAM)}
REPEATED: dict[str, Callable[..., nn.Module]] = {
    block.__name__: block for block in (AVCStem, C2fDCN, C2fODConv, VoVGSCSP)
}


class Network(DetectionModel):
    """An Ultralytics detection model that supports the custom blocks."""

    model: Any  # the layers

    def __init__(self, architecture: Architecture, classes: Sequence[str], source: object = "The model"):
        config = check_architecture(architecture, source) | {"nc": len(classes)}
        activation = Conv.default_act
        try:
            with _limit_network_size():
                super().__init__(_insert_placeholders(config), verbose=False)
                self._swap_in_blocks(config)
        except (
            ArithmeticError,
            AssertionError,
            AttributeError,
            LookupError,
            RuntimeError,
            TypeError,
            ValueError,
        ) as error:
            raise DatatoolsError(
                f"{source} has layers that do not fit together: {str(error).rstrip('.')}. "
                "Check each row's source, channels and arguments."
            ) from error
        finally:
            Conv.default_act = activation  # The parser only restores it when it succeeds.
        self.yaml = config
        self.names = dict(enumerate(classes))
        self.nc = len(classes)
        self.stride_values: list[float] = self.stride.tolist()  # readable without the device

    def _swap_in_blocks(self, config: Architecture) -> None:
        for index, (_, _, name, arguments) in enumerate(config["backbone"] + config["head"]):
            placeholder = self.model[index]
            if name == "WConcat":
                block: Any = WConcat(len(placeholder.f))
            elif name in SINGLE or name in REPEATED:
                block = self._build_block(name, placeholder, arguments[1:])
            else:
                continue
            block.i, block.f, block.type = placeholder.i, placeholder.f, name
            block.np = sum(parameter.numel() for parameter in block.parameters())
            self.model[index] = block
        if config.get("pretrained"):
            replace_backbone(self, config)
        for layer in self.model:
            if not isinstance(layer, Pretrained):
                initialize_weights(layer)
        with torch.no_grad():  # Wrong arguments fail here, not in the middle of a run.
            self.eval()(torch.zeros(1, 3, *[max(int(self.stride.max()), 64)] * 2))
        self.model[-1].shape = None
        self.train()

    def _build_block(self, name: str, placeholder: Any, arguments: list[Any]) -> nn.Module:
        if isinstance(placeholder, nn.Sequential):
            raise ValueError(f"{name} cannot be repeated within one row")
        first, last = (placeholder.cv1, placeholder.cv2) if isinstance(placeholder, C2f) else [placeholder] * 2
        widths = first.conv.in_channels, last.conv.out_channels
        if name in REPEATED:
            block = REPEATED[name](*widths, len(placeholder.m), *arguments)
        elif name == "EVC":
            is_upsampled = placeholder.f == -1 and _is_nearest_2x(self.model[placeholder.i - 1])
            block = SINGLE[name](*widths, *arguments, is_upsampled=is_upsampled)
        else:
            block = SINGLE[name](*widths, *arguments)
        for module in block.modules():
            if getattr(module, "act", None) is Conv.default_act:
                module.act = last.act  # The config's activation, if it names one.
        return block

    def compute_logits(self, images: Tensor) -> HeadOutput:
        """Return the head's undecoded output, in evaluation mode too."""
        head = self.model[-1]
        was_training, head.training = head.training, True
        try:
            return self(images)
        finally:
            head.training = was_training

    def decode_logits(self, logits: HeadOutput) -> Tensor:
        """Return centre, size and class scores as (B, 4 + C, A), in fp32.

        The head's own decoding copies from the host, so a CUDA graph cannot contain it.
        """
        output = logits.get("one2many", logits)
        anchors = create_anchors(output["feats"], self.stride_values)
        left_top, right_bottom = (decode_distances(output["boxes"]) * anchors.strides).movedim(0, 1).chunk(2, 1)
        centers = anchors.centers + (right_bottom - left_top) / 2
        return torch.cat([centers, left_top + right_bottom, output["scores"].float().sigmoid()], 1)

    @property
    def pretrained(self) -> Pretrained | None:
        return self.model[0] if isinstance(self.model[0], Pretrained) else None

    def prepare_for_inference(self) -> "Network":
        """Fuse the batch norms in place, and make `forward` return only the head's raw output."""
        self.end2end = False  # As Ultralytics runs and validates yolo26 and yolov10.
        self.fuse(verbose=False).requires_grad_(False)
        self.model[-1].export = self.model[-1].dynamic = True
        return self

    def init_class_bias(self, boxes_per_image: Sequence[float], imgsz: int) -> None:
        """Initialize each class's prior to the fraction of cells that hold one of its boxes."""
        head = self.model[-1]
        for branch in (head.cv3, getattr(head, "one2one_cv3", ())):
            for level, stride in zip(branch, self.stride.tolist(), strict=False):
                priors = torch.tensor(boxes_per_image) / math.ceil(imgsz / stride) ** 2
                level[-1].bias.data.copy_(priors.clamp(max=0.1).logit(eps=1e-7))

    def init_box_bias(self) -> None:
        """Initialize each side of a box to about two cells from its anchor.

        A uniform distance distribution has a mean of 7.5 cells: boxes of 120 pixels and more,
        whose IoU with small objects is too low to learn from. YOLO26 already starts at two.
        """
        head = self.model[-1]
        if head.reg_max > 1:
            logits = 2 - (torch.arange(head.reg_max) - 2).abs() / 1.5
            for level in (*head.cv2, *getattr(head, "one2one_cv2", ())):
                level[-1].bias.data.copy_(logits.repeat(4))


def _insert_placeholders(config: Architecture) -> Architecture:
    config = copy.deepcopy(config)
    for layer in config["backbone"] + config["head"]:
        name, arguments = layer[2:]
        if name == "WConcat":
            layer[2:] = "Concat", [1]
        elif name in REPEATED:
            layer[2:] = "C2f", arguments[:1]
        elif name in SINGLE:
            layer[2:] = "Conv", arguments[: 3 if name == "GSConv" else 1]
    return config


@contextmanager
def _limit_network_size() -> Iterator[None]:
    """Reject an oversized config before it exhausts memory. Parameters are counted before init."""
    total = 0

    def count_parameter(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal total
        total += parameter.numel()
        if total > MAX_PARAMETERS:
            raise ValueError(f"they have over {MAX_PARAMETERS:,} parameters")

    def check_map(module: nn.Module, inputs: object, output: object) -> None:
        if isinstance(output, Tensor) and output.numel() > MAX_MAP_ELEMENTS:
            raise ValueError("their feature maps are too large")

    with register_module_parameter_registration_hook(count_parameter), register_module_forward_hook(check_map):
        yield


def _is_nearest_2x(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Upsample) and (layer.scale_factor, layer.mode) == (2, "nearest")
