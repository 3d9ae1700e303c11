"""Test whether two views show one surface when parallax prevents a global alignment.

Keypoints give a coarse motion estimate. Block matching then searches for each block of the image
near its predicted position.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.dedup.alignment import match_descriptors
from datatools.dedup.keypoints import THUMB_SIZE, FloatImage
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.transforms import VIBRATION_PIXELS

STRONG_EVIDENCE, WEAK_EVIDENCE = 0.28, 0.18  # unrelated images score 0 +/- 0.05

_ROTATION_TOLERANCE = 16  # in 1/256 of a revolution
_MIN_INLIERS = 4
_SAME_BLOB_PIXELS = 5  # the same blob is detected at several scales
_TOLERANCE_PIXELS, _STRAIN_TOLERANCE = (2, 0.15)  # motion tolerance: a constant, plus a fraction of the distance
_RIDGE_PENALTY = np.diag([200, 200, 0])  # keeps a few collinear keypoints from implying a stretch

_BLOCK_SIZE, _SEARCH_RADIUS = 20, 4  # pixels
_MIN_BLOCKS = 12  # a third of the image
_CHANCE_CORRELATION = 0.21  # a block's best correlation within the search radius, in an unrelated image
_MAX_BLOCK_GAIN = 0.25  # so that a few common components cannot outweigh the other blocks
_STARTS = np.arange(_SEARCH_RADIUS, THUMB_SIZE - _BLOCK_SIZE, _BLOCK_SIZE)
_CORNERS = np.stack(np.meshgrid(_STARTS, _STARTS), -1).reshape(-1, 2)
_DIAGONALS = np.column_stack(
    [
        np.eye(_BLOCK_SIZE, _BLOCK_SIZE + 2 * _SEARCH_RADIUS, k, np.float32).ravel()
        for k in range(2 * _SEARCH_RADIUS + 1)
    ]
)


def estimate_motions(first: NDArray[np.void], second: NDArray[np.void]) -> list[tuple[int, Transform]]:
    """Return (inlier count, transform) for keypoints that move together without rotating.
    Gives up to two hypotheses, best first, since a periodic mesh also matches one period away."""
    first, second = match_descriptors(first, second)
    start = first["x"] + 1j * first["y"]
    motion = second["x"] + 1j * second["y"] - start
    rotation = np.abs((first["turn"] - second["turn"]).view(np.int8).astype(int))
    upright = (first["mirrored"] == second["mirrored"]) & (rotation <= _ROTATION_TOLERANCE)
    start, motion = (values[upright & (np.abs(motion) > VIBRATION_PIXELS)] for values in (start, motion))
    if len(start) < _MIN_INLIERS:
        return []
    distance, motion_error = (np.abs(values[:, None] - values) for values in (start, motion))
    repeated = np.triu(np.maximum(distance, motion_error) < _SAME_BLOB_PIXELS, 1).any(axis=0)
    is_inlier = (motion_error <= _TOLERANCE_PIXELS + _STRAIN_TOLERANCE * distance) & ~repeated
    hypotheses = []
    for _ in range(2):
        inliers = np.flatnonzero(is_inlier[is_inlier.sum(axis=1).argmax()])
        if len(inliers) < _MIN_INLIERS:
            break
        points = np.array([start[inliers].real, start[inliers].imag, np.ones(len(inliers))])
        fit = np.linalg.solve(points @ points.T + _RIDGE_PENALTY, points @ motion[inliers])
        transform = np.eye(3) + np.array([fit.real, fit.imag, np.zeros(3)])
        if len(_find_visible_blocks(transform)) >= _MIN_BLOCKS:
            hypotheses.append((len(inliers), transform))
        is_inlier[:, inliers] = False
    return hypotheses


def score_overlap(
    first: FloatImage, second: FloatImage, transform: Transform, min_evidence: float, include_static: bool = False
) -> float:
    """Return the similarity of two base textures, or 0 if the evidence is below `min_evidence`.

    Static blocks may be a fixed camera's background, and count only with `include_static`.
    """
    if len(corners := _find_visible_blocks(transform)) < _MIN_BLOCKS:
        return 0
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    second = np.asarray(cv2.warpAffine(second, transform[:2], (THUMB_SIZE, THUMB_SIZE), flags=flags))
    blocks = _extract_blocks(first, corners, _BLOCK_SIZE)
    search_windows = _extract_blocks(second, corners - _SEARCH_RADIUS, _BLOCK_SIZE + 2 * _SEARCH_RADIUS)
    scores, offsets = _match_blocks(blocks, search_windows)
    motions = _transform_points(corners + _BLOCK_SIZE / 2 + offsets, transform) - (corners + _BLOCK_SIZE / 2)
    scores = scores[include_static | (np.abs(motions).max(axis=1) > VIBRATION_PIXELS)]

    def is_significant(chance: float) -> bool:
        return bool((scores - chance).clip(max=_MAX_BLOCK_GAIN).sum() > min_evidence * len(blocks) ** 0.5)

    # Coarse or periodic textures correlate more by chance; inverted blocks measure that level.
    inverted = np.ascontiguousarray(blocks[:, ::-1, ::-1])
    if is_significant(_CHANCE_CORRELATION) and is_significant(_match_blocks(inverted, search_windows)[0].mean()):
        return float((scores - _CHANCE_CORRELATION).sum() / len(_CORNERS))
    return 0


def _find_visible_blocks(transform: Transform) -> NDArray[np.int64]:
    """Return the corners of the blocks that lie, or nearly lie, inside the second image."""
    off_centre = np.abs(_transform_points(_CORNERS + _BLOCK_SIZE / 2, transform) - THUMB_SIZE / 2).max(axis=1)
    return np.asarray(_CORNERS[off_centre <= (THUMB_SIZE - _BLOCK_SIZE) / 2 + _SEARCH_RADIUS])


def _transform_points(points: NDArray[np.floating], transform: Transform) -> NDArray[np.float64]:
    return np.asarray(points @ transform[:2, :2].T + transform[:2, 2])


def _extract_blocks(image: FloatImage, corners: NDArray[np.int64], side: int) -> FloatImage:
    windows = np.lib.stride_tricks.sliding_window_view(image, (side, side))
    return np.asarray(windows[corners[:, 1], corners[:, 0]])


def _match_blocks(blocks: FloatImage, search_windows: FloatImage) -> tuple[FloatImage, NDArray[np.int64]]:
    """Return each block's peak correlation within its search window, and the (x, y) offset."""
    rows = np.lib.stride_tricks.sliding_window_view(search_windows, _BLOCK_SIZE, axis=1).swapaxes(2, 3)
    # Per vertical offset, multiply all column pairs. Each diagonal is one horizontal offset.
    columns = (blocks.swapaxes(1, 2)[:, None] @ rows).reshape(*rows.shape[:2], -1)
    scores = (columns @ _DIAGONALS).reshape(len(blocks), -1) / _BLOCK_SIZE**2
    dy, dx = np.divmod(scores.argmax(axis=1), 2 * _SEARCH_RADIUS + 1)
    return scores.max(axis=1), np.c_[dx, dy] - _SEARCH_RADIUS
