"""Progress messages of a run. They go to stderr, so that stdout stays free for the result."""

import sys
import time
from collections.abc import Mapping

from datatools.models.training.scheduler import Scheduler

# The estimate skips the first steps, in which a GPU selects kernels and captures graphs.
_CPU_WARMUP_STEPS, _GPU_WARMUP_STEPS = 2, 30
_TIMED_STEPS_PER_WARMUP_STEP = 4
_LONG_RUN_SECONDS = 3 * 3600


def log_message(text: str) -> None:
    printable = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    print(printable, file=sys.stderr, flush=True)


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.{int(seconds < 10 * length)}f} {unit}"
    return f"{seconds:.0f} s"


class ProgressReporter:
    """Prints a line for each epoch, an early time estimate, and on a terminal a batch counter."""

    def __init__(self, scheduler: Scheduler, first_epoch: int, batch_count: int, is_cpu: bool, imgsz: int) -> None:
        self._scheduler, self._batch_count = scheduler, batch_count
        self._suggests_shorter_run = is_cpu and not first_epoch and imgsz > 320
        self._warmup_steps = _CPU_WARMUP_STEPS if is_cpu else _GPU_WARMUP_STEPS
        self._total_steps, self._step_count = (scheduler.epochs - first_epoch) * batch_count, 0
        self._start_time = self._warmup_end_time = time.monotonic()
        self._is_terminal = sys.stderr.isatty()

    def report_batch(self) -> None:
        self._step_count += 1
        timed_steps = _TIMED_STEPS_PER_WARMUP_STEP * self._warmup_steps
        if self._step_count == self._warmup_steps:
            self._warmup_end_time = time.monotonic()
        if self._step_count == self._warmup_steps + timed_steps and not self._scheduler.time_limit:
            seconds = (time.monotonic() - self._warmup_end_time) / timed_steps * self._total_steps
            log_message(f"Expected to take about {format_duration(seconds)}, plus validation.")
            if self._suggests_shorter_run and seconds > _LONG_RUN_SECONDS:
                log_message("For a first look, press Ctrl-C and train with --recipe fast --imgsz 320.")
        if self._is_terminal:
            position = (self._step_count - 1) % self._batch_count + 1
            counter = f"  batch {position}/{self._batch_count}    "
            print(counter, end="\r", file=sys.stderr, flush=True)

    def report_epoch(self, epoch: int, loss: float, scores: Mapping[str, float]) -> None:
        epochs, time_limit = self._scheduler.epochs, self._scheduler.time_limit
        total = "" if time_limit else f"/{epochs}"
        line = f"epoch {epoch:>{len(str(epochs))}}{total}  loss {loss:6.3f}"
        if scores:
            line += "  val " + "  ".join(f"{title} {score:.3f}" for title, score in scores.items())
        if self._step_count < self._total_steps:
            elapsed = time.monotonic() - self._start_time
            remaining = elapsed * (self._total_steps / self._step_count - 1)
            if time_limit:
                remaining = max(min(remaining, time_limit - self._scheduler.elapsed_seconds), 0)
            line += f"  {format_duration(remaining)} left"
        log_message(line)
