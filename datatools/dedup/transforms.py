"""Measure and classify the transform between two thumbnails."""

import numpy as np

from datatools.dedup import perceptual_hash
from datatools.dedup.keypoints import THUMB_SIZE
from datatools.dedup.perceptual_hash import Transform

ALIGNED_PIXELS = 0.7
VIBRATION_PIXELS = 0.03 * THUMB_SIZE  # motion of a fixed camera between two shots

_CORNERS = np.array([[0, THUMB_SIZE, 0, THUMB_SIZE], [0, 0, THUMB_SIZE, THUMB_SIZE], [1, 1, 1, 1]])
_CENTRE = _CORNERS.mean(axis=1)
_MAX_CROP_PIXELS, _MAX_SHIFT_PIXELS = 0.33 * THUMB_SIZE, 0.25 * THUMB_SIZE
_SCALE_TOLERANCE = 0.03
_IDENTITY = np.eye(3)


def measure_shift(transform: Transform, other: Transform = _IDENTITY) -> float:
    """Return the largest corner displacement between the two transforms, in pixels."""
    return float(np.abs((transform - other) @ _CORNERS).max())


def measure_reframing(transform: Transform) -> float:
    """Return the largest corner displacement from the nearest dihedral transform."""
    transform_index = int(np.abs(perceptual_hash.DIHEDRAL_MATRICES - transform[:2, :2]).sum(axis=(1, 2)).argmin())
    return measure_shift(transform, perceptual_hash.get_dihedral_matrix(transform_index))


def is_dihedral(transform: Transform) -> bool:
    """Whether it is the identity, a flip or a multiple of 90 degrees."""
    return measure_reframing(transform) < ALIGNED_PIXELS


def is_reoriented(transform: Transform) -> bool:
    """Whether it flips or rotates by more than a camera does between two shots."""
    return bool(np.diag(transform).min() < 0.5)


def is_panned(transform: Transform) -> bool:
    """Whether the centre moves too far for an edit. A crop zooms in, so its limit is higher."""
    is_translation = np.abs(transform[:2, :2] - np.eye(2)).max() < _SCALE_TOLERANCE
    distance = np.linalg.norm(transform @ _CENTRE - _CENTRE)
    return bool(distance > (_MAX_SHIFT_PIXELS if is_translation else _MAX_CROP_PIXELS))


def measure_tilt(transform: Transform) -> float:
    """Return the rotation from the nearest multiple of 90 degrees, in radians."""
    return float(np.sort(np.abs(transform[:2, :2]), axis=None)[1])
