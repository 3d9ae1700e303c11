"""Conversion of multi-part, holed or out-of-bounds outlines to rings and rotated rectangles."""

from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from datatools.core.geometry import build_region, region_to_outline
from datatools.core.outlines import Box, Outline, Ring, box_to_corners

Vertices = NDArray[np.float64]  # (corners, 2), in pixels

_MAX_SEARCH_VERTICES = 1000  # per ring, in the search for the shortest bridge


def clip_to_rings(box: Box, outline: Outline) -> list[Ring]:
    if not outline.is_single_ring:
        polygon = region_to_outline(shapely.orient_polygons(build_region(box, outline)))
        outline = polygon or Outline("polygon", [box_to_corners(box)])
    holes = outline.holes or [[]] * len(outline.parts)
    parts = zip(outline.parts, holes, strict=True)
    return [to_ring(_clip_ring(bridge_rings([exterior, *interiors]), box)) for exterior, interiors in parts]


def to_ring(points: Vertices) -> Ring:
    return list(map(tuple, points.tolist()))


def bridge_rings(rings: Sequence[Ring]) -> Vertices:
    """Merge `rings` into one, joining each by a zero-width bridge at the nearest vertex pair."""
    parts = [np.array(ring, float) for ring in rings]
    ring = parts[0]
    for part in parts[1:]:
        strides = [len(points) // _MAX_SEARCH_VERTICES + 1 for points in (ring, part)]
        distances = np.linalg.norm(ring[:: strides[0], None] - part[None, :: strides[1]], axis=2)
        ring_index, part_index = np.multiply(np.unravel_index(distances.argmin(), distances.shape), strides)
        ring = np.concatenate([ring[: ring_index + 1], part[part_index:], part[: part_index + 1], ring[ring_index:]])
    return ring


def fit_rotated_rectangle(box: Box, outline: Outline | None, width: int, height: int) -> Vertices:
    """Return four corners inside the image; Ultralytics drops an image with a corner outside.
    It fits a rectangle to them, so the adjustment with the highest IoU after that fit is chosen."""
    axis_aligned = np.array(box_to_corners(box), float)
    if outline is None:
        return axis_aligned
    size = np.array([width, height])
    quad = np.array(outline.parts[0], float)
    is_inside = outline.is_single_ring and (quad == quad.clip(0, size)).all()
    if not (is_inside and outline.kind == "rotated"):
        visible = shapely.linestrings(quad) if is_inside else build_region(box, outline).convex_hull & shapely.box(*box)
        quad = shapely.get_coordinates(shapely.oriented_envelope(visible))[:4]
        if len(quad) < 4:
            return axis_aligned
    if np.abs(quad - quad.clip(0, size)).max() <= 1e-3:
        return quad.clip(0, size)
    candidates = np.array([*_iter_shifted_quads(quad, size), quad.clip(0, size), axis_aligned])
    fitted, target = (shapely.oriented_envelope(shapely.linestrings(candidates)), shapely.polygons(quad))
    intersection = shapely.area(shapely.intersection(fitted, target))
    return candidates[np.argmax(intersection / (shapely.area(fitted) + target.area - intersection))]


def _clip_ring(ring: Vertices, box: Box) -> Vertices:
    """Project the parts of `ring` outside `box` onto its edge, preserving area and bounds."""
    low, high = np.reshape(box, (2, 2))
    if (ring >= low).all() and (ring <= high).all():
        return ring
    edges = np.roll(ring, -1, axis=0) - ring
    with np.errstate(all="ignore"):
        crossings = np.hstack([(low - ring) / edges, (high - ring) / edges])
    steps = np.sort(np.where((crossings > 0) & (crossings < 1), crossings, np.nan), axis=1)
    steps = np.hstack([np.zeros((len(ring), 1)), steps])
    points = ring[:, None] + steps[..., None] * edges[:, None]
    return points[~np.isnan(steps)].clip(low, high)


def _iter_shifted_quads(quad: Vertices, size: NDArray[np.int64]) -> Iterator[Vertices]:
    """Yield `quad` with its corners moved inside the image along each pair of opposite sides."""
    for neighbours in ([1, 0, 3, 2], [3, 2, 1, 0]):
        sides = quad[neighbours] - quad
        offsets = quad.clip(0, size) - quad
        steps = np.divide(offsets, sides, out=np.zeros_like(sides), where=sides != 0)
        yield (quad + steps.max(axis=1, keepdims=True).clip(0, 1) * sides).clip(0, size)
