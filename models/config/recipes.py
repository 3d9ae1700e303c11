"""The settings of a run: defaults, then a recipe, then the user's own."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from datatools.core.errors import UsageError
from datatools.core.settings import MIN_TILE_SIZE
from datatools.io.files import StrPath
from datatools.io.yaml_files import read_yaml
from datatools.models.nets.papers import find_paper
from datatools.models.nets.registry import AUTO, CONFIG_DIRECTORY

RECIPES = {path.stem: path for path in sorted((CONFIG_DIRECTORY / "recipes").glob("*.yaml"))}

_Count = Annotated[int, Meta(ge=0, lt=2**31)]
_Positive = Annotated[int, Meta(ge=1, le=100_000)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Amount = Annotated[float, Meta(ge=0, le=1000)]


class Recipe(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Keys that Ultralytics also has mean the same here. docs/training.md explains the others."""

    epochs: _Positive = 100
    minutes: Annotated[float, Meta(ge=0, le=100_000)] = 0.0  # for the whole run; 0 for no limit
    imgsz: Annotated[int, Meta(ge=64, le=8192)] = 640
    tile: Annotated[int, Meta(ge=0, le=8192)] = 0  # cut tiles of this side for the run
    batch: _Positive = 16
    seed: _Count = 0
    patience: _Count = 0
    freeze: _Count = 0

    optimizer: Literal["SGD", "Muon", "MuSGD", "Adam", "AdamW", "NAdam", "RAdam", "auto"] = "SGD"
    lr0: Annotated[float, Meta(gt=0, le=1)] = 0.01
    lrf: _Fraction = 0.01
    backbone_lr: _Fraction = 0.25  # a pretrained backbone's rate, as a fraction of lr0
    backbone_frozen: Literal[0, 2, 4, 8, 16, 32] = 0  # its layers to this stride stay fixed
    cos_lr: bool = False
    momentum: Annotated[float, Meta(gt=0, lt=1)] = 0.937
    weight_decay: _Fraction = 0.0005
    nbs: _Positive = 64
    warmup_epochs: _Amount = 3.0
    warmup_momentum: _Fraction = 0.8
    warmup_bias_lr: _Fraction = 0.1

    box: _Amount = 7.5
    cls: _Amount = 0.5
    dfl: _Amount = 1.5
    cls_pw: _Fraction = 0.0  # Class weights gave no gain, even with classes 30 to 1.
    head_bias: bool = True  # Start each class's score at its frequency.
    box_bias: bool = False  # Start boxes small, not at 15 cells across.

    mosaic: _Fraction = 1.0
    close_mosaic: _Count = 10
    mixup: _Fraction = 0.0
    cutmix: _Fraction = 0.0
    hsv_h: _Fraction = 0.015
    hsv_s: _Fraction = 0.7
    hsv_v: _Fraction = 0.4
    degrees: Annotated[float, Meta(ge=0, le=180)] = 0.0
    translate: _Fraction = 0.1
    scale: _Fraction = 0.5
    shear: Annotated[float, Meta(ge=0, le=45)] = 0.0
    perspective: _Fraction = 0.0
    fliplr: _Fraction = 0.5
    flipud: _Fraction = 0.0
    turns: _Fraction = 0.0  # swap x and y, which with the flips gives quarter turns
    multi_scale: _Fraction = 0.0

    val: bool = True
    max_det: _Positive = 300
    iou: _Fraction = 0.7  # two boxes of a class that overlap more are one object
    box_voting: bool = False  # average the boxes that NMS merges
    plots: bool = True
    amp: bool | Literal["bf16", "fp16", "fp32"] = True
    cache: bool = True
    workers: _Count = 8
    compile: bool | Literal["default", "reduce-overhead", "max-autotune-no-cudagraphs"] = False
    cuda_graph: bool = True
    deterministic: bool = False  # on CUDA; training on a CPU always is


def get_default_recipe(model: str) -> str:
    return model if model in (AUTO, "unet") else find_paper(model) or "ultralytics"


def load_recipe(recipe: StrPath, overrides: Mapping[str, Any]) -> Recipe:
    """`recipe` is a name or a YAML file. The image size is rounded up to the networks' stride."""
    path = _find_recipe_file(recipe)
    settings = override_recipe(_validate_recipe(read_yaml(path), str(path)), overrides)
    if 0 < settings.tile < MIN_TILE_SIZE:
        raise UsageError(f"A tile must be at least {MIN_TILE_SIZE} pixels. Correct the setting.")
    return msgspec.structs.replace(settings, imgsz=-(-settings.imgsz // 32) * 32)


def get_explicit_settings(recipe: StrPath, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return what `train auto` may not choose: `overrides`, and the keys of a user's recipe."""
    keys = {*overrides, *(() if recipe == AUTO else read_yaml(_find_recipe_file(recipe)))}
    return {key: getattr(load_recipe(recipe, overrides), key) for key in keys}


def _find_recipe_file(recipe: StrPath) -> Path:
    path = RECIPES.get(str(recipe).lower(), Path(recipe))
    if not path.is_file():
        raise UsageError(f"There is no recipe {recipe}. Use {', '.join(RECIPES)} or a YAML file.")
    return path


def override_recipe(settings: Recipe, overrides: Mapping[str, Any]) -> Recipe:
    return _validate_recipe(msgspec.structs.asdict(settings) | dict(overrides), "The options")


def _validate_recipe(values: object, source: str) -> Recipe:
    try:
        return msgspec.convert(values, Recipe, strict=False)
    except msgspec.ValidationError as error:
        known = ", ".join(sorted(Recipe.__struct_fields__))
        remedy = f"The settings are {known}." if "unknown field" in str(error) else "Correct it."
        raise UsageError(f"{source}: {str(error).replace('$.', '')}. {remedy}") from error
