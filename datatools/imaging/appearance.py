"""Exposure, contrast and sharpness metrics, computed while an image is already decoded."""

import cv2
import msgspec
import numpy as np

from datatools.io.images import Pixels

BLANK_CONTRAST = 10  # grey levels; even plain concrete has 30 or more
_WORKING_SIDE = 320  # target length of the shorter side when downscaling


class Appearance(msgspec.Struct, frozen=True, array_like=True, gc=False):
    # The 1st, 25th, 75th and 99th percentiles of the grey level.
    shadows: int
    darks: int
    lights: int
    highlights: int
    contrast: float  # range of grey levels after smoothing
    sharpness: float  # ratio of full-scale to half-scale edge strength, in the sharpest cell


def measure_appearance(grey: Pixels) -> Appearance:
    if (scale := _WORKING_SIDE / min(grey.shape)) < 0.75:
        grey = np.asarray(cv2.resize(grey, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))
    half = np.asarray(cv2.pyrDown(grey), np.uint8)
    cdf = cv2.calcHist([half], [0], None, [256], [0, 256]).cumsum() / half.size
    shadows, darks, lights, highlights = np.searchsorted(cdf, (0.01, 0.25, 0.75, 0.99)).tolist()
    darkest, lightest, *_ = cv2.minMaxLoc(half)
    fine, coarse = _measure_edge_strength(grey), _measure_edge_strength(half)
    is_textured = coarse >= np.sort(coarse)[len(coarse) // 2]
    sharpness = (fine[is_textured] / (coarse[is_textured] + 0.5)).max()
    return Appearance(shadows, darks, lights, highlights, lightest - darkest, float(sharpness))


def _measure_edge_strength(grey: Pixels) -> np.ndarray:
    """Return the RMS of the Laplacian in each cell of a 3 x 3 grid."""
    edges = cv2.Laplacian(grey, cv2.CV_16S)
    height, width = max(len(grey) // 3, 1), max(grey.shape[1] // 3, 1)
    cells = (edges[y * height :, x * width :][:height, :width] for y in range(3) for x in range(3))
    return np.array([cv2.norm(cell) for cell in cells]) / (height * width) ** 0.5
