"""Makes the running statistics of batch norms follow the first batches closely.

At their usual momentum they need 200 batches to forget their initial values, and until then the
network detects nothing in validation. A CUDA graph stores the momentum as a constant, so each
update is amplified afterwards instead.
"""

from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.03  # Ultralytics' value


class BatchNormWarmup:
    def __init__(self, network: nn.Module) -> None:
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = _MOMENTUM
        self._statistics: list[Any] = [s for n in norms for s in (n.running_mean, n.running_var)]
        self._extra_gain = next(network.parameters()).new_zeros(())

    def set_step(self, step_index: int) -> None:
        self._extra_gain.fill_(max(4 / (4 + step_index) / _MOMENTUM - 1, 0))

    def copy_statistics(self) -> list[Tensor]:
        return list(torch._foreach_mul(self._statistics, 1)) if self._statistics else []

    def amplify_update(self, previous: list[Tensor]) -> None:
        """`previous` is the result of `copy_statistics` before the forward pass."""
        if previous:
            torch._foreach_sub_(previous, self._statistics)
            torch._foreach_mul_(previous, self._extra_gain)
            torch._foreach_sub_(self._statistics, previous)
