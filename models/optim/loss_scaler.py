"""Dynamic loss scaling for fp16.

torch's GradScaler reads the overflow flag on the host in order to skip a step. This one zeroes
the gradients instead, so the step applies only momentum and weight decay.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

_INITIAL_SCALE = 2.0**16
_GROWTH_INTERVAL = 2000  # steps without an overflow, after which the scale doubles


class LossScaler:
    def __init__(self, device: torch.device) -> None:
        self.scale = torch.full((), _INITIAL_SCALE, device=device)
        self.finite_steps = torch.zeros((), device=device)

    def unscale_gradients(self, gradients: Tensor) -> None:
        is_finite = gradients.isfinite().all()
        gradients.div_(self.scale).masked_fill_(~is_finite, 0)
        self.finite_steps.add_(1).mul_(is_finite).remainder_(_GROWTH_INTERVAL)
        self.scale.mul_((1.0 + (self.finite_steps == 0)).where(is_finite, 0.5))

    def state_dict(self) -> dict[str, float]:
        """With GradScaler's keys."""
        return {"scale": float(self.scale), "_growth_tracker": int(self.finite_steps)}

    def load_state_dict(self, saved: Mapping[str, float]) -> None:
        self.scale.fill_(saved["scale"])
        self.finite_steps.fill_(saved["_growth_tracker"])
