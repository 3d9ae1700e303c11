"""An exponential moving average of a network's weights, which is what is validated and saved."""

import copy

import torch
from torch import Tensor, nn


class ModelEMA:
    def __init__(self, network: nn.Module) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._sources, self.tensors = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (network, self.network)
        )

    def update(self, weight: Tensor) -> None:
        """Move the average towards the network by the scalar `weight`, which is 1 - decay."""
        differences = torch._foreach_sub(self._sources, self.tensors)
        torch._foreach_mul_(differences, weight)
        torch._foreach_add_(self.tensors, differences)
