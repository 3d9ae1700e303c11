"""Estimate crack width from intensity profiles across the crack.

A lens blurs a thin crack over several pixels but preserves its integrated darkness. The width is
therefore the area of the profile's dip divided by the depth of a fully resolved crack, as in Benz
and Rodehorst's rectangle transform (MVA 2021). Here the dip is integrated only near its own edges,
relative to the surface on either side, and a flat-bottomed dip supplies its own depth.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from datatools.io.images import Pixels
from datatools.measurement.calibration import Points
from datatools.measurement.interpolation import sample_bilinear
from datatools.measurement.skeleton import Branch, smooth_path

FloatArray = NDArray[np.floating]

# These four constants were tuned on cracks measured with a gauge.
_CRACK_DARKNESS = 0.89  # relative darkness of a crack's interior
_INTEGRATION_RADIUS = 0.72  # in units of the dip's full width at half maximum (FWHM)
_ERROR_PX, _RELATIVE_ERROR = 0.4, 0.15  # their sum bounds about 95% of the errors

_HALF_SAMPLES = 30  # on each side of the centre line
_SPACINGS_PX = (0.5, 1, 2.5, 6, 15)  # the first that spans the crack is used
_PROFILE_STRIDE_PX = 2
_MEAN_WINDOW, _MEDIAN_WINDOW = 3, 7  # profiles per reading; readings per running median
_STAIN_WINDOW = 41  # profiles; a pale stretch longer than half of this counts as crack
_MIN_DEPTH = 0.03  # relative to the surface intensity
_MIN_SNR = 2.5  # dip contrast over the surface texture's standard deviation
_MIN_WIDE_DEPTH = 0.25  # relative depth
_PALE_DEPTH = 0.45  # a dip with less relative depth may not be a crack
_FLATNESS_RANGE = (0.66, 0.76)  # width near the bottom over FWHM, from rounded to flat
_PSF_FWHM_PX = 2.4  # FWHM of a hairline in a sharp image
_SAMPLE_OFFSETS = np.arange(-_HALF_SAMPLES, _HALF_SAMPLES + 1, dtype=np.float32)


@dataclass(frozen=True)
class WidthReadings:
    """Widths in pixels along one branch, at the positions where a dark line is detected."""

    points: Points
    directions: Points  # of the crack, as unit vectors
    widths: FloatArray
    errors: FloatArray
    coverage: float  # of the branch that has a reading


class _Dips(NamedTuple):
    """Each field has one value per profile."""

    width: FloatArray
    nominal_width: FloatArray  # assuming a near-black crack
    fwhm: FloatArray  # in pixels
    contrast: FloatArray  # in grey levels
    surface: FloatArray
    is_valid: NDArray[np.bool_]  # the profile has a dip with surface on both sides


def measure_crack_widths(grey: Pixels, branch: Branch, blur: float) -> WidthReadings:
    """`blur` is the image's Gaussian blur sigma, in pixels."""
    path = smooth_path(branch.points, 2)[::_PROFILE_STRIDE_PX] if len(branch.points) > 4 else branch.points
    widths, errors = np.full((2, len(path)), np.nan)
    points, directions = path.copy(), _compute_tangents(path)
    pending, contrast = np.ones(len(path), bool), np.zeros(len(path))
    stained = np.zeros(len(path), bool)
    for spacing in _SPACINGS_PX:
        centred = _align_path(grey, path, max(spacing, branch.radius / 24), branch.radius)
        tangents = _compute_tangents(centred)
        levels = _sample_profiles(grey, centred, tangents, spacing)
        dips = _measure_dips(levels, spacing)
        valid = pending & dips.is_valid
        # Tracking the darkest points of any surface texture produces a false low-contrast crack.
        valid &= compute_running_median(dips.contrast) >= _MIN_SNR * _estimate_texture_noise(levels)
        if spacing != _SPACINGS_PX[0]:
            valid &= (dips.contrast > _MIN_WIDE_DEPTH * dips.surface) & (dips.fwhm > 4 * spacing)
            valid &= dips.contrast > 2 * contrast
        points[valid], directions[valid], widths[valid] = (centred[valid], tangents[valid], dips.width[valid])
        # A pale dip wider than the blur explains is a filled crack, or a stain on a thin one.
        deblurred = np.sqrt((dips.fwhm**2 - max(2.355 * blur, _PSF_FWHM_PX) ** 2).clip(0))
        is_pale = dips.contrast < _PALE_DEPTH * dips.surface
        ambiguity = np.maximum(deblurred - dips.width, is_pale * (dips.width - dips.nominal_width / 2))
        is_broad = deblurred > _PSF_FWHM_PX
        error = np.maximum(_ERROR_PX + _RELATIVE_ERROR * dips.width, ambiguity * is_broad)
        errors[valid], contrast[valid] = error[valid], dips.contrast[valid]
        stained[valid] = (is_pale & is_broad)[valid]
        # A shallow dip in a dark area may be only texture at the bottom of a wide crack.
        background = _sample_background(grey, centred, tangents, spacing)
        pending &= ~dips.is_valid | (background - dips.surface > 2 * dips.contrast)
        if pending.sum() < min(_MEDIAN_WINDOW / 2, len(path) / 2):
            break
    detected = widths > 0
    detected &= ~stained | (cv2.blur(stained[None].astype(np.float32), (_STAIN_WINDOW, 1))[0] > 0.5)
    return WidthReadings(
        points[detected], directions[detected], widths[detected], errors[detected], float(detected.mean())
    )


def compute_running_median(values: FloatArray) -> FloatArray:
    """The median suppresses local outliers, such as a pore or a fork beside the crack."""
    if len(values) <= _MEDIAN_WINDOW:
        return np.full(len(values), np.median(values))
    medians = np.median(sliding_window_view(values, _MEDIAN_WINDOW), axis=1)
    return np.pad(medians, _MEDIAN_WINDOW // 2, "edge")


def _compute_tangents(path: Points) -> Points:
    steps = np.gradient(smooth_path(path, 1.5), axis=0)
    lengths = np.hypot(*steps.T)[:, None]
    return np.where(lengths > 1e-9, steps / lengths.clip(1e-9), (1.0, 0.0))


def _sample_profiles(grey: Pixels, path: Points, directions: Points, spacing: float) -> FloatArray:
    """Return (path points, samples) intensities, averaged over adjacent profiles."""
    normals = (directions[:, ::-1] * (-spacing, spacing)).astype(np.float32)
    levels = sample_bilinear(grey, path.astype(np.float32)[:, None] + _SAMPLE_OFFSETS[:, None] * normals[:, None])
    return np.asarray(cv2.blur(levels, (1, _MEAN_WINDOW)), np.float32)


def _estimate_texture_noise(levels: FloatArray) -> float:
    """Return a robust standard deviation of the surface intensity along the crack."""
    surface = levels[:, np.abs(_SAMPLE_OFFSETS) > _HALF_SAMPLES / 2]
    lag = min(2 * _MEAN_WINDOW, len(surface) - 1)
    return float(np.median(np.abs(surface[lag:] - surface[: len(surface) - lag])) * 1.05)


def _sample_background(grey: Pixels, path: Points, directions: Points, spacing: float) -> FloatArray:
    """Return the intensity beyond each profile's ends, on the darker side."""
    offsets = _HALF_SAMPLES * spacing * np.array([(-1.5, -3, -9), (1.5, 3, 9)])[..., None]
    levels = sample_bilinear(grey, path[:, None, None] + offsets * (directions[:, None, None, ::-1] * (-1, 1)))
    return np.asarray(levels.max(axis=2).min(axis=1))


def _align_path(grey: Pixels, path: Points, spacing: float, radius: float) -> Points:
    """Shift `path` along its normals onto the dark line, since labels are only approximate."""
    directions = _compute_tangents(path)
    profiles = _sample_profiles(grey, path, directions, spacing)
    levels = np.asarray(cv2.GaussianBlur(profiles, (5, 1), 1), np.float32)
    distance = np.abs(_SAMPLE_OFFSETS) * spacing / max(radius, spacing)
    # Black-hat transform, weighted so that the nearer of two dark lines wins.
    black_hat = cv2.morphologyEx(levels, cv2.MORPH_BLACKHAT, np.ones((1, 2 * _HALF_SAMPLES - 1), np.uint8))
    darkness = black_hat * (1 - 0.3 * distance**2)
    darkest = np.where(distance <= 1, darkness, -np.inf).argmax(axis=1)
    minimum = levels[np.arange(len(path)), darkest]
    start, end = _find_crossings(levels, darkest, minimum + black_hat[np.arange(len(path)), darkest] / 2)
    offsets = compute_running_median(((start + end) / 2).clip(darkest - 8, darkest + 8) - _HALF_SAMPLES) * spacing
    return smooth_path(path + offsets[:, None] * directions[:, ::-1] * (-1, 1), 1)


def _measure_dips(levels: FloatArray, spacing: float) -> _Dips:
    rows = np.arange(len(levels))
    darkest = _HALF_SAMPLES - 3 + levels[:, _HALF_SAMPLES - 3 : _HALF_SAMPLES + 4].argmin(axis=1)
    minimum, surface = levels[rows, darkest], np.percentile(levels, 65, axis=1)
    for _ in range(2):
        start, end = _find_crossings(levels, darkest, (minimum + surface) / 2)
        offsets = np.arange(levels.shape[1]) - ((start + end) / 2)[:, None]
        radius = (_INTEGRATION_RADIUS * (end - start) + 1)[:, None]
        flanks = (np.abs(offsets) >= radius) & (np.abs(offsets) <= radius + 14)
        sides = [_compute_masked_median(levels, flanks & (offsets * side > 0)) for side in (-1, 1)]
        surface = np.maximum(np.mean(sides, axis=0), 1)
    left_level, right_level = np.maximum(sides, 1)[..., None]
    darkness = 1 - levels / (left_level + (right_level - left_level) * (offsets / radius / 2 + 0.5).clip(0, 1))
    area = (darkness * (radius - np.abs(offsets) + 0.5).clip(0, 1)).sum(axis=1)

    inner = np.abs(offsets) <= np.maximum((end - start) / 4, 0.5)[:, None]
    depth = _compute_masked_median(darkness, inner).clip(_MIN_DEPTH)
    low_start, low_end = _find_crossings(levels, darkest, surface * (1 - 0.8 * depth))
    flatness = np.interp((low_end - low_start) / (end - start).clip(1e-6), _FLATNESS_RANGE, (0, 1))
    flatness *= np.interp((end - start) * spacing, (_PSF_FWHM_PX, 2 * _PSF_FWHM_PX), (0, 1))
    # A step edge, such as a shadow boundary, is darker than one side only.
    near = flanks & (np.abs(offsets) < radius + 1)
    shoulders = [_compute_masked_median(levels, near & (offsets * side > 0)) for side in (-1, 1)]
    edge_level = np.maximum(sides, shoulders).min(axis=0)
    has_sides = radius[:, 0] + np.abs(offsets[:, _HALF_SAMPLES]) < _HALF_SAMPLES - 4
    is_valid = has_sides & (minimum < edge_level * (1 - _MIN_DEPTH))
    # Lower bound: a dip is at least one pixel wide, whatever surrounds it.
    area = np.maximum(area * spacing, (edge_level - minimum) / edge_level.clip(1))
    width = area / (flatness * depth + (1 - flatness) * _CRACK_DARKNESS)
    return _Dips(width, area / _CRACK_DARKNESS, (end - start) * spacing, edge_level - minimum, surface, is_valid)


def _find_crossings(
    levels: FloatArray, darkest: NDArray[np.intp], threshold: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the subsample positions where each profile crosses `threshold` around `darkest`."""
    rows, last = np.arange(len(levels)), levels.shape[1] - 1
    columns, above = np.arange(last + 1), levels > threshold[:, None]
    left = np.where(above & (columns < darkest[:, None]), columns, 0).max(axis=1)
    right = np.where(above & (columns > darkest[:, None]), columns, last).min(axis=1)

    def interpolate_crossing(outer: NDArray[np.intp], inwards: int) -> FloatArray:
        high, low = levels[rows, outer], levels[rows, outer + inwards]
        return np.asarray(outer + inwards * ((high - threshold) / (high - low).clip(1e-6)).clip(0, 1))

    return interpolate_crossing(left, 1), interpolate_crossing(right, -1)


def _compute_masked_median(values: FloatArray, mask: NDArray[np.bool_]) -> FloatArray:
    """Return each row's median over `mask`, or its maximum if `mask` selects nothing."""
    ordered = np.sort(np.where(mask, values, values.max(axis=1, keepdims=True)), axis=1)
    rows, counts = np.arange(len(values)), mask.sum(axis=1).clip(1)
    return np.asarray((ordered[rows, (counts - 1) // 2] + ordered[rows, counts // 2]) / 2)
