"""Extract the branched centre line of an elongated region by skeletonization."""

from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from datatools.core.geometry import Region
from datatools.io.images import Pixels
from datatools.measurement.calibration import Points

_WORKING_WIDTH_PX = 6  # wider regions are downscaled, since thinning takes a pass per pixel
_TILE_PX = 128
_MAX_SPUR_RADII = 3  # a shorter branch is an artefact of the outline


@dataclass(frozen=True)
class Branch:
    points: Points  # about a pixel apart
    radius: float  # maximum distance in pixels from the centre line to the crack


def resample_path(points: Points) -> Points:
    """Resample the path at a spacing of about one pixel."""
    arc_lengths = np.concatenate(([0], np.hypot(*np.diff(points, axis=0).T).cumsum()))
    positions = np.linspace(0, arc_lengths[-1], max(round(arc_lengths[-1]), 1) + 1)
    return np.column_stack([np.interp(positions, arc_lengths, values) for values in points.T])


def smooth_path(points: Points, sigma: float) -> Points:
    """Apply Gaussian smoothing that preserves the endpoints."""
    radius = min(round(3 * sigma), len(points) - 1)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    padded = np.pad(points, ((radius, radius), (0, 0)), "reflect", reflect_type="odd")
    return np.column_stack([np.convolve(v, kernel / kernel.sum(), "valid") for v in padded.T])


def extract_centre_line(region: Region) -> list[Branch]:
    scale = min(_WORKING_WIDTH_PX / (2 * region.area / region.length), 1)
    origin = np.array(region.bounds[:2]) - 2 / scale
    radii = _compute_skeleton(_rasterize_region(region, origin, scale))
    paths = _merge_segments([(a, b) for a in radii for b in _find_forward_neighbours(a, radii)])
    degrees = Counter(end for path in paths for end in (path[0], path[-1]))

    def is_spur(path: list[tuple[int, int]]) -> bool:
        tip, root = sorted((path[0], path[-1]), key=degrees.__getitem__)
        return degrees[tip] == 1 < degrees[root] and len(path) < _MAX_SPUR_RADII * radii[root] + 2

    paths = _merge_segments([path for path in paths if not is_spur(path)] or paths)
    degrees = Counter(end for path in paths for end in (path[0], path[-1]))
    branches = []
    for path in paths:
        radius = float(np.percentile([radii[pixel] for pixel in path], 90))
        # Thinning bends towards a corner at each free end, so trim it and extrapolate linearly.
        trim = min(round(radius), (len(path) - 2) // 3)
        free_ends = [degrees[end] == 1 for end in (path[0], path[-1])]
        trunk = np.array(path[trim * free_ends[0] : len(path) - trim * free_ends[1]], np.float64)
        points = origin + (smooth_path(trunk, 2) + 0.5) / scale
        for is_free in free_ends:
            points = (_extend_to_boundary(points, region, 4 * radius / scale) if is_free else points)[::-1]
        branches.append(Branch(resample_path(points), radius / scale + 1))
    return branches


def _rasterize_region(region: Region, origin: Points, scale: float) -> Pixels:
    width, height = ((region.bounds[2:] - origin) * scale + 3).astype(int)
    mask = np.zeros((height, width), np.uint8)
    rings = map(shapely.get_coordinates, shapely.get_rings(shapely.get_parts(region)))
    fixed_point = [np.rint(((ring - origin) * scale - 0.5) * 16).astype(np.int32) for ring in rings]
    cv2.fillPoly(mask, fixed_point, (1,), shift=4)
    return mask


def _compute_skeleton(mask: Pixels) -> dict[tuple[int, int], float]:
    """Return the distance from the outline for each skeleton pixel (x, y).

    The mask is processed in tiles, because a diagonal crack leaves most of its box empty.
    """
    from skimage.morphology import skeletonize  # slow to import

    radii: dict[tuple[int, int], float] = {}
    for top in range(0, mask.shape[0], _TILE_PX):
        filled = np.flatnonzero(mask[top : top + _TILE_PX].max(axis=0))
        for left in (np.unique(filled // _TILE_PX) * _TILE_PX).tolist():
            margin, max_distance = 0, _WORKING_WIDTH_PX + 0.0
            while margin < min(2 * max_distance, max(mask.shape)):
                margin = 2 * margin or 16
                x, y = max(left - margin, 0), max(top - margin, 0)
                tile = mask[y : top + _TILE_PX + margin, x : left + _TILE_PX + margin]
                distances = cv2.distanceTransform(tile, cv2.DIST_L2, 3)
                max_distance = float(distances.max())
            rows, columns = np.nonzero(skeletonize(tile.astype(bool)))
            in_tile = ((columns + x) // _TILE_PX == left // _TILE_PX) & ((rows + y) // _TILE_PX == top // _TILE_PX)
            pixels = zip((columns[in_tile] + x).tolist(), (rows[in_tile] + y).tolist(), strict=True)
            radii.update(zip(pixels, distances[rows[in_tile], columns[in_tile]].tolist(), strict=True))
    return radii


def _find_forward_neighbours(pixel: tuple[int, int], skeleton: dict[tuple[int, int], float]) -> list[tuple[int, int]]:
    """Return neighbours to the right and below; diagonals only if not joined by a 4-neighbour."""
    x, y = pixel
    candidates = [(x + 1, y), (x, y + 1)]
    if (x, y + 1) not in skeleton:
        candidates += [(x + side, y + 1) for side in (-1, 1) if (x + side, y) not in skeleton]
    return [other for other in candidates if other in skeleton]


def _merge_segments(segments: list) -> list[list[tuple[int, int]]]:
    """Merge `segments` into paths that run between junctions and endpoints."""
    if not segments:
        return []
    segment_ids = np.repeat(np.arange(len(segments)), list(map(len, segments)))
    lines = shapely.linestrings([pixel for segment in segments for pixel in segment], indices=segment_ids)
    merged = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines)))
    paths = (shapely.get_coordinates(line).astype(int).T.tolist() for line in merged)
    return [list(zip(*path, strict=True)) for path in paths]


def _extend_to_boundary(points: Points, region: Region, max_length: float) -> Points:
    """Extrapolate the start of the path to the boundary of `region`, by at most `max_length`."""
    outwards = points[0] - points[min(6, len(points) - 1)]
    ray = points[0] + np.outer(np.arange(0, max_length, 0.5), outwards / max(np.hypot(*outwards), 1e-9))
    inside_count = int(np.argmin([*shapely.contains_xy(region, *ray.T), False]))
    return np.vstack((ray[inside_count - 1], points)) if inside_count > 1 else points
