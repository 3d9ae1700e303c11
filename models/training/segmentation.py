"""The segmentation task, for the U-Net."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.models.config.recipes import Recipe
from datatools.models.data.label_statistics import check_mask_labels
from datatools.models.data.loader import Shard
from datatools.models.data.mask_targets import FOREGROUND, IGNORE
from datatools.models.data.segmentation_loader import (
    SegmentationLoader,
    augment_segmentation_batch,
    count_crops_per_epoch,
)
from datatools.models.data.selection import Selection
from datatools.models.losses.segmentation import compute_segmentation_loss
from datatools.models.nets.backbones import find_backbone
from datatools.models.nets.model_file import ModelCard, read_card
from datatools.models.nets.unet import UNet, load_unet
from datatools.models.optim.factory import ParameterGroup
from datatools.models.prediction.batching import DynamicBatcher
from datatools.models.training.segmentation_validation import MAX_PIXELS, SegmentationValidator
from datatools.models.training.task import LossFunction, OptimizationPlan, ValidationResult
from datatools.models.training.weight_loading import report_transfer

_SUPPORTED_SETTINGS = """
    epochs minutes imgsz batch seed patience val plots amp cache workers compile cuda_graph
    deterministic optimizer lr0 lrf backbone_lr cos_lr momentum weight_decay warmup_epochs
    fliplr flipud turns degrees scale hsv_h hsv_s hsv_v
"""
_MAX_WARMUP_FRACTION = 0.1
_EMA_SPAN_DIVISOR = 20  # The EMA spans about the last twentieth of the updates so far.


class SegmentationTask:
    network: Any
    loss_names: Sequence[str] = ("loss",)

    def __init__(self, card: ModelCard, recipe: Recipe, selection: Selection, resume: bool) -> None:
        self.recipe, self._class_names = recipe, card.classes
        self._train_samples, self._val_samples = selection.train, selection.val
        self.findings = [*check_mask_labels(selection), *_check_settings(recipe)]
        batch_count = math.ceil(count_crops_per_epoch(selection.train, recipe.imgsz) / recipe.batch)
        self.description = (
            f"{pluralize(batch_count * recipe.batch, 'crop')} of {recipe.imgsz} px from"
            f" {pluralize(len(selection.train), 'image')}"
        )
        val_pixels = sum(photo.width * photo.height for photo in selection.val)
        self.validation_cost = min(val_pixels, MAX_PIXELS) / recipe.imgsz**2 / 3
        if val_pixels > MAX_PIXELS:
            message = "The val photos are large, so epochs are scored on parts of them."
            self.findings.append(Finding("val-sampled", "note", (), f"{message} `eval` scores all."))
        torch.manual_seed(recipe.seed)
        self.network = UNet(card.architecture, card.classes, card.name)
        if card.backbone and not resume:
            self.network.load_backbone(find_backbone(card.backbone))
        if card.weights and not resume:
            self.findings.append(_load_initial_weights(Path(card.weights), self.network))
        _check_variable_size(self.network, card.architecture["pretrained"])

    def prepare_data(self, scratch_directory: Path) -> None:
        """Crops come straight from the photos."""

    def create_loader(self, shard: Shard) -> SegmentationLoader:
        return SegmentationLoader(self._train_samples, len(self._class_names), self.recipe, shard)

    def augment_batch(self, *batch: Tensor) -> tuple[Tensor, Tensor]:
        canvases, homographies, colors, pixel_centers = batch
        class_count = len(self._class_names)
        return augment_segmentation_batch(canvases, homographies, colors, pixel_centers, class_count)

    def create_loss(self, device: torch.device) -> LossFunction:
        def compute_loss(logits: Tensor, masks: Tensor, _: Tensor) -> Tensor:
            return compute_segmentation_loss(logits.float(), masks == FOREGROUND, masks != IGNORE)[None]

        return compute_loss

    def plan_optimization(self, network: UNet, batch_size: int) -> OptimizationPlan:
        recipe, encoder = self.recipe, set(network.encoder.parameters())
        # Checkpoints index the optimizer's state by this order of groups and parameters.
        groups = [
            ParameterGroup(
                [p for p in network.parameters() if (p in encoder, p.ndim > 1) == (is_encoder, decays)],
                "AdamW",
                lr=recipe.lr0 * (recipe.backbone_lr if is_encoder else 1),
                momentum=recipe.momentum,
                weight_decay=recipe.weight_decay * decays,
                beta2=0.99,
            )
            for is_encoder in (False, True)
            for decays in (True, False)
        ]
        return OptimizationPlan(
            groups,
            warmup_fraction=min(recipe.warmup_epochs / recipe.epochs, _MAX_WARMUP_FRACTION),
            max_gradient_norm=1.0,
            get_ema_weight=lambda updates: _EMA_SPAN_DIVISOR / (_EMA_SPAN_DIVISOR + updates),
        )

    def create_validator(self, network: UNet, shard: Shard) -> Callable[[], ValidationResult]:
        forward = DynamicBatcher(lambda images: network(images).sigmoid(), shard.device)
        validator = SegmentationValidator(self._val_samples, self._class_names)
        return partial(validator.validate, forward)


def _check_settings(recipe: Recipe) -> Iterator[Finding]:
    if recipe.optimizer != "AdamW":
        raise UsageError(
            f"optimizer={recipe.optimizer}: a U-Net expects AdamW. Leave out --recipe, or add --set optimizer=AdamW."
        )
    defaults = msgspec.structs.asdict(Recipe(max_det=recipe.max_det))
    changed = (key for key, default in defaults.items() if getattr(recipe, key) != default)
    if unused := [key for key in changed if key not in _SUPPORTED_SETTINGS.split()]:
        message = f"These settings are for detectors, and do nothing here: {', '.join(unused)}."
        yield Finding("settings-unused", "warning", (), message)


def _check_variable_size(network: UNet, encoder: str) -> None:
    try:
        with torch.no_grad():
            network.eval()(torch.zeros(1, 3, 64, 96))
    except (AssertionError, RuntimeError) as error:
        raise UsageError(
            f"{encoder} takes images of one size only, and a U-Net must take any. Choose a"
            " convolutional --backbone, such as resnet18."
        ) from error
    network.train()


def _load_initial_weights(weights: Path, network: UNet) -> Finding:
    if weights.suffix.lower() == ".pt" or read_card(weights).task != "segment":
        raise UsageError(
            f"--weights {weights} is no U-Net. Give an earlier run of `datatools train unet`, or leave out --weights."
        )
    return report_transfer(weights, network.transfer_from(load_unet(weights)), network)
