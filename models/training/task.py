"""What the trainer needs from a kind of network."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from datatools.core.findings import Finding
from datatools.models.config.recipes import Recipe
from datatools.models.data.loader import Loader, Shard
from datatools.models.optim.factory import ParameterGroup

# From the network's output, the targets and the scalar schedule fraction to the loss terms.
LossFunction = Callable[[Any, Any, Tensor], Tensor]


@dataclass(frozen=True)
class OptimizationPlan:
    groups: Sequence[ParameterGroup]
    warmup_fraction: float  # of the schedule
    max_gradient_norm: float
    get_ema_weight: Callable[[int], float]  # 1 - decay, by the number of earlier updates
    batches_per_update: int = 1
    loss_multiplier: float = 1.0


@dataclass(frozen=True)
class ValidationResult:
    fitness: float  # selects the best epoch
    scores: dict[str, Any]  # for metrics.json
    columns: dict[str, float]  # for results.csv
    summary: dict[str, float]  # for the epoch's line on stderr


class Task(Protocol):
    """Its constructor builds the network, and refuses what cannot work. It must be picklable."""

    recipe: Recipe
    network: nn.Module  # with the initial weights, on the CPU
    loss_names: Sequence[str]
    findings: list[Finding]  # about the labels and the initial weights
    description: str  # of an epoch, such as "214 images at 640 px"
    validation_cost: float  # estimated, in training images

    def prepare_data(self, scratch_directory: Path) -> None:
        """Runs once, before any process creates its loader."""

    def create_loader(self, shard: Shard) -> Loader[Any]: ...

    def augment_batch(self, *batch: Tensor) -> tuple[Tensor, Any]:
        """Return the network's input and the loss's targets, with static shapes."""

    def create_loss(self, device: torch.device) -> LossFunction: ...

    def plan_optimization(self, network: Any, batch_size: int) -> OptimizationPlan:
        """`network` is the trainer's copy, and `batch_size` is summed over all processes."""

    def create_validator(self, network: Any, shard: Shard) -> Callable[[], ValidationResult]: ...
