"""Tensor utilities that the blocks share."""

import torch
from torch import Tensor


def create_range(length: int, like: Tensor) -> Tensor:
    """`arange` with the dtype and device of `like`. A trace would hard-code an explicit device."""
    device = None if torch.jit.is_tracing() else like.device
    return torch.arange(length, device=device).type_as(like)


def cast_up_to_float32(x: Tensor) -> Tensor:
    """Upcast from 16 bits, which cannot represent sub-pixel positions or long sums."""
    return x.to(torch.promote_types(x.dtype, torch.float32))
