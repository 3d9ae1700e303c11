"""The detection task."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datatools.core.dataset import Sample
from datatools.core.errors import UsageError
from datatools.core.text import pluralize
from datatools.models.config.recipes import Recipe
from datatools.models.data.detection_loader import DetectionLoader, augment_detection_batch
from datatools.models.data.label_statistics import check_box_labels, count_boxes_per_image
from datatools.models.data.loader import Shard
from datatools.models.data.selection import Selection
from datatools.models.data.tiling import write_tiles
from datatools.models.losses.assigner import Labels
from datatools.models.losses.detection import DetectionLoss
from datatools.models.nets.backbones import find_backbone
from datatools.models.nets.detection import Network
from datatools.models.nets.model_file import ModelCard
from datatools.models.training.detection_optimization import plan_detection_optimization
from datatools.models.training.detection_validation import DetectionValidator, get_tile_windows
from datatools.models.training.task import OptimizationPlan, ValidationResult
from datatools.models.training.weight_loading import load_initial_weights


class DetectionTask:
    network: Any

    def __init__(self, card: ModelCard, recipe: Recipe, selection: Selection, resume: bool) -> None:
        self.recipe, self._card = recipe, card
        self._train_samples: Sequence[Sample] = selection.train
        self._val_samples = selection.val
        noun = "tile" if card.tile else "image"
        self.description = f"{pluralize(len(selection.train), noun)} at {card.imgsz} px"
        self.findings = list(check_box_labels(selection, card.statistics, card.imgsz))
        self.network = _build_network(card, recipe)
        if self.network.pretrained and card.backbone and not resume:
            self.network.pretrained.load_backbone(find_backbone(card.backbone))
        if card.weights and not resume:
            self.findings.append(load_initial_weights(Path(card.weights), self.network))
        _freeze_layers(self.network, recipe)
        distance_name = "dfl_loss" if self.network.model[-1].reg_max > 1 else "l1_loss"
        self.loss_names: Sequence[str] = ("box_loss", "cls_loss", distance_name)
        self.validation_cost = sum(len(get_tile_windows(s, card.tile)) for s in selection.val) / 2

    def prepare_data(self, scratch_directory: Path) -> None:
        if self.recipe.tile:
            self._train_samples = write_tiles(self._train_samples, scratch_directory / "tiles")

    def create_loader(self, shard: Shard) -> DetectionLoader:
        stride = max(int(self.network.stride.max()), 32)
        return DetectionLoader(self._train_samples, self.recipe, shard, stride)

    def augment_batch(self, *batch: Tensor) -> tuple[Tensor, Labels]:
        return augment_detection_batch(*batch)

    def create_loss(self, device: torch.device) -> DetectionLoss:
        recipe, box_counts = self.recipe, np.array(self._card.statistics.boxes, np.float32)
        weights = box_counts.clip(1) ** -recipe.cls_pw
        weights[box_counts == 0] = weights[box_counts > 0].mean()
        return DetectionLoss(
            strides=self.network.stride_values,
            gains=(recipe.box, recipe.cls, recipe.dfl),
            class_weights=torch.from_numpy(weights / weights.mean()).to(device),
            inner_iou_ratio=self._card.architecture.get("inner_iou"),
        )

    def plan_optimization(self, network: Network, batch_size: int) -> OptimizationPlan:
        image_count = len(self._train_samples)
        return plan_detection_optimization(network, self.recipe, batch_size, image_count)

    def create_validator(self, network: Network, shard: Shard) -> Callable[[], ValidationResult]:
        loss = self.create_loss(shard.device)
        return DetectionValidator(
            network, self._val_samples, self._card, self.recipe, shard, loss, self.loss_names
        ).validate


def _build_network(card: ModelCard, recipe: Recipe) -> Network:
    torch.manual_seed(recipe.seed)
    network = Network(card.architecture, card.classes, card.name)
    if card.imgsz % (stride := int(network.stride.max())):
        raise UsageError(f"{card.name} needs an --imgsz that is a multiple of {stride}.")
    if recipe.head_bias:
        network.init_class_bias(count_boxes_per_image(card.statistics), card.imgsz)
    if recipe.box_bias:
        network.init_box_bias()
    return network


def _freeze_layers(network: Network, recipe: Recipe) -> None:
    if recipe.freeze >= len(network.model):
        raise UsageError(
            f"freeze={recipe.freeze} leaves nothing to train. Expected less than"
            f" {len(network.model)}, the number of layers."
        )
    if network.pretrained and recipe.backbone_frozen:
        network.pretrained.freeze_layers(recipe.backbone_frozen)
    layers: nn.Module = network.model[: recipe.freeze]
    layers.requires_grad_(False).eval()
