"""A detector's parameter groups, gradient accumulation and EMA, by Ultralytics' rules."""

import math
from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor, nn

from datatools.models.config.recipes import Recipe
from datatools.models.nets.detection import Network
from datatools.models.optim.factory import ParameterGroup
from datatools.models.training.task import OptimizationPlan

MUON_LR_MULTIPLIER = 4
_MUSGD_CLASSIFIER_LR_MULTIPLIER = 3
_MAX_AUTO_ADAMW_UPDATES = 10_000  # `optimizer=auto` selects MuSGD for longer runs
_MAX_GRADIENT_NORM = 10.0
_NORM_TYPES = tuple(layer for name, layer in vars(nn).items() if "Norm" in name)


def plan_detection_optimization(
    network: Network, recipe: Recipe, batch_size: int, image_count: int
) -> OptimizationPlan:
    batches_per_update = max(round(recipe.nbs / batch_size), 1)
    weight_decay = recipe.weight_decay * batch_size * batches_per_update / recipe.nbs
    name, lr, momentum, bias_lr = (recipe.optimizer, recipe.lr0, recipe.momentum, recipe.warmup_bias_lr)
    if name == "auto":
        update_count = math.ceil(image_count / max(recipe.batch, recipe.nbs)) * recipe.epochs
        name, lr, bias_lr = "MuSGD", 0.01, 0
        if update_count <= _MAX_AUTO_ADAMW_UPDATES:
            name, lr, momentum = "AdamW", round(0.01 / (4 + network.nc), 6), 0.9
    algorithm = {"Muon": "AdamW", "MuSGD": "SGD"}.get(name, name)
    warmup_momentum = recipe.warmup_momentum if algorithm == "SGD" else None
    base = ParameterGroup([], algorithm, lr, momentum, warmup_momentum=warmup_momentum)

    # Checkpoints index the optimizer's state by this order of groups and parameters.
    weights, norms, biases, matrices = _classify_parameters(network, name == "MuSGD")
    groups = [
        replace(base, parameters=weights, weight_decay=weight_decay),
        replace(base, parameters=norms),
        replace(base, parameters=biases, warmup_lr=bias_lr),
    ]
    if name == "MuSGD":
        groups.append(replace(groups[0], parameters=matrices, algorithm=name))
        classifiers = (m for n, m in network.model[-1].named_children() if n.endswith("cv3"))
        selected = (parameter for branch in classifiers for parameter in branch.parameters())
        rest, moved = _split_groups(groups, selected, _MUSGD_CLASSIFIER_LR_MULTIPLIER)
        groups = [group for pair in zip(moved, rest, strict=True) for group in pair]
    if network.pretrained:
        rest, moved = _split_groups(groups, network.pretrained.parameters(), recipe.backbone_lr)
        groups = rest + moved
    if name == "Muon":  # A pretrained backbone and depthwise filters stay with AdamW.
        dense = (
            layer.weight
            for layer in network.model[bool(network.pretrained) :].modules()
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and getattr(layer, "groups", 1) == 1
        )
        rest, moved = _split_groups(groups, dense, MUON_LR_MULTIPLIER)
        groups = rest + [replace(group, algorithm=name) for group in moved if group.parameters]

    return OptimizationPlan(
        groups,
        warmup_fraction=min(recipe.warmup_epochs, recipe.epochs - 1) / recipe.epochs,
        max_gradient_norm=_MAX_GRADIENT_NORM,
        get_ema_weight=lambda update_count: 1 - 0.9999 * (1 - math.exp(-(update_count + 1) / 2000)),
        batches_per_update=min(batches_per_update, math.ceil(image_count / batch_size) * recipe.epochs),
        loss_multiplier=min(batch_size, image_count),
    )


def _classify_parameters(network: nn.Module, separate_matrices: bool) -> list[list[Tensor]]:
    """Return the weights, the norms' scales, the biases, and the matrices if they are separated."""
    classes: list[list[Tensor]] = [[], [], [], []]
    for module in network.modules():
        for name, parameter in module.named_parameters(recurse=False):
            if separate_matrices and parameter.ndim in (2, 4):
                classes[3].append(parameter)
            else:
                classes[2 if "bias" in name else isinstance(module, _NORM_TYPES)].append(parameter)
    return classes


def _split_groups(
    groups: list[ParameterGroup], selected: Iterable[Tensor], lr_multiplier: float
) -> tuple[list[ParameterGroup], list[ParameterGroup]]:
    """Return the groups without the `selected` parameters, and those in groups of their own."""
    members = set(selected)
    rest = [replace(g, parameters=[p for p in g.parameters if p not in members]) for g in groups]
    moved = [replace(g, parameters=[p for p in g.parameters if p in members], lr=g.lr * lr_multiplier) for g in groups]
    return rest, moved
