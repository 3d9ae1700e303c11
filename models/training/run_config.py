"""Resolves a run's options into its model card, before it starts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.dedup.signature import compute_signatures, truncate_signatures
from datatools.ingest.discovery import locate_dataset
from datatools.io.files import StrPath, hash_bytes, read_bytes
from datatools.models.config.recipes import (
    Recipe,
    get_default_recipe,
    get_explicit_settings,
    load_recipe,
    override_recipe,
)
from datatools.models.data.label_statistics import compute_label_statistics
from datatools.models.data.selection import Selection, open_selection
from datatools.models.data.tiling import select_tiles
from datatools.models.environment.devices import select_devices
from datatools.models.nets.architecture import Architecture
from datatools.models.nets.backbones import find_backbone
from datatools.models.nets.model_file import ModelCard, find_model_file, read_card
from datatools.models.nets.registry import AUTO, find_architecture, get_task
from datatools.models.training.autoconfig import AutoConfig, report_choice
from datatools.models.training.weight_loading import is_pickled

_CHANGEABLE_ON_RESUME = ("amp", "batch", "cache", "compile", "cuda_graph", "deterministic", "plots", "workers")
_MAX_SIGNATURE_BYTES = 30_000_000  # safetensors refuses a header of over 100 MB


@contextmanager
def open_run_config(
    model: StrPath,
    data: StrPath | None,
    recipe: StrPath | None,
    overrides: Mapping[str, Any],
    weights: StrPath | None,
    ratio: str | None,
    backbone: StrPath | None = None,
    device: str | int | None = None,
) -> Iterator[tuple[ModelCard, Selection]]:
    """Yield the model's card and its samples. The dataset is locked within the block."""
    name, architecture = find_architecture(model)
    task = get_task(architecture)
    recipe = recipe or get_default_recipe("unet" if task == "segment" else name)
    settings = load_recipe(recipe, overrides)
    if settings.tile and task == "segment":
        raise UsageError(f"{name} learns from crops at full size. Leave out the setting `tile`.")
    if weights is not None and not Path(weights).exists():
        raise UsageError(f"--weights: there is no {weights}. Download it yourself, or correct the path.")
    network_findings: list[Finding] = []
    if name == AUTO and weights:
        architecture, network_findings = _inherit_architecture(architecture, Path(weights))
    chooses_backbone = name == AUTO and not (backbone or network_findings)
    architecture, backbone = _resolve_backbone(architecture, backbone, weights)
    path = locate_dataset(data)
    with open_selection(path, name, ratio, task == "segment") as selection:
        if name == AUTO:
            explicit = get_explicit_settings(recipe, overrides)
            config = AutoConfig(selection, explicit, select_devices(device)[0], chooses_backbone)
            settings = load_recipe(recipe, overrides := config.settings | explicit)
            selection.findings.extend([*network_findings, *config.findings])
            if chooses_backbone:
                architecture, backbone = _resolve_backbone(architecture, config.backbone.name, None)
        selection = select_tiles(selection, settings.tile)
        if selection.tile and "imgsz" not in overrides:
            settings = load_recipe(recipe, {**overrides, "imgsz": max(selection.tile, 64)})
        statistics = compute_label_statistics(selection, settings.imgsz)
        if statistics.densest > settings.max_det and "max_det" not in overrides:
            # With a margin for false positives that outrank true boxes.
            settings = override_recipe(settings, {"max_det": statistics.densest * 3 // 2})
        card = ModelCard(
            name=name,
            architecture=architecture,
            task=task,
            tile=selection.tile,
            classes=list(selection.dataset.names),
            imgsz=settings.imgsz,
            max_det=settings.max_det,
            iou=settings.iou,
            recipe=str(recipe),
            settings=msgspec.structs.asdict(settings),
            statistics=statistics,
            data=str(path),
            commit=selection.dataset.commit,
            data_digest=selection.compute_digest(),
            weights=None if weights is None else str(Path(weights).resolve()),
            backbone=backbone,
            trained_on=[sample.digest for sample in selection.train_photos],
            validated_on=[sample.digest for sample in selection.val],
            split_by_run=selection.split_by_run,
            ratio=ratio,
        )
        yield card, selection


def _inherit_architecture(default: Architecture, weights: Path) -> tuple[Architecture, list[Finding]]:
    """For `train auto --weights`. The findings are empty if `weights` decide nothing."""
    if is_pickled(weights):
        return default, [report_choice("YOLOv8n", f"it is to start from {weights.name}")]
    if (card := read_card(weights)).task != "detect":
        return default, []
    finding = report_choice(f"The network of {card.name}", "all of --weights carries over")
    return card.architecture, [finding]


def _resolve_backbone(
    architecture: Architecture, backbone: StrPath | None, weights: StrPath | None
) -> tuple[Architecture, str | None]:
    """Return the architecture and the backbone's source. `weights` include their own backbone."""
    initial = read_card(weights).architecture if weights and not is_pickled(Path(weights)) else {}
    if backbone is None and (inherited := initial.get("pretrained")):
        return architecture | {"pretrained": inherited}, None
    if not (backbone := backbone or architecture.get("pretrained")):
        return architecture, None
    resolved = find_backbone(backbone)
    return architecture | {"pretrained": resolved.architecture}, resolved.source


def add_photo_history(card: ModelCard, selection: Selection) -> ModelCard:
    """Add the photos' signatures, and the photos that the initial weights have seen."""
    trained, validated = (
        dict(zip((s.digest for s in photos), compute_signatures(photos), strict=True))
        for photos in (selection.train_photos, selection.val)
    )
    own_val, photos = len(validated), selection.dataset.photos().samples
    if card.weights and not is_pickled(Path(card.weights)):
        initial = read_card(card.weights)
        trained |= initial.get_signatures(initial.trained_on)
        validated |= initial.get_signatures(initial.validated_on)
    return msgspec.structs.replace(
        card,
        trained_on=list(trained),
        validated_on=list(validated),
        own_val=own_val,
        scenes={s.digest: s.scene for s in photos} if all(s.scene for s in photos) else {},
        signatures=truncate_signatures([*trained.values(), *validated.values()], _MAX_SIGNATURE_BYTES),
    )


def compute_run_key(
    model: StrPath,
    data: StrPath | None = None,
    *,
    recipe: StrPath | None = None,
    weights: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    ratio: str | None = None,
) -> str:
    """Equal for two calls of `train` just when network, images, labels, split and settings are.

    `settings` includes epochs, imgsz, batch and seed. Like `train`, it splits an unsplit dataset.
    """
    with open_run_config(model, data, recipe, settings or {}, weights, ratio) as (card, _):
        start = None if weights is None else hash_bytes(read_bytes(find_model_file(weights)))
        # Keys name stored runs, so they must stay as they were before these settings changed.
        keyed = card.settings | {"deterministic": True}
        del keyed["cuda_graph"]
        if not keyed["box_voting"]:
            del keyed["box_voting"]
        parts = card.architecture, keyed, card.data_digest, start
        return hash_bytes(msgspec.json.encode(parts))


def apply_resume_overrides(card: ModelCard, overrides: Mapping[str, Any], unchanged: Mapping[str, bool]) -> ModelCard:
    """`unchanged` states for each option besides the settings whether it has its stored value."""
    requested = msgspec.structs.asdict(override_recipe(Recipe(), card.settings | dict(overrides)))
    changed = [option for option, is_same in unchanged.items() if not is_same]
    changed += [k for k in overrides if k not in _CHANGEABLE_ON_RESUME and requested[k] != card.settings.get(k)]
    if changed:
        raise UsageError(
            f"A resumed run cannot change its {', '.join(changed)}. Leave that out, or start a new "
            "run; --weights starts one from a finished model."
        )
    return msgspec.structs.replace(card, settings=requested)
