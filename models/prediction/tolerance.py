"""How far another runtime or precision may differ from the fp32 network, and on which input."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from datatools.models.prediction.preprocessing import Size, Tensor, letterbox_image, to_input_tensor


@dataclass(frozen=True)
class Difference:
    """The maximum over all anchors or pixels, and over all inputs."""

    boxes: float  # in input pixels; 0 for a U-Net
    scores: float


_LIMITS = Difference(boxes=1.0, scores=0.002)
# 16-bit rounding moves a few boxes of empty anchors far, so these bound the mean of each row.
_HALF_LIMITS = Difference(boxes=2.0, scores=0.005)


def compare_outputs(errors: Sequence[Tensor], task: str, half: bool) -> tuple[Difference, bool]:
    """From the absolute errors of outputs: their maxima, and whether they are within the limits."""
    error = np.hstack([batch[0].reshape(batch.shape[1], -1) for batch in errors])
    boxes, scores = np.split(error, [4 if task == "detect" else 0])
    maximum = Difference(float(boxes.max(initial=0)), float(scores.max()))
    measured, limits = maximum, _LIMITS
    if half:
        measured = Difference(boxes.mean(axis=1).max(initial=0), scores.mean(axis=1).max())
        limits = _HALF_LIMITS
    return maximum, bool(measured.boxes <= limits.boxes and measured.scores <= limits.scores)


def create_test_input(size: Size) -> Tensor:
    """A letterboxed image of noise at several scales, which excites every level of a network."""
    rng = np.random.default_rng(0)
    shape = size[0], size[1] * 7 // 8
    layers = [
        cv2.resize(rng.uniform(0, 255, (cells, cells, 3)), shape, interpolation=cv2.INTER_CUBIC)
        for cells in (4, 16, 64)
    ]
    return to_input_tensor(letterbox_image(np.mean(layers, axis=0).clip(0, 255).astype(np.uint8), size)[0])
