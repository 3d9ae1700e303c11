"""The training loop of one process, for every task. Its results go into the checkpoint."""

import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, distributed

from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.models.data.loader import Shard
from datatools.models.training.checkpoint import (
    BestEpoch,
    Checkpoint,
    append_result_row,
    read_checkpoint,
    write_checkpoint,
)
from datatools.models.training.progress import ProgressReporter
from datatools.models.training.scheduler import Scheduler
from datatools.models.training.step import TrainStep
from datatools.models.training.task import Task, ValidationResult

_MAX_QUEUED_STEPS = 2  # on a GPU; more would pin memory and put the clock ahead of the device
_NOT_VALIDATED = ValidationResult(-math.inf, {}, {}, {})


@dataclass(frozen=True)
class TrainingJob:
    task: Task
    run_directory: Path
    batch_size: int  # summed over all processes
    start_time: float  # from which --minutes counts


def train_shard(job: TrainingJob, shard: Shard) -> list[Finding]:
    """Continue from the run's checkpoint, if there is one, until a finished one is written."""
    with _configure_kernels(shard.device, job.task.recipe.deterministic):
        trainer = Trainer(job, shard)
        with closing(trainer.loader):
            trainer.run_epochs()
    return trainer.step.findings


class Trainer:
    """The process of rank 0 also reads the clock, validates and writes the checkpoint."""

    def __init__(self, job: TrainingJob, shard: Shard) -> None:
        self.job, self.shard, self.recipe = job, shard, job.task.recipe
        self.step = TrainStep(job.task, shard)
        self.epoch, self._results_csv, seconds = 0, b"", 0.0
        self._best: BestEpoch | None = None
        if checkpoint := read_checkpoint(job.run_directory):
            self.step.load_state_dict(checkpoint)
            self.epoch, self._results_csv = checkpoint["epochs"], checkpoint["results"]
            self._best, seconds = checkpoint["best"], checkpoint["seconds"]
        self._scheduler = Scheduler(self.recipe, job.start_time, seconds, job.task.validation_cost / shard.batch_size)
        self.loader = job.task.create_loader(shard)
        self.loader.preload_images()
        if shard.rank == 0:
            self._validate = job.task.create_validator(self.step.ema.network, shard)
        is_cpu, batch_count = shard.device.type == "cpu", self.loader.batch_count
        self._progress = ProgressReporter(self._scheduler, self.epoch, batch_count, is_cpu, self.recipe.imgsz)
        self._queued_steps: deque[Any] = deque()
        self._fraction = self._get_fraction(self.epoch)

    def run_epochs(self) -> None:
        is_finished = False
        while not is_finished:
            losses = self.train_epoch()
            self.epoch += 1
            is_finished = self._fraction >= 1
            if self.shard.rank == 0 and (is_finished or self._scheduler.is_validation_due()):
                is_finished = self.save_epoch(losses, is_finished)
            is_finished = bool(self._broadcast_value(is_finished))

    def train_epoch(self) -> Tensor:
        """Return the mean loss terms, on the device. The epoch ends early when time is up."""
        losses, batch_count = [], self.loader.batch_count
        for index, batch in enumerate(self.loader.iterate_epoch(self.epoch, lambda: self._fraction)):
            step_index, start_time = self.epoch * batch_count + index, time.time()
            losses.append(self.step.train_batch(batch, step_index, self._fraction))
            self._limit_queued_steps()
            self._scheduler.record_step(time.time() - start_time)
            if self.shard.rank == 0:
                self._progress.report_batch()
            self._fraction = self._get_fraction((step_index + 1) / batch_count)
            if self._fraction >= 1:
                break
        return torch.stack(losses).mean(0)

    def save_epoch(self, losses: Tensor, is_last: bool) -> bool:
        """Validate and write the checkpoint. Return whether the run is finished."""
        start_time, recipe = time.time(), self.recipe
        if not torch.stack(torch._foreach_norm(self.step.ema.tensors)).isfinite().all():
            raise DatatoolsError(
                f"Training diverged in epoch {self.epoch}: the weights are no longer finite. Train"
                f" again with a lower learning rate, such as --set lr0={recipe.lr0 / 10:g}, or with"
                " --set amp=false."
            )
        result = self._validate() if recipe.val or is_last else _NOT_VALIDATED
        if self._best is None or result.fitness >= self._best["fitness"]:
            state = self.step.ema.network.state_dict()
            weights = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}
            self._best = BestEpoch(epoch=self.epoch, fitness=result.fitness, weights=weights, scores=result.scores)
        is_finished = is_last or 0 < recipe.patience <= self.epoch - self._best["epoch"]

        terms, seconds = losses.tolist(), self._scheduler.elapsed_seconds
        row = {"epoch": self.epoch, "time": seconds}
        row |= {f"train/{n}": x for n, x in zip(self.job.task.loss_names, terms, strict=True)}
        row |= result.columns
        row |= {f"lr/pg{index}": x for index, x in enumerate(self.step.optimizer.learning_rates)}
        self._results_csv = append_result_row(self._results_csv, row)
        checkpoint = self.step.state_dict() | {
            "epochs": self.epoch,
            "finished": is_finished,
            "seconds": seconds,
            "batch": self.job.batch_size,
            "results": self._results_csv,
            "best": self._best,
        }
        write_checkpoint(self.job.run_directory, cast(Checkpoint, checkpoint))
        self._scheduler.record_validation(start_time)
        self._progress.report_epoch(self.epoch, sum(terms), result.summary)
        return is_finished

    def _get_fraction(self, epochs_done: float) -> float:
        fraction = self._scheduler.get_fraction(epochs_done)
        return self._broadcast_value(fraction) if self.recipe.minutes else fraction

    def _broadcast_value(self, value: float) -> float:
        """Return rank 0's value. It travels between CPUs, so no GPU is waited for."""
        if self.shard.world_size == 1:
            return value
        tensor = torch.tensor([value], dtype=torch.float64)
        distributed.broadcast(tensor, 0)
        return float(tensor)

    def _limit_queued_steps(self) -> None:
        if self.shard.device.type == "cuda":
            self._queued_steps.append(torch.cuda.current_stream().record_event())
            if len(self._queued_steps) > _MAX_QUEUED_STEPS:
                self._queued_steps.popleft().synchronize()


@contextmanager
def _configure_kernels(device: torch.device, deterministic: bool) -> Iterator[None]:
    """Select CUDA's fastest kernels or its deterministic ones. The CPU's are deterministic."""
    if device.type != "cuda":
        yield
        return
    cudnn, was_deterministic = torch.backends.cudnn, torch.are_deterministic_algorithms_enabled()
    was_warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    previous_flags = cudnn.benchmark, cudnn.deterministic
    cudnn.benchmark, cudnn.deterministic = not deterministic, deterministic
    torch.use_deterministic_algorithms(deterministic, warn_only=True)
    try:
        with torch.cuda.device(device):
            yield
    finally:
        cudnn.benchmark, cudnn.deterministic = previous_flags
        torch.use_deterministic_algorithms(was_deterministic, warn_only=was_warn_only)
