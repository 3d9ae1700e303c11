"""Estimate the affine transform between two thumbnails from matched keypoints."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.dedup.keypoints import THUMB_SIZE, FloatImage
from datatools.dedup.perceptual_hash import Transform

_MAX_HAMMING_DISTANCE = 20
_MAX_MATCHES, _MAX_HYPOTHESES = 64, 96
_MIN_INLIERS = 3
_SAME_BLOB_PIXELS = 4  # the same blob is detected at several scales
_TOLERANCE_PIXELS, _STRAIN_TOLERANCE = (2, 0.04)  # inlier tolerance: a constant, plus a fraction of the distance
_MAX_ROTATION_ERROR = 0.42  # between complex scale-rotation factors
_MAX_REFITS = 3
_SHEAR_PENALTY = 3e5  # keeps a few collinear keypoints from implying a shear
_SCALE_RANGE = (0.5, 2.0)
_HALF_SCALE = np.diag([0.5, 0.5, 1.0])
_ROTATIONS = np.exp(2j * np.pi * np.arange(256) / 256).astype(np.complex64)
_Index = NDArray[np.int64] | slice
_ECC_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 6, 2e-3)


class KeypointMatches(NamedTuple):
    """Matched keypoints. Positions are x + iy, and rotations are unit complex numbers."""

    start: NDArray[np.complex64]  # conjugated where the match is mirrored
    end: NDArray[np.complex64]
    rotation: NDArray[np.complex64]
    mirrored: NDArray[np.bool_]

    @classmethod
    def from_keypoints(cls, first: NDArray[np.void], second: NDArray[np.void]) -> "KeypointMatches":
        mirrored = first["mirrored"] ^ second["mirrored"]
        rotation = second["turn"] - np.where(mirrored, -first["turn"], first["turn"])
        start, end = (k["x"] + np.complex64(1j) * k["y"] for k in (first, second))
        return cls(np.where(mirrored, start.conj(), start), end, _ROTATIONS[rotation], mirrored)

    def is_consistent(self, first: _Index, second: _Index) -> NDArray[np.bool_]:
        """Whether the segment between two matches rotates as both do, at a scale near 1."""
        source_delta, target_delta = (self.start[first] - self.start[second], self.end[first] - self.end[second])
        length = np.abs(source_delta)
        error = np.maximum(*(np.abs(target_delta - source_delta * self.rotation[end]) for end in (first, second)))
        same_parity = self.mirrored[first] == self.mirrored[second]
        return np.asarray(same_parity & (length > 2 * _SAME_BLOB_PIXELS) & (error < _MAX_ROTATION_ERROR * length))


def estimate_transforms(first: NDArray[np.void], second: NDArray[np.void]) -> Iterator[Transform]:
    """Yield transforms from `first` to `second` by RANSAC-style consensus, most inliers first.
    There are several if regions moved independently, as a flipped box does."""
    all_matches = KeypointMatches.from_keypoints(*match_descriptors(first, second))
    matches = KeypointMatches._make(values[:_MAX_MATCHES] for values in all_matches)
    source_delta, target_delta = (points[:, None] - points for points in matches[:2])
    distance = np.abs(source_delta)
    is_unique = ~np.triu(np.maximum(distance, np.abs(target_delta)) < _SAME_BLOB_PIXELS, 1).any(axis=0)
    indices = np.flatnonzero(is_unique)
    pairs = np.nonzero(np.triu(matches.is_consistent(indices[:, None], indices)))
    first_ends, second_ends = (indices[ends[:: len(ends) // _MAX_HYPOTHESES + 1]] for ends in pairs)
    if len(first_ends) < 2:
        return
    scale = (target_delta[first_ends, second_ends] / source_delta[first_ends, second_ends])[:, None]
    is_inlier = (
        np.abs(scale * source_delta[first_ends] - target_delta[first_ends])
        < _TOLERANCE_PIXELS + _STRAIN_TOLERANCE * distance[first_ends]
    )
    is_inlier &= np.abs(matches.rotation * np.abs(scale) - scale) < _MAX_ROTATION_ERROR
    is_inlier &= is_unique & (matches.mirrored == matches.mirrored[first_ends, None])
    while len(inliers := np.flatnonzero(is_inlier[is_inlier.sum(axis=1).argmax()])) >= _MIN_INLIERS:
        transform, new_inliers = _fit_affine(all_matches, inliers)
        if transform is not None:
            yield transform
        is_inlier[:, inliers] = is_inlier[:, new_inliers[new_inliers < _MAX_MATCHES]] = False


def match_descriptors(first: NDArray[np.void], second: NDArray[np.void]) -> tuple[NDArray[np.void], NDArray[np.void]]:
    """Return keypoint pairs by ascending Hamming distance, without padding (descriptor 0)."""
    first, second = first[first["code"] != 0], second[second["code"] != 0]
    distances = np.bitwise_count(first["code"][:, None] ^ second["code"]).ravel()
    close = np.flatnonzero(distances <= _MAX_HAMMING_DISTANCE)
    close = close[np.argsort(distances[close], kind="stable")]
    return first.take(close // max(len(second), 1)), second.take(close % max(len(second), 1))


def _fit_affine(matches: KeypointMatches, inliers: NDArray[np.int64]) -> tuple[Transform | None, NDArray[np.int64]]:
    """Fit `inliers` by least squares, then refit on the new inlier set, which recovers a shear."""
    mirrored = matches.mirrored[inliers[0]]
    for _ in range(_MAX_REFITS):
        start, end = matches.start[inliers], matches.end[inliers]
        centre, target = complex(start.sum()) / len(inliers), complex(end.sum()) / len(inliers)
        start, end = start - centre, end - target
        variance, skew = np.vdot(start, start).real, complex(np.dot(start, start))
        covariance, pseudo_covariance = complex(np.vdot(start, end)), complex(np.dot(start, end))
        if variance < _SAME_BLOB_PIXELS**2:
            return None, inliers
        penalty = _SHEAR_PENALTY / len(inliers) ** 3
        shear = (pseudo_covariance - covariance * skew / variance) / (variance + penalty - abs(skew) ** 2 / variance)
        scale = (covariance - shear * skew.conjugate()) / variance
        origin = target - scale * centre - shear * centre.conjugate()
        error = np.abs(origin + scale * matches.start + shear * matches.start.conj() - matches.end)
        new_inliers = np.flatnonzero(
            (error < _TOLERANCE_PIXELS + _STRAIN_TOLERANCE / 2 * np.abs(matches.start - centre))
            & (matches.mirrored == mirrored)
            & (np.abs(matches.rotation * abs(scale) - scale) < _MAX_ROTATION_ERROR)
        )
        if len(new_inliers) < _MIN_INLIERS or np.array_equal(new_inliers, inliers):
            break
        inliers = new_inliers
    columns = np.array([scale + shear, (scale - shear) * (-1j if mirrored else 1j), origin], complex)
    return _validate_affine(np.array([columns.real, columns.imag])), inliers


def refine_transform(first: FloatImage, second: FloatImage, transform: Transform) -> Transform | None:
    """Refine `transform` to subpixel accuracy by ECC maximization on band-passed thumbnails."""
    initial = (_HALF_SCALE @ transform @ np.linalg.inv(_HALF_SCALE))[:2].astype(np.float32)
    first_half, second_half = cv2.pyrDown(first), cv2.pyrDown(second)
    full_mask, no_blur = np.ones(first_half.shape, np.uint8), 1
    try:
        _, affine = cv2.findTransformECC(
            first_half, second_half, initial, cv2.MOTION_AFFINE, _ECC_CRITERIA, full_mask, no_blur
        )
    except cv2.error:  # raised when ECC does not converge
        return None
    return _validate_affine(affine * (1, 1, 2))


def _validate_affine(affine: np.ndarray) -> Transform | None:
    a, b, _, c, d, _ = affine.ravel().tolist()
    conformal, anticonformal = math.hypot(a + d, b - c) / 2, math.hypot(a - d, b + c) / 2
    is_in_range = _SCALE_RANGE[0] <= abs(conformal - anticonformal) and conformal + anticonformal <= _SCALE_RANGE[1]
    return np.vstack([affine, (0, 0, 1)]) if is_in_range and np.isfinite(affine).all() else None


def warp_image(second: FloatImage, transform: Transform) -> FloatImage:
    """Resample `second` into the first thumbnail's coordinate frame."""
    flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    size, border = (THUMB_SIZE, THUMB_SIZE), cv2.BORDER_REPLICATE
    return np.asarray(cv2.warpAffine(second, transform[:2], size, flags=flags, borderMode=border))
