"""Weighted concatenation, as in MBAV's Bi-AV-FPN, normalised like BiFPN (Tan et al., 2020).

The paper's equations sum in one place and concatenate in another; this form satisfies both.
"""

import torch
from torch import Tensor, nn


class WConcat(nn.Module):
    """Scales each map by a learned, non-negative, normalized weight, then concatenates them."""

    def __init__(self, map_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(map_count))

    def forward(self, maps: list[Tensor]) -> Tensor:
        weight = self.weight.relu()
        fractions = weight / (weight.sum() + 1e-4)
        return torch.cat([x * fractions[i] for i, x in enumerate(maps)], 1)
