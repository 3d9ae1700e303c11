"""SGD with Nesterov momentum.

torch's SGD takes its momentum as a Python number, which a CUDA graph would fix at its warm-up
value. The functions here overwrite the gradients.
"""

import torch
from torch import Tensor


class InPlaceOptimizer(torch.optim.Optimizer):
    """An optimizer of one parameter group, whose `lr` and `momentum` are scalar tensors."""

    def __init__(self, parameters: list[Tensor], lr: Tensor, momentum: Tensor, weight_decay: float) -> None:
        super().__init__(parameters, {})
        self.parameters, self.lr, self.momentum = parameters, lr, momentum
        self.weight_decay = weight_decay

    def get_gradients(self) -> list[Tensor]:
        return [parameter.grad for parameter in self.parameters if parameter.grad is not None]

    def get_buffers(self, name: str) -> list[Tensor]:
        """Return each parameter's state tensor `name`, which starts at zero."""
        for parameter in self.parameters:
            if name not in self.state[parameter]:
                self.state[parameter][name] = torch.zeros_like(parameter)
        return [self.state[parameter][name] for parameter in self.parameters]

    def apply_sgd_update(self, buffer_name: str) -> None:
        gradients, buffers = self.get_gradients(), self.get_buffers(buffer_name)
        if self.weight_decay:
            torch._foreach_add_(gradients, self.parameters, alpha=self.weight_decay)
        torch._foreach_mul_(buffers, self.momentum)
        torch._foreach_add_(buffers, gradients)
        torch._foreach_add_(gradients, torch._foreach_mul(buffers, self.momentum))
        torch._foreach_mul_(gradients, self.lr)
        torch._foreach_sub_(self.parameters, gradients)


class NesterovSGD(InPlaceOptimizer):
    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        self.apply_sgd_update("momentum_buffer")
