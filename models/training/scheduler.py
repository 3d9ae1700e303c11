"""The position of a run in its schedule: by its epochs, or by the clock with `--minutes`."""

import math
import time

from datatools.models.config.recipes import Recipe

_MAX_VALIDATION_TIME_FRACTION = 0.06
# These select kernels, compile and capture graphs. That may take many seconds, which must not use up the warm-up.
_STARTUP_STEPS = 2
_SHUTDOWN_SECONDS = 2.0  # for writing the model and its plots


def compute_lr_factor(recipe: Recipe, schedule_fraction: float) -> float:
    """Decay from 1 to `lrf`, linearly or by a half cosine."""
    decay = (1 - math.cos(math.pi * schedule_fraction)) / 2 if recipe.cos_lr else schedule_fraction
    return 1 - decay * (1 - recipe.lrf)


class Scheduler:
    def __init__(self, recipe: Recipe, start_time: float, checkpoint_seconds: float, validation_steps: float) -> None:
        """`start_time` is when the command began, less the time that earlier commands took.

        A validation is expected to take as long as `validation_steps` training steps.
        """
        self._validation_steps, self._step_count = validation_steps, 0
        self.epochs, self.time_limit = recipe.epochs, 60 * recipe.minutes
        self._start_time = start_time
        self._initial_fraction = min(checkpoint_seconds / (self.time_limit or math.inf), 1)
        self._first_step_time = self._last_validation_time = 0.0
        self._validation_seconds = 0.0  # including the checkpoint that follows

    @property
    def elapsed_seconds(self) -> float:
        return time.time() - self._start_time

    def get_fraction(self, epochs_done: float) -> float:
        """From 0 at the first step to 1 at the end, which leaves time for a last validation."""
        if not self.time_limit:
            return epochs_done / self.epochs
        now = time.time()
        self._first_step_time = self._first_step_time or now
        reserve = 1.3 * self._validation_seconds + _SHUTDOWN_SECONDS
        duration = self._start_time + self.time_limit - reserve - self._first_step_time
        progress = (now - self._first_step_time) / max(duration, 1e-3)
        by_clock = self._initial_fraction + (1 - self._initial_fraction) * progress
        return min(max(by_clock, epochs_done / self.epochs), 1)

    def is_validation_due(self) -> bool:
        """A timed run may have hundreds of short epochs, and validates few of them."""
        interval = time.time() - (self._last_validation_time or self._first_step_time)
        is_affordable = interval * _MAX_VALIDATION_TIME_FRACTION >= self._validation_seconds
        return not self.time_limit or is_affordable

    def record_step(self, seconds: float) -> None:
        """Until a validation has been timed, its duration is estimated from that of a step."""
        self._step_count += 1
        if self._step_count <= _STARTUP_STEPS:
            self._first_step_time = time.time()
        elif not self._last_validation_time:
            self._validation_seconds = min(self._validation_seconds or math.inf, seconds * self._validation_steps)

    def record_validation(self, start_time: float) -> None:
        self._last_validation_time = time.time()
        self._validation_seconds = self._last_validation_time - start_time
