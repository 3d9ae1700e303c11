"""Tile layout for large photos."""

import math

import numpy as np
import shapely
import xxhash
from numpy.typing import NDArray

from datatools.core.cropping import ObjectCropper
from datatools.core.dataset import Sample
from datatools.core.objects import Objects
from datatools.core.outlines import Window
from datatools.core.settings import DEFAULT_TILE_OVERLAP, TileSettings

_SLIVER_FRACTION = 1 / 64  # of the tile size; a shallower part of an object is unrecognizable
_SHIFTS = (1, -1, 2, -2)  # in multiples of the sliver depth


def compute_tile_grid(
    photo_size: tuple[int, int], tile_size: tuple[int, int], overlap: float = DEFAULT_TILE_OVERLAP
) -> NDArray[np.int64]:
    """Return evenly spaced `xyxy` windows inside the photo, in row-major order. Neighbours overlap
    by at least the fraction `overlap` of a side."""
    spans = []
    for length, side in zip(photo_size, map(min, photo_size, tile_size), strict=True):
        steps = math.ceil((length - side) / (side * (1 - overlap)))
        spans.append([(start, start + side) for start in np.linspace(0, length - side, steps + 1, dtype=int)])
    return np.array([(x1, y1, x2, y2) for y1, y2 in spans[1] for x1, x2 in spans[0]])


def plan_tiles(photo: Sample, settings: TileSettings) -> list[tuple[Window, Objects]]:
    """Return the training windows, each with its objects in window coordinates."""
    cropper = ObjectCropper(photo.objects)
    return [(window, cropper.crop_objects(window)) for window in select_tile_windows(photo, settings, cropper)]


def select_tile_windows(photo: Sample, settings: TileSettings, cropper: ObjectCropper | None = None) -> list[Window]:
    """Select all windows with objects and a fraction of the rest. A small photo is one window."""
    cropper = cropper or ObjectCropper(photo.objects)
    grid = compute_tile_grid((photo.width, photo.height), (settings.size,) * 2, settings.overlap).tolist()
    if len(grid) == 1:
        return [(0, 0, photo.width, photo.height)]
    selected, empty = set(), {}
    for index, (x1, y1, x2, y2) in enumerate(grid):
        window = _minimize_slivers((x1, y1, x2, y2), photo, settings, cropper)
        if cropper.find_contained_rows(window) or cropper.clip_partial_objects(window):
            selected.add(window)
        else:
            empty[_hash_to_fraction(photo, index)] = window
    # Stochastic rounding keeps the overall fraction correct when photos have few empty tiles.
    empty_count = math.floor(settings.empty * len(empty) + _hash_to_fraction(photo, -1))
    return sorted(selected | {empty[key] for key in sorted(empty)[:empty_count]})


def _hash_to_fraction(photo: Sample, index: int) -> float:
    """Return a deterministic value in [0, 1), so that an edit replaces few tiles."""
    return xxhash.xxh32_intdigest(f"{photo.name}/{index}".encode(errors="replace")) / 2**32


def _minimize_slivers(window: Window, photo: Sample, settings: TileSettings, cropper: ObjectCropper) -> Window:
    """Shift `window` to minimize the count of slivers. Coverage stays complete: a window on the
    photo's border stays on it, and no shift exceeds a quarter of the overlap."""
    depth = math.ceil(settings.size * _SLIVER_FRACTION)
    max_shift = settings.size * settings.overlap / 4
    best_count = _count_slivers(window, depth, cropper)
    for axis, length in enumerate((photo.width, photo.height)):
        x1, y1, x2, y2 = window
        limit = min(max_shift, window[axis], length - window[axis + 2])
        for step in (shift * depth for shift in _SHIFTS):
            if best_count and abs(step) <= limit:
                dx, dy = (0, step) if axis else (step, 0)
                candidate = (x1 + dx, y1 + dy, x2 + dx, y2 + dy)
                if (sliver_count := _count_slivers(candidate, depth, cropper)) < best_count:
                    window, best_count = candidate, sliver_count
    return window


def _count_slivers(window: Window, depth: int, cropper: ObjectCropper) -> int:
    x1, y1, x2, y2 = window
    if not (parts := list(cropper.clip_partial_objects(window).values())):
        return 0
    inner = shapely.box(x1 + depth, y1 + depth, x2 - depth, y2 - depth)
    return int((~shapely.intersects(parts, inner)).sum())
