"""A model config in Ultralytics' YAML layout, and the allow-list that makes it safe to build.

Ultralytics' parser calls whatever a config names and passes its activation to `eval`. Every config,
from a YAML file or from a model file, therefore passes `check_architecture` before it is built.
"""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from datatools.core.errors import DatatoolsError, UsageError

Architecture = dict[str, Any]

OUR_MODULES = ("AVCStem", "C2fDCN", "C2fODConv", "EVC", "GSConv", "MBCA", "NAM", "VoVGSCSP", "WConcat")
STOCK_MODULES = """
    A2C2f AConv ADown AIFI Bottleneck BottleneckCSP C1 C2 C2PSA C2f C2fCIB C2fPSA C3 C3Ghost C3TR
    C3k2 C3x CBFuse CBLinear Concat Conv ConvTranspose DWConv DWConvTranspose2d ELAN1 Focus
    GhostBottleneck GhostConv HGBlock HGStem PSA RepC3 RepNCSPELAN4 SCDown SPP SPPELAN SPPF
    nn.AvgPool2d nn.BatchNorm2d nn.ConvTranspose2d nn.Identity nn.MaxPool2d nn.Upsample nn.ZeroPad2d
"""
HEADS = ("Detect", "v10Detect")
MODULES = frozenset([*OUR_MODULES, *STOCK_MODULES.split(), *HEADS])
ACTIVATIONS = ("ELU", "GELU", "Hardswish", "LeakyReLU", "Mish", "ReLU", "ReLU6", "SiLU")
ACTIVATION = re.compile(rf"(torch\.)?nn\.({'|'.join(ACTIVATIONS)})\((\d\.\d+)?\)", re.ASCII)

_Integer = Annotated[int, Meta(ge=-4096, le=4096)]
_Factor = Annotated[float, Meta(gt=0, le=4)]
_Keyword = Literal["nc", "None", "nearest", "bilinear"]
_Argument = bool | _Integer | _Factor | _Keyword | list[_Integer] | None
_Layer = tuple[_Integer | list[_Integer], Annotated[int, Meta(ge=1, le=32)], str, list[_Argument]]
_Layers = Annotated[list[_Layer], Meta(min_length=1, max_length=200)]


class _ModelConfig(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    backbone: _Layers
    head: _Layers
    nc: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    scales: dict[str, tuple[_Factor, _Factor, _Integer]] | None = None
    scale: str | None = None
    depth_multiple: _Factor | None = None
    width_multiple: _Factor | None = None
    activation: str | None = None
    end2end: bool | None = None
    reg_max: Annotated[int, Meta(ge=1, le=64)] | None = None
    channels: Literal[3] | None = None
    inner_iou: _Factor | None = None
    pretrained: str | None = None  # a timm network, which replaces the rows before the pooling


def check_architecture(content: object, source: object) -> Architecture:
    """Return the validated config as plain data, with its scale resolved. Errors name `source`."""
    if re.search(r"'(Semantic)?Segment\d*'", str(isinstance(content, dict) and content.get("head"))):
        raise UsageError(
            f"{Path(str(source)).stem} is one of Ultralytics' networks for masks, which are too "
            "coarse for thin cracks. To learn outlines, use: datatools train unet"
        )
    try:
        config = msgspec.convert(content, _ModelConfig)
    except msgspec.ValidationError as error:
        raise DatatoolsError(
            f"{source} is not a detection network's model config: {error}. "
            "Each row of `backbone` and `head` is [from, repeats, module, arguments]."
        ) from error
    for index, (_, _, module, _) in enumerate(config.backbone + config.head):
        if module not in MODULES:
            raise DatatoolsError(
                f"{source}: layer {index} is {module!r}, which is not an allowed module. "
                f"Use one of {', '.join(sorted(MODULES))}."
            )
    if config.head[-1][2] not in HEADS:
        raise DatatoolsError(f"{source}: the last layer must be {' or '.join(HEADS)}.")
    if config.activation is not None and not ACTIVATION.fullmatch(config.activation):
        raise DatatoolsError(
            f"{source}: the activation {config.activation!r} is not allowed. "
            f"Write it like nn.SiLU(), with one of {', '.join(ACTIVATIONS)}."
        )
    if config.scales:
        config.scale = config.scale or next(iter(config.scales))
        if config.scale not in config.scales:
            raise DatatoolsError(f"{source} has no scale {config.scale!r}. Use one of {', '.join(config.scales)}.")
    return msgspec.json.decode(msgspec.json.encode(config))
