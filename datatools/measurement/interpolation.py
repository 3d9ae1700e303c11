"""Subpixel sampling of greyscale images."""

import numpy as np
from numpy.typing import NDArray

from datatools.io.images import Pixels


def sample_bilinear(grey: Pixels, points: NDArray[np.float64]) -> NDArray[np.float32]:
    """Interpolate bilinearly at `points` of shape (..., 2), replicating the image border.

    `cv2.remap` would round to integer grey levels, and rejects sides over 32,767 pixels.
    """
    height, width = grey.shape
    x = (points[..., 0].astype(np.float32) - 0.5).clip(0, width - 1)
    y = (points[..., 1].astype(np.float32) - 0.5).clip(0, height - 1)
    left, top = np.floor(x).clip(max=width - 2), np.floor(y).clip(max=height - 2)
    index, flat = top.astype(np.intp) * width + left.astype(np.intp), grey.ravel()
    x, y = x - left, y - top
    upper, lower = (flat[row] * (1 - x) + flat[row + 1] * x for row in (index, index + width))
    return np.asarray(upper * (1 - y) + lower * y, np.float32)
