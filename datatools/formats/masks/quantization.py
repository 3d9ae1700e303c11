"""Quantization of resized, blurred or JPEG-compressed masks back to discrete class values."""

from collections import Counter
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.connected_components import LabelImage
from datatools.formats.masks.decoding import unpack_channels
from datatools.formats.masks.label_map import WHITE, pack_rgb

NOISE_THRESHOLD = 48  # a value within this distance of the background is compression noise
MAX_CLASS_INDEX = 40  # grey levels that are meant to be visible are higher
_MIN_PLATEAU_FRACTION = 0.02  # of a mask's flat pixels, for a value to count as a class
_JPEG_RIPPLE = 8  # JPEG noise amplitude in a flat area
_KERNEL_3X3, _KERNEL_5X5 = np.ones((3, 3), np.uint8), np.ones((5, 5), np.uint8)
_KERNEL_7X7 = np.ones((7, 7), np.uint8)  # extent of a soft edge around its plateau


def compute_distance(values: LabelImage, value: int) -> NDArray[np.uint8]:
    """Return each pixel's Chebyshev distance to `value`: the largest channel difference."""
    if values.dtype == np.uint8 and value <= WHITE:
        return np.asarray(cv2.absdiff(values, np.full_like(values, value)))
    distances = np.abs(unpack_channels(values) - unpack_channels(np.array(value, np.int32)))
    return distances.max(axis=-1).astype(np.uint8)


def has_soft_edges(values: LabelImage, unique_values: list[int], background: int, min_count: int) -> bool:
    """Return whether half of `unique_values`, and at least `min_count`, lie mostly on gradients.
    A true class, however thin, is a ridge or a plateau, unless it borders another class."""
    if len(unique_values) <= min_count or all(value <= MAX_CLASS_INDEX or value == WHITE for value in unique_values):
        return False
    contrast = compute_distance(values, background)
    on_gradient = (cv2.erode(contrast, _KERNEL_3X3) < contrast) & (contrast < cv2.dilate(contrast, _KERNEL_3X3))
    foreground_values, inverse, counts = np.unique(values[contrast > 0], return_inverse=True, return_counts=True)
    is_gradient_value = np.bincount(inverse, on_gradient[contrast > 0], len(foreground_values)) > counts / 2
    return int(is_gradient_value.sum()) >= max(len(unique_values) / 2, min_count)


def count_plateau_pixels(values: LabelImage, background: int) -> Counter[int]:
    """Count, per value, the pixels in flat areas or at full contrast on thin lines."""
    contrast = compute_distance(values, background)
    is_flat = cv2.morphologyEx(contrast, cv2.MORPH_GRADIENT, _KERNEL_3X3) == 0
    is_flat |= cv2.morphologyEx(contrast, cv2.MORPH_GRADIENT, _KERNEL_5X5) <= _JPEG_RIPPLE
    is_flat &= contrast > NOISE_THRESHOLD
    is_isolated = cv2.dilate(is_flat.view(np.uint8), _KERNEL_7X7) == 0  # JPEG rings next to a plateau
    is_flat |= is_isolated & (contrast > WHITE - _JPEG_RIPPLE)
    unique_values, counts = np.unique(values[is_flat], return_counts=True)
    return Counter(dict(zip(unique_values.tolist(), counts.tolist(), strict=True)))


def cluster_levels(plateau_counts: Counter[int], known_levels: Iterable[int] = ()) -> list[int]:
    """Return `known_levels` plus the most common value of each other cluster."""
    levels, min_count = list(known_levels), max(_MIN_PLATEAU_FRACTION * plateau_counts.total(), 4)
    unique_values, counts = (np.array([list(plateau_counts)], np.int32), np.array([list(plateau_counts.values())]))
    for value, _ in plateau_counts.most_common(256):
        is_new = not levels or compute_distance(np.array([levels], np.int32), value).min() > NOISE_THRESHOLD
        if is_new and counts[compute_distance(unique_values, value) <= _JPEG_RIPPLE].sum() >= min_count:
            components = unpack_channels(np.array(value, np.int32))
            components = np.where(components > WHITE - 16, WHITE, np.where(components < 16, 0, components))
            components = np.where(abs(components - 128) < 4, 128, components)  # same name despite rounding
            is_grey = np.ptp(components) < 16
            levels.append(pack_rgb(*(components[[1, 1, 1]] if is_grey else components).tolist()))
    return levels


def estimate_peak_level(values: LabelImage, background: int) -> int:
    """Return the level of objects too thin to have a plateau: white, or their saturated colour."""
    peak = values.ravel()[compute_distance(values, background).argmax()]
    components = unpack_channels(np.array(peak, np.int32))
    if np.ptp(components) < NOISE_THRESHOLD:
        return WHITE - background if background in (0, WHITE) else int(components[1])
    return pack_rgb(*np.where(2 * components > components.max(), WHITE, 0).tolist())


def quantize_mask(values: LabelImage, levels: list[int], background: int) -> LabelImage:
    """Threshold at half of each level's contrast, keeping the ridges of thin lines below that."""
    contrast = compute_distance(values, background)
    level_indices: LabelImage = np.array(0) if len(levels) == 1 else _find_nearest_level(values, levels, contrast)
    level_contrast = compute_distance(np.array([levels], np.int32), background)[0][level_indices]
    is_object = contrast > level_contrast // 2
    for kernel in (_KERNEL_5X5[:1], _KERNEL_5X5[:, :1]):
        is_ridge = (contrast == cv2.dilate(contrast, kernel)) & (
            contrast > np.maximum(level_contrast // 4, NOISE_THRESHOLD)
        )
        is_object |= is_ridge & (contrast - cv2.erode(contrast, kernel) > level_contrast // 8)
    table = np.array([background, *levels], np.uint8 if max(background, *levels) <= WHITE else np.int32)
    return np.asarray(table[is_object * (level_indices + 1).astype(np.uint8)])


def _find_nearest_level(values: LabelImage, levels: list[int], contrast: NDArray[np.uint8]) -> LabelImage:
    """Return each pixel's index into `levels`. A white edge passes through grey, so only levels
    with a nearby plateau are candidates; a thin line takes the level nearest to its ridge."""
    is_flat = cv2.morphologyEx(contrast, cv2.MORPH_GRADIENT, _KERNEL_3X3) < NOISE_THRESHOLD // 2
    distances = np.stack([compute_distance(values, level) for level in levels])
    cores = (is_flat & (distances < NOISE_THRESHOLD // 2)).view(np.uint8)
    is_near = np.stack([cv2.dilate(core, _KERNEL_7X7) for core in cores]) > 0
    level_indices = np.where(is_near, distances, np.int16(256)).argmin(axis=0)
    is_thin = ~is_near.any(axis=0)
    count, line_labels = cv2.connectedComponents((is_thin & (contrast > NOISE_THRESHOLD)).view(np.uint8))
    on_ridge = (line_labels > 0) & (contrast >= cv2.dilate(contrast, _KERNEL_3X3))
    costs = [np.bincount(line_labels[on_ridge], level[on_ridge], count) for level in distances]
    return np.where(is_thin, np.argmin(costs, axis=0)[line_labels], level_indices)
