"""Muon (Jordan et al., 2024): momentum, orthogonalized, so that a step moves all directions of a
weight matrix equally. From scratch it needs far fewer steps than AdamW.

torch's Muon takes no convolutions, and Ultralytics' MuSGD takes no tensor as its learning rate.
Both always compute in bfloat16, which most CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from datatools.models.optim.sgd import InPlaceOptimizer

_ITERATION_COUNT = 5
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # of the quintic that lifts small singular values fastest
_MUSGD_MUON_GAIN = 0.2


class Muon(InPlaceOptimizer):
    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        torch._foreach_mul_(self.parameters, 1 - self.lr * self.weight_decay)
        scales = [max(1, len(weight) / weight[0].numel()) ** 0.5 for weight in self.parameters]
        self.apply_muon_update("velocity", scales)

    def apply_muon_update(self, buffer_name: str, scales: Sequence[float]) -> None:
        gradients, buffers = self.get_gradients(), self.get_buffers(buffer_name)
        # buffer = lerp(gradient, buffer, momentum), and then Nesterov's direction in the same way
        directions = list(torch._foreach_sub(buffers, gradients))
        torch._foreach_mul_(directions, self.momentum)
        torch._foreach_copy_(buffers, torch._foreach_add(directions, gradients))
        torch._foreach_mul_(directions, self.momentum)
        torch._foreach_add_(directions, gradients)
        _orthogonalize_in_place(directions)
        torch._foreach_mul_(directions, list(scales))
        torch._foreach_mul_(directions, self.lr)
        torch._foreach_sub_(self.parameters, directions)


class MuSGD(Muon):
    """Ultralytics' sum of a Muon step and an SGD step."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        ratios = (weight.shape[-2] / weight.shape[-1] for weight in self.parameters)
        scales = [_MUSGD_MUON_GAIN * max(1, ratio) ** 0.5 for ratio in ratios]
        self.apply_muon_update("momentum_buffer", scales)
        self.apply_sgd_update("momentum_buffer_SGD")


def _orthogonalize_in_place(tensors: list[Tensor]) -> None:
    """Treat each tensor as a matrix with one row for each output. Equal shapes form a batch."""
    views_by_shape = defaultdict(list)
    for tensor in tensors:
        # The order of the columns is free, so use that of channels_last memory.
        views_by_shape[len(tensor), tensor[0].numel()].append(tensor.movedim(1, -1))
    for views in views_by_shape.values():
        matrices = torch.stack([view.flatten(1) for view in views])
        results = orthogonalize_matrices(matrices).contiguous()
        torch._foreach_copy_(views, [x.view_as(v) for x, v in zip(results, views, strict=True)])


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Bring the singular values of (N, rows, columns) near 1, by Newton-Schulz iteration.

    Each iteration multiplies by a polynomial of the Gram matrix, so the product of these factors
    can be built from square matrices alone. For 3 x 3 kernels that saves 60% of the work.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    a, b, c = _COEFFICIENTS
    x = matrices / torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True).clamp(min=1e-12)
    gram = product = x @ x.mT
    for iteration in range(_ITERATION_COUNT):
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        product = factor @ product if iteration else factor
        if iteration + 1 < _ITERATION_COUNT:
            gram = factor @ gram @ factor
    return product @ x
