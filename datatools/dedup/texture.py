"""Surface texture that is invariant to lighting and contrast."""

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.dedup.keypoints import FloatImage, blur_image

_SALIENT_ENERGY_RATIO = 4  # times the median energy of the detail


def extract_texture(grey: FloatImage) -> FloatImage:
    """Return fine detail, normalized to an energy of about 1, and 0 in flat regions."""
    return _normalize_energy(extract_fine_detail(grey))


def extract_base_texture(grey: FloatImage) -> FloatImage:
    """Return texture without salient regions: slabs share components, but never base texture."""
    band = _apply_bandpass(grey)
    return _normalize_energy(_remove_lines(band)) * _compute_base_weight(band)


def compute_base_mask(grey: FloatImage) -> NDArray[np.bool_]:
    return np.asarray(_compute_base_weight(_apply_bandpass(grey)) == 1)


def extract_fine_detail(grey: FloatImage) -> FloatImage:
    """Return the texture in grey levels, before normalization."""
    return _remove_lines(_apply_bandpass(grey))


def _apply_bandpass(grey: FloatImage) -> FloatImage:
    return blur_image(grey, 0.8) - blur_image(grey, 2.0)


def _remove_lines(band: FloatImage) -> FloatImage:
    """Horizontal and vertical lines, such as scanner streaks or mesh, match in unrelated images."""
    for kernel_size in ((15, 1), (1, 15)):
        band = band - cv2.blur(band, kernel_size)
    return band


def _normalize_energy(detail: FloatImage) -> FloatImage:
    return np.asarray(detail / np.sqrt(cv2.blur(detail * detail, (7, 7)) + 0.02))


def _compute_base_weight(band: FloatImage) -> FloatImage:
    energy = cv2.blur(band * band, (7, 7)) + 1e-3
    return np.asarray(np.minimum(_SALIENT_ENERGY_RATIO * np.median(energy[::4, ::4]) / energy, 1))
