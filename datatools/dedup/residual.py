"""Statistics of the residual between two aligned thumbnails, after exposure compensation."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.dedup.alignment import warp_image
from datatools.dedup.keypoints import THUMB_SIZE, FloatImage, blur_image, normalize_contrast
from datatools.dedup.perceptual_hash import Transform
from datatools.io.images import Pixels

_SIGMAS = (1.0, 3.0)  # difference of Gaussians that removes noise and lighting
_FLAT_ENERGY = 0.005  # contrast-normalized detail has an energy of about 1 in texture
_STRONG_ENERGY = 0.02


@dataclass(frozen=True, slots=True)
class Residual:
    overlap: float = 0  # fraction of the narrower view that the other also shows
    correlation: float = 0  # of the contrast-normalized detail
    rms: float = 0  # RMS of the detail that differs, in grey levels
    peak: float = 0  # largest local difference, in multiples of the typical one
    is_misaligned: bool = False  # a one-pixel shift would correlate better
    extent: float = 0  # fraction of the overlap in which the detail matches
    holes: float = 0  # fraction that is uncorrelated, although the rest matches closely


def extract_detail(grey: FloatImage) -> FloatImage:
    return blur_image(grey, _SIGMAS[0]) - blur_image(grey, _SIGMAS[1])


def is_near_identical(first: FloatImage, second: FloatImage) -> bool:
    """Fast path for the commonest duplicate: same framing, re-encoded or uniformly brightened."""
    first_detail, second_detail = extract_detail(first), extract_detail(second)
    strengths = cv2.norm(first_detail) / THUMB_SIZE, cv2.norm(second_detail) / THUMB_SIZE
    if min(strengths) < 1:
        return False
    largest = cv2.norm(first_detail, second_detail * (strengths[0] / strengths[1]), cv2.NORM_INF)
    return largest <= min(1.2 + 0.08 * strengths[0], 0.8 * strengths[0])


def register_images(
    first: FloatImage, second: FloatImage, transform: Transform
) -> tuple[FloatImage, FloatImage, Pixels, float]:
    """Return both images in the wider view's frame, their common mask and `Residual.overlap`."""
    if abs(np.linalg.det(transform)) < 0.99:
        first, second, transform = second, first, np.linalg.inv(transform)
    ones = np.ones((THUMB_SIZE, THUMB_SIZE), np.uint8)
    visible = cv2.warpAffine(ones, transform[:2], (THUMB_SIZE, THUMB_SIZE), flags=cv2.WARP_INVERSE_MAP)
    overlap = float(cv2.countNonZero(visible) * abs(np.linalg.det(transform)) / THUMB_SIZE**2)
    second = warp_image(second, transform)
    visible[_find_padding(first) | _find_padding(second)] = 0
    mask = np.asarray(cv2.erode(visible, np.ones((7, 7), np.uint8), borderValue=0), np.uint8)
    return first, second, mask, overlap


def compute_residual(first: FloatImage, second: FloatImage, transform: Transform) -> Residual:
    first, second, mask, overlap = register_images(first, second, transform)
    pixel_count = cv2.countNonZero(mask)
    if pixel_count < THUMB_SIZE**2 / 8:
        return Residual()
    # Normalized convolution, so that pixels outside the mask cannot bleed in.
    inside = mask.astype(np.float32)
    fine_weight, coarse_weight = (inside / (blur_image(inside, sigma) + 1e-6) for sigma in _SIGMAS)
    first_detail, second_detail = (
        blur_image(masked, _SIGMAS[0]) * fine_weight - blur_image(masked, _SIGMAS[1]) * coarse_weight
        for masked in (grey * inside for grey in _match_histograms(first, second, mask))
    )
    strength = max(cv2.norm(first_detail), cv2.norm(second_detail)) / pixel_count**0.5
    rms = strength * max(1 - _compute_correlation(first_detail, second_detail) ** 2, 0) ** 0.5
    peak = _compute_peak(first_detail, second_detail, mask)
    first_detail, second_detail = (normalize_contrast(first_detail), normalize_contrast(second_detail))
    correlations = [np.vdot(first_detail, np.roll(second_detail, step, axis)) for step in (-1, 1) for axis in (0, 1)]
    is_misaligned = bool(max(correlations) > np.vdot(first_detail, second_detail))
    extent, holes = _measure_extent(first_detail, second_detail, pixel_count / THUMB_SIZE**2)
    return Residual(overlap, _compute_correlation(first_detail, second_detail), rms, peak, is_misaligned, extent, holes)


def _measure_extent(first_detail: FloatImage, second_detail: FloatImage, mask_fraction: float) -> tuple[float, float]:
    """Return (extent, holes). Flat cells are excused up to half of `mask_fraction`."""
    cross, first_energy, second_energy = (
        cv2.resize(product, (8, 8), interpolation=cv2.INTER_AREA)
        for product in (first_detail * second_detail, first_detail * first_detail, second_detail * second_detail)
    )
    textured = np.minimum(first_energy, second_energy) > _FLAT_ENERGY
    correlations = cross[textured] / np.sqrt(first_energy * second_energy)[textured]
    cell_count = max(len(correlations), mask_fraction * textured.size / 2)
    strong = np.minimum(first_energy, second_energy)[textured] > _STRONG_ENERGY
    holes = (strong & (correlations < 0.35)).sum() if (correlations > 0.9).sum() > cell_count / 4 else 0
    return float((correlations > 0.4).sum() / cell_count), float(holes / cell_count)


def _compute_correlation(first_detail: FloatImage, second_detail: FloatImage) -> float:
    return float(np.vdot(first_detail, second_detail) / (cv2.norm(first_detail) * cv2.norm(second_detail) + 1))


def _find_padding(grey: FloatImage) -> NDArray[np.bool_]:
    """Mask black regions that touch the border, as in a rotated or shifted duplicate."""
    black = grey < 6
    if not black.any():
        return black
    framed = cv2.copyMakeBorder(black.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=1)
    cv2.floodFill(framed, None, (0, 0), 2)
    return framed[1:-1, 1:-1] == 2


def _match_histograms(first: FloatImage, second: FloatImage, mask: Pixels) -> tuple[FloatImage, FloatImage]:
    """Match histograms. Clipping is irreversible, so the more clipped image is the reference."""
    greys = [cv2.convertScaleAbs(image) for image in (first, second)]
    counts = [cv2.calcHist([grey], [0], mask, [256], [0, 256]).ravel() for grey in greys]
    reference = int(np.argmax([count[:4].sum() + count[-6:].sum() for count in counts]))
    cdfs = [count.cumsum() - count / 2 for count in counts]
    used = np.flatnonzero(counts[reference])
    table = np.interp(cdfs[1 - reference], cdfs[reference][used], used).astype(np.float32)
    return (first, second)[reference], np.asarray(cv2.LUT(greys[1 - reference], table))


def _compute_peak(first_detail: FloatImage, second_detail: FloatImage, mask: Pixels) -> float:
    """Return the peak-to-mean residual: low for noise and blur, high for a different defect."""
    energies = [first_detail * first_detail, second_detail * second_detail]
    wide = [cv2.blur(energy, (21, 21)) + 0.01 for energy in energies]
    overall = (wide[0].sum() / wide[1].sum()) ** 0.5
    gain = np.sqrt(wide[0] / wide[1]).clip(overall / 1.5, overall * 1.5)
    error = cv2.blur((first_detail - gain * second_detail) ** 2, (3, 3)) / gain
    # Resampling alone leaves a residual at edges that both images have.
    edges = np.minimum(cv2.blur(energies[0], (7, 7)) / gain, cv2.blur(energies[1], (7, 7)) * gain)
    return float((error / (cv2.mean(error, mask)[0] + 0.03 * edges + 0.1)).max() ** 0.5)
