"""Exposure and blur checks that decide whether a photo is usable for inspection."""

import math

import cv2
import numpy as np

from datatools.io.images import Pixels

_WORKING_SIDE = 640  # pixels of the longer side; a detector's typical input size
_MAX_BLUR_SIGMA = 2.0  # pixels at that size
_DARK_LEVEL, _BRIGHT_LEVEL, _MIN_CONTRAST = 45, 225, 10  # grey levels
_PATCH_SIDE, _GRID_SIZE = 160, 5  # blur is sampled on a grid of patches
_FINE_SIGMA, _COARSE_SIGMA = 1.0, 2.5
_EXPONENT = 1.6  # 2 is exact for step edges, and 1 for thin lines


def find_quality_problem(grey: Pixels) -> str:
    """Return the reason why a model may miss objects in this photo, or "" if there is none."""
    step = max(round(max(grey.shape) / _WORKING_SIDE), 1)
    cropped = grey[: max(len(grey) // step, 1) * step, : max(grey.shape[1] // step, 1) * step]
    size = [max(side // step, 1) for side in grey.shape[::-1]]
    small = np.asarray(cv2.resize(cropped, size, interpolation=cv2.INTER_AREA), np.uint8)
    shadows, highlights = np.percentile(small[::2, ::2], (1, 99))
    if highlights < _DARK_LEVEL:
        return "nearly black"
    if shadows > _BRIGHT_LEVEL:
        return "washed out"
    if np.ptp(cv2.blur(small, (3, 3))) < _MIN_CONTRAST:
        return "blank"
    return "blurred" if estimate_blur(small) > _MAX_BLUR_SIGMA else ""


def estimate_blur(grey: Pixels) -> float:
    """Estimate the Gaussian sigma in pixels along the more blurred axis; infinite without edges.

    Uses the re-blur gradient ratio: smoothing flattens a sharp edge much more than a soft one.
    """
    height, width = grey.shape
    tops, lefts = (
        np.linspace(0, max(side - _PATCH_SIDE, 0), min(-(-side // _PATCH_SIDE), _GRID_SIZE), dtype=int)
        for side in (height, width)
    )
    patches = np.array([grey[y : y + _PATCH_SIDE, x : x + _PATCH_SIDE] for y in tops for x in lefts])
    fine, coarse = (
        np.array([cv2.GaussianBlur(patch, (0, 0), sigma) for patch in patches.astype(np.float32)])
        for sigma in (_FINE_SIGMA, _COARSE_SIGMA)
    )
    # Motion blur affects only one axis. An axis without edges is ignored.
    slopes = [[_measure_peak_gradient(smooth, axis) for smooth in (fine, coarse)] for axis in (1, 2)]
    strongest = max(soft for _, soft in slopes)
    ratios = [(sharp / soft) ** _EXPONENT for sharp, soft in slopes if soft > max(strongest / 3, 0.02)]
    if (ratio := min(ratios, default=1.0)) <= 1:
        return math.inf
    return math.sqrt(max((_COARSE_SIGMA**2 - ratio * _FINE_SIGMA**2) / (ratio - 1), 0))


def _measure_peak_gradient(patches: np.ndarray, axis: int) -> float:
    slopes = np.abs(np.diff(patches, axis=axis)).max(axis=axis).ravel()
    return float(np.sort(slopes)[-max(len(slopes) // 10, 1) :].mean())
