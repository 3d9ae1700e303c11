"""Builds one optimizer for each parameter group, and drives them together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from datatools.models.optim.muon import Muon, MuSGD
from datatools.models.optim.sgd import NesterovSGD


@dataclass(frozen=True)
class ParameterGroup:
    parameters: Sequence[Tensor]  # frozen ones too, since checkpoints index the state by position
    algorithm: str  # SGD, Muon, MuSGD, Adam, AdamW, NAdam or RAdam
    lr: float
    momentum: float  # Adam's beta1
    weight_decay: float = 0.0
    beta2: float = 0.999
    warmup_lr: float = 0.0  # at the first step
    warmup_momentum: float | None = None


class GroupedOptimizer:
    """The parameters must keep their `grad` tensors, which `step` may overwrite."""

    def __init__(self, groups: Sequence[ParameterGroup]) -> None:
        self.groups = groups
        self.learning_rates = [0.0] * len(groups)
        self._parameters = [parameter for group in groups for parameter in group.parameters]
        # A learning rate and a momentum for each group. The optimizers hold views of it.
        self._hyperparameters = self._parameters[0].new_zeros(len(groups), 2)
        self._optimizers = [
            _create_optimizer(group, trainable, lr, momentum)
            for group, (lr, momentum) in zip(groups, self._hyperparameters, strict=True)
            if (trainable := [p for p in group.parameters if p.requires_grad])
        ]

    def set_schedule(self, lr_factor: float, warmup_fraction: float) -> None:
        def warm_up(start: float | None, end: float) -> float:
            return end if start is None else end + (1 - warmup_fraction) * (start - end)

        self.learning_rates = [warm_up(g.warmup_lr, g.lr * lr_factor) for g in self.groups]
        momenta = [warm_up(group.warmup_momentum, group.momentum) for group in self.groups]
        values = torch.tensor(list(zip(self.learning_rates, momenta, strict=True)))
        is_cuda = self._hyperparameters.is_cuda
        self._hyperparameters.copy_(values.pin_memory() if is_cuda else values, is_cuda)

    def step(self) -> None:
        for optimizer in self._optimizers:
            optimizer.step()

    def state_dict(self) -> dict[str, dict[int, dict[str, Tensor]]]:
        """In the layout of a single torch optimizer over all groups."""
        states = {p: state for each in self._optimizers for p, state in each.state.items()}
        return {"state": {i: states[p] for i, p in enumerate(self._parameters) if p in states}}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        owners = {p: each for each in self._optimizers for p in each.param_groups[0]["params"]}
        for index, state in saved["state"].items():
            parameter = self._parameters[index]
            # Fused kernels need the state in the parameter's memory format.
            owners[parameter].state[parameter] = {
                name: torch.empty_like(parameter).copy_(x) if x.ndim else x.to(parameter) for name, x in state.items()
            }


def _create_optimizer(
    group: ParameterGroup, parameters: list[Tensor], lr: Tensor, momentum: Tensor
) -> torch.optim.Optimizer:
    if own_class := {"SGD": NesterovSGD, "Muon": Muon, "MuSGD": MuSGD}.get(group.algorithm):
        return own_class(parameters, lr, momentum, group.weight_decay)
    options = {"fused": True} if group.algorithm in ("Adam", "AdamW") else {}
    optimizer = getattr(torch.optim, group.algorithm)(
        parameters,
        betas=(group.momentum, group.beta2),
        weight_decay=group.weight_decay,
        capturable=lr.is_cuda,
        **options,
    )
    optimizer.param_groups[0]["lr"] = lr  # The constructor would read its value on the host.
    optimizer._warned_capturable_if_run_uncaptured = True  # The first steps are always eager.
    return optimizer
