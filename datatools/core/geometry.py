"""Convert outlines to Shapely regions, and transform them with their image or box."""

import math
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import numpy as np
import shapely
from msgspec.structs import replace
from numpy.typing import ArrayLike, NDArray

from datatools.core.outlines import BOX_TOLERANCE_PIXELS, Box, Outline, Ring, box_to_corners

Region: TypeAlias = shapely.Geometry
Matrix = NDArray[np.float64]  # 3 x 3 homography, applied to (x, y, 1)
Geometry = tuple[Box, Outline | None]

_QUAD_SEGMENTS = 8  # segments per quarter circle
_MAX_ANISOTROPY = 0.01  # up to this relative difference in scale, a circle stays a circle
_MAX_COORDINATE = 1e6  # pixels; keeps an outlier from overflowing


def build_region(box: Box, outline: Outline | None) -> Region:
    if outline is None:
        return shapely.box(*box)
    if outline.kind == "mask":
        from datatools.core.masks import trace_mask_outline  # needs OpenCV

        outline = trace_mask_outline(outline)
    points = outline.parts[0]
    if outline.kind == "circle":
        return shapely.Point(points[0]).buffer(math.dist(*points), quad_segs=_QUAD_SEGMENTS)
    if outline.kind == "line":
        # The discs have vertices on both axes, so the region touches every side of the box.
        paths = (shapely.LineString(points), shapely.MultiPoint(points))
        return shapely.union_all(shapely.buffer(paths, outline.stroke_width / 2, quad_segs=_QUAD_SEGMENTS))
    holes = outline.holes or [[]] * len(outline.parts)
    parts = [
        shapely.Polygon(np.clip(part, -_MAX_COORDINATE, _MAX_COORDINATE), interiors)
        for part, interiors in zip(outline.parts, holes, strict=True)
        if len(part) > 2
    ]
    return shapely.union_all(shapely.make_valid(parts, method="structure", keep_collapsed=False))


def region_to_outline(region: Region) -> Outline | None:
    """Return a region as a polygon outline, or None if its area is zero."""
    parts = [part for part in shapely.get_parts(shapely.get_parts(region)) if part.area > 0]
    holes = [[list(hole.coords)[:-1] for hole in part.interiors] for part in parts]
    exteriors = [list(part.exterior.coords)[:-1] for part in parts]
    return Outline("polygon", exteriors, holes if any(holes) else []) if parts else None


def union_shapes(shapes: Iterable[Geometry]) -> Outline | None:
    return region_to_outline(shapely.union_all([build_region(*shape) for shape in shapes]))


def is_same_region(first: Geometry, second: Geometry) -> bool:
    """Return whether two shapes cover the same region, up to coordinate rounding."""
    if first[1] == second[1] and first[1] is not None:
        return True
    first_region, second_region = (build_region(*shape) & shapely.box(*shape[0]) for shape in (first, second))
    return bool((first_region ^ second_region).area <= BOX_TOLERANCE_PIXELS / 4 * first_region.length)


def fit_outline_to_box(outline: Outline, old_box: Box, new_box: Box) -> Outline:
    """Translate and scale `outline` by the transform that maps `old_box` to `new_box`."""
    start, end = np.reshape(old_box, (2, 2)), np.reshape(new_box, (2, 2))
    scale = (end[1] - end[0]) / (start[1] - start[0])
    if outline.kind == "line":
        # Stroke width is isotropic, so the path absorbs the rest of the scaling.
        width = outline.stroke_width * float(scale.min())
        start += np.outer((0.5, -0.5), (outline.stroke_width,) * 2)
        end = end + np.outer((0.5, -0.5), (width,) * 2)
        spans = start[1] - start[0]
        scale = np.divide(end[1] - end[0], spans, out=scale, where=spans > BOX_TOLERANCE_PIXELS)
        return _set_stroke_width(_project_outline(outline, _build_scale_matrix(scale, start, end)), width)
    return transform_outline(outline, _build_scale_matrix(scale, start, end))


def _build_scale_matrix(scale: np.ndarray, start: np.ndarray, end: np.ndarray) -> Matrix:
    matrix = np.diag([*scale, 1])
    matrix[:2, 2] = np.mean(end, axis=0) - scale * np.mean(start, axis=0)
    return matrix


def transform_outline(outline: Outline, matrix: Matrix) -> Outline:
    """Apply `matrix`. The result is a polygon if the outline's kind cannot represent it."""
    if outline.kind == "polygon":
        return _project_outline(outline, matrix)
    max_scale, min_scale = np.linalg.svd(matrix[:2, :2], compute_uv=False).tolist()
    is_affine = not matrix[2, :2].any()
    if outline.kind == "mask":
        keeps_kind = is_affine and not matrix[[0, 1], [1, 0]].any() and matrix.diagonal().min() > 0
    else:
        keeps_kind = is_affine and max_scale - min_scale <= _MAX_ANISOTROPY * max_scale
    if not keeps_kind:
        region = region_to_outline(build_region(outline.bounds(), outline))
        outline = region or Outline("polygon", outline.parts)
    if outline.kind == "line":
        outline = _set_stroke_width(outline, outline.stroke_width * (max_scale + min_scale) / 2)
    return _project_outline(outline, matrix)


def _set_stroke_width(line: Outline, width: float) -> Outline:
    return line if abs(width - line.stroke_width) < BOX_TOLERANCE_PIXELS else replace(line, line_width=width)


def _project_outline(outline: Outline, matrix: Matrix) -> Outline:
    def project_ring(points: Ring) -> Ring:
        return list(map(tuple, project_points(points, matrix).round(6).tolist()))

    holes = [list(map(project_ring, interiors)) for interiors in outline.holes]
    return replace(outline, parts=list(map(project_ring, outline.parts)), holes=holes)


def project_points(points: ArrayLike, matrix: NDArray[np.floating]) -> NDArray[np.float64]:
    """Apply a homography to `points` of shape (n, 2)."""
    mapped = np.asarray(points) @ matrix[:, :2].T + matrix[:, 2]
    return mapped[:, :2] / mapped[:, 2:]


def transform_shapes(
    shapes: Iterable[Geometry], matrix: Matrix, visible: Region
) -> Iterator[tuple[Geometry, float] | None]:
    """Transform each shape and clip it to `visible`. Yield (shape, visible fraction) or None."""
    padded = visible.buffer(BOX_TOLERANCE_PIXELS, join_style="mitre")
    shapely.prepare(padded)
    low, high = visible.bounds[:2] * 2, visible.bounds[2:] * 2
    for box, outline in shapes:
        warped = transform_outline(outline or Outline("rotated", [box_to_corners(box)]), matrix)
        is_simple_ring = outline and warped.is_single_ring and len(warped.parts[0]) > 2
        if is_simple_ring and padded.covers(shapely.linearrings(warped.parts[0])):
            # Fast path for a fully visible ring: no area computation is needed.
            x1, y1, x2, y2 = np.clip(warped.bounds(), low, high).tolist()
            yield ((x1, y1, x2, y2), warped), 1.0
            continue
        if not (region := build_region(box, warped)).area:  # fall back to the box
            outline, warped = (None, transform_outline(Outline("rotated", [box_to_corners(box)]), matrix))
            region = build_region(box, warped)
        if not (clipped := region & visible).area:
            yield None
            continue
        box = clipped.bounds
        if not padded.covers(region):
            warped = region_to_outline(clipped) or warped
            box = warped.bounds()
        is_box = outline is None and clipped.area > (1 - 1e-4) * clipped.envelope.area
        yield (box, None if is_box else warped), min(clipped.area / region.area, 1.0)
