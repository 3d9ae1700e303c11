"""Argument types and validation for the checks, without importing the slow check modules."""

from collections.abc import Callable, Sequence

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import UsageError

# Returns one sample of scored predictions per input, in order, with the model's class names.
Detector = Callable[[Sequence[Sample]], Dataset]


def validate_imgsz(imgsz: int) -> None:
    if imgsz < 32:
        raise UsageError(f"--imgsz is {imgsz}. Expected the training size in pixels, 32 or more.")
