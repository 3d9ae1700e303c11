"""Classify the relation of two aligned images, first globally and then by region."""

from enum import IntEnum

import numpy as np

from datatools.dedup import transforms
from datatools.dedup.keypoints import THUMB_SIZE
from datatools.dedup.partial_match import PartialMatch
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.residual import Residual

MIN_CORRELATION = 0.55
_MIN_EXTENT = 0.49
_MIN_OVERLAP = 0.55  # tiles are often cut to overlap by half
_MAX_PEAK = 5.0
_MAX_HOLES = 0.1
_NOISE_PEAK = 3.0  # reached by noise alone
_RESAMPLING_RMS = 2.2  # the largest residual that cropping and resizing cause
_MAX_RMS = 10.0  # parallax exceeds this; noise and blur do not
_HAND_SHAKE_PIXELS = 0.06 * THUMB_SIZE  # motion of a handheld camera between two frames
_MIN_TILT = 0.0025  # radians; less is alignment error
_SLIGHT_TILT = 0.1
_MAX_LOG_AREA_RATIO = 0.75  # an area ratio of a little over two

# Fractions of the frame. A common component, such as a truss, can cover a fifth of unrelated slabs.
_MIN_PATCH_AREA, _MIN_STRIP_AREA, _MIN_SCENE_AREA = 0.08, 0.15, 0.25
_MAX_COMPONENT_AREA = 0.33
MIN_BASE_AREA = 0.03  # matching base texture required to confirm other evidence of one surface
# Fractions of the overlap.
_LOW_MATCH, _HALF_MATCH, _HIGH_MATCH, _FULL_MATCH = 0.33, 0.5, 0.7, 0.93
_MIN_SHIFTED = 0.1
_MIN_FLIPPED = 0.4  # of the region that does not match as aligned
_MIN_SIMILARITY, _WEAK_SIMILARITY = 0.05, 0.2
_SIMILARITY_PER_AREA = 0.55  # lower bound for a region that truly matches
_MIN_SEAM_PIXELS = 40


class Relation(IntEnum):
    UNRELATED = 0
    STATIC = 1  # the camera has not moved, but something in its view has changed
    OVERLAPPING = 2  # overlapping views
    EDITED = 3  # regions match, and the rest shows editing artefacts: probably the same photo
    REFRAMED = 4  # the same photo, cropped, shifted or tilted
    SAME = 5  # the same photo and framing, up to a dihedral transform


def classify_residual(residual: Residual, transform: Transform, hypothesis: Relation) -> Relation:
    # A common component can be aligned in photos of different slabs.
    is_partial = hypothesis == Relation.REFRAMED and min(residual.overlap, residual.extent) < _MIN_EXTENT
    if is_partial or residual.correlation < MIN_CORRELATION:
        return Relation.UNRELATED
    differs = (
        residual.overlap < _MIN_OVERLAP
        or residual.peak > _MAX_PEAK
        or residual.holes > _MAX_HOLES
        or (residual.rms > _MAX_RMS and residual.correlation < 0.8)
        or (residual.is_misaligned if hypothesis == Relation.SAME else _has_camera_moved(residual, transform))
    )
    return Relation.OVERLAPPING if differs else hypothesis


def _has_camera_moved(residual: Residual, transform: Transform) -> bool:
    """A second shot of a flat surface aligns as well as a crop, but has a larger residual."""
    if residual.rms <= _RESAMPLING_RMS:
        return False
    tilt = transforms.measure_tilt(transform)
    # Noise or blur strong enough for this residual would also have lowered the correlation.
    return bool(
        (tilt > _MIN_TILT and residual.peak > _NOISE_PEAK)
        or (2 * _MIN_TILT < tilt < _SLIGHT_TILT and residual.correlation > 0.88)
        or abs(np.log(abs(np.linalg.det(transform)))) > _MAX_LOG_AREA_RATIO
        or (transforms.measure_shift(transform) < _HAND_SHAKE_PIXELS and residual.correlation > 0.97)
    )


def classify_partial_match(match: PartialMatch, global_relation: Relation) -> Relation:
    """Classify two images that are not duplicates by the global comparison."""
    if match.similarity < _MIN_SIMILARITY:
        return Relation.UNRELATED
    transform = match.transform
    # Heavy noise gives weak similarity everywhere, and no region that matches well.
    is_weak_match = match.similarity >= _WEAK_SIMILARITY and transforms.is_dihedral(transform)
    if (is_weak_match and transforms.is_reoriented(transform)) or _is_edited(match):
        return Relation.EDITED
    min_area = _MIN_STRIP_AREA if match.matched >= _HIGH_MATCH else _MIN_SCENE_AREA
    overlaps = global_relation != Relation.UNRELATED or match.area >= min_area
    if not (is_weak_match or (overlaps and match.similarity >= _SIMILARITY_PER_AREA * min_area)):
        return Relation.UNRELATED
    is_static = transforms.measure_shift(transform) < transforms.VIBRATION_PIXELS and match.shifted < _MIN_SHIFTED
    if is_static:
        return Relation.STATIC
    only_components = match.similarity < _WEAK_SIMILARITY and match.measure_base_area() < MIN_BASE_AREA
    return Relation.UNRELATED if only_components else Relation.OVERLAPPING


def _is_edited(match: PartialMatch) -> bool:
    transform, is_narrow = match.transform, match.overlap < _MIN_OVERLAP
    is_rotated = transforms.is_reoriented(transform)
    exact = transforms.is_dihedral(transform)
    if match.area < (_MIN_PATCH_AREA if exact else _MIN_STRIP_AREA):
        return False
    if not is_rotated and (is_narrow or transforms.is_panned(transform)):
        return False
    if not exact and match.area < _MAX_COMPONENT_AREA and match.measure_base_area() < MIN_BASE_AREA:
        return False  # any two trusses match, flipped or not
    is_second_shot = match.matched > _FULL_MATCH and transforms.measure_tilt(transform) > _MIN_TILT
    if not (is_narrow or is_second_shot):
        min_flipped = _MIN_FLIPPED / 2 if exact else _MIN_FLIPPED
        if is_rotated and match.matched >= _LOW_MATCH:
            return True
        if match.flipped > max(min_flipped * (1 - match.matched), _HALF_MATCH - match.matched):
            return True
    return match.matched >= _HIGH_MATCH and match.seam_length >= _MIN_SEAM_PIXELS
