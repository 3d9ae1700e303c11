"""One training step, as two functions with static shapes and no host synchronization.

`compute_gradients` runs for each batch and `update_weights` after a group of batches. On CUDA each
is replayed as a graph, and the all-reduce between processes runs between the two.
"""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, distributed

from datatools.core.findings import Finding
from datatools.models.data.loader import Batch, Shard
from datatools.models.environment.cuda_graphs import GraphRunner
from datatools.models.environment.devices import select_precision
from datatools.models.nets.depthwise import run_depthwise_in_fp32
from datatools.models.optim.ema import ModelEMA
from datatools.models.optim.factory import GroupedOptimizer
from datatools.models.optim.loss_scaler import LossScaler
from datatools.models.training.batchnorm_warmup import BatchNormWarmup
from datatools.models.training.progress import log_message
from datatools.models.training.scheduler import compute_lr_factor
from datatools.models.training.task import Task

_ALIGNMENT = 16  # elements; vectorized kernels need aligned gradients


class TrainStep:
    def __init__(self, task: Task, shard: Shard) -> None:
        self._task, self._shard, self.findings = task, shard, list[Finding]()
        recipe, device = task.recipe, shard.device
        self.network = copy.deepcopy(task.network)
        self.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.ema = ModelEMA(self.network)
        self.dtype = select_precision(recipe.amp, device)
        if device.type == "cpu" and self.dtype != torch.float32 and not recipe.compile:
            run_depthwise_in_fp32(self.network)
        self._forward: Any = self.network
        if recipe.compile:  # The step is captured as a whole, so Inductor must capture nothing.
            mode = recipe.compile if recipe.compile == "max-autotune-no-cudagraphs" else None
            self._forward = torch.compile(self.network, mode=mode, dynamic=False)

        self._parameters = [p for p in self.network.parameters() if p.requires_grad]
        self.flat_gradients, self._gradients = _allocate_gradients(self._parameters)
        self.plan = task.plan_optimization(self.network, shard.batch_size * shard.world_size)
        self.optimizer = GroupedOptimizer(self.plan.groups)
        self.scaler = LossScaler(device) if self.dtype == torch.float16 else None
        self._loss_function = task.create_loss(device)
        self._batchnorm_warmup = BatchNormWarmup(self.network)
        self._schedule_fraction = torch.zeros((), device=device)
        self._ema_weight = torch.zeros((), device=device)
        self.update_count = self._pending_batches = 0
        self._runner = GraphRunner(device, self._report_fallback, self._get_state, recipe.cuda_graph)

    def train_batch(self, batch: Batch, step_index: int, schedule_fraction: float) -> Tensor:
        """Return the loss terms on the device. The next call may overwrite them."""
        plan = self.plan
        warmup = min(schedule_fraction / plan.warmup_fraction, 1) if plan.warmup_fraction else 1
        self._schedule_fraction.fill_(schedule_fraction)
        self._batchnorm_warmup.set_step(step_index)
        # A copy, because the other graph may reuse the memory of this one's output.
        loss_terms = self._runner.run(self.compute_gradients, *batch).clone()
        self._pending_batches += 1
        if self._pending_batches >= round(1 + warmup * (plan.batches_per_update - 1)):
            if self._shard.world_size > 1:
                distributed.all_reduce(self.flat_gradients.div_(self._shard.world_size))
            lr_factor = compute_lr_factor(self._task.recipe, schedule_fraction)
            self.optimizer.set_schedule(lr_factor, warmup)
            self._ema_weight.fill_(plan.get_ema_weight(self.update_count))
            self._runner.run(self.update_weights)
            self.update_count, self._pending_batches = self.update_count + 1, 0
        return loss_terms

    def compute_gradients(self, *batch: Tensor) -> Tensor:
        """Add the batch's gradients to `flat_gradients`, and return its loss terms."""
        images, targets = self._task.augment_batch(*batch)
        statistics = self._batchnorm_warmup.copy_statistics()
        is_mixed = self.dtype != torch.float32
        with torch.autocast(images.device.type, self.dtype, is_mixed, cache_enabled=False):
            output = self._forward(images)
        loss_terms = self._loss_function(output, targets, self._schedule_fraction)
        loss = loss_terms.sum() * self.plan.loss_multiplier
        scaled_loss = loss * self.scaler.scale if self.scaler else loss
        gradients = torch.autograd.grad(scaled_loss, self._parameters, materialize_grads=True)
        torch._foreach_add_(self._gradients, gradients)
        self._batchnorm_warmup.amplify_update(statistics)
        return loss_terms.detach()

    @torch.no_grad()
    def update_weights(self) -> Tensor:
        """Apply and clear the gradients. Return their norm before clipping."""
        if self.scaler:
            self.scaler.unscale_gradients(self.flat_gradients)
        norm = self.flat_gradients.square().sum().sqrt()
        self.flat_gradients.mul_((self.plan.max_gradient_norm / (norm + 1e-6)).clamp(max=1))
        self.optimizer.step()
        self.flat_gradients.zero_()
        self.ema.update(self._ema_weight)
        return norm

    def state_dict(self) -> dict[str, Any]:
        """Return this step's entries of a checkpoint."""
        return {
            "weights": self.network.state_dict(),
            "average": self.ema.network.state_dict(),
            "average_updates": self.update_count,
            "optimizer": self.optimizer.state_dict(),
            "scaler": self.scaler.state_dict() if self.scaler else {},
            "pending_batches": self._pending_batches,
            "pending_gradients": self.flat_gradients if self._pending_batches else None,
        }

    def load_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        self.network.load_state_dict(checkpoint["weights"])
        self.ema.network.load_state_dict(checkpoint["average"])
        self.update_count = checkpoint["average_updates"]
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        if self.scaler and checkpoint["scaler"]:
            self.scaler.load_state_dict(checkpoint["scaler"])
        # `amp` may change on resuming, and gradients are stored with their loss scale.
        if checkpoint.get("pending_batches") and bool(self.scaler) == bool(checkpoint["scaler"]):
            self._pending_batches = checkpoint["pending_batches"]
            self.flat_gradients.copy_(checkpoint["pending_gradients"])

    def _get_state(self) -> list[Tensor]:
        optimizer_states = self.optimizer.state_dict()["state"].values()
        return [
            self.flat_gradients,
            *self.network.state_dict().values(),
            *self.ema.tensors,
            *(tensor for state in optimizer_states for tensor in state.values()),
            *((self.scaler.scale, self.scaler.finite_steps) if self.scaler else ()),
        ]

    def _report_fallback(self, reason: str) -> None:
        message = f"Training continues without CUDA graphs, which is slower: {reason}."
        self.findings.append(Finding("no-cuda-graph", "note", (), message))
        log_message(f"note: {message}")


def _allocate_gradients(parameters: list[Any]) -> tuple[Tensor, list[Tensor]]:
    """Set each `grad` to a view of one buffer, so that clipping and all-reduce are single calls."""
    sizes = [-(-parameter.numel() // _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
    flat = parameters[0].new_zeros(sum(sizes))
    for parameter, chunk in zip(parameters, flat.split(sizes), strict=True):
        parameter.grad = chunk.as_strided(parameter.shape, parameter.stride())
    return flat, [parameter.grad for parameter in parameters]
