"""Constructors of `Shape` for labelling tools' primitives. Angles are clockwise, in radians."""

import math
from typing import Annotated

import msgspec

from datatools.core.findings import Finding
from datatools.core.outlines import Outline, Point, box_to_corners, compute_bounds
from datatools.formats.source import Problem, Shape

Coordinate = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # the bounds also reject NaN

DEFAULT_CLASS = "object"  # for a source without class names

_ELLIPSE_VERTEX_COUNT = 32
_RECTANGLE_TOLERANCE = 0.02  # fraction of the diagonal; corners are rounded to integer pixels


def report_unnamed_classes(file: str) -> Finding:
    message = (
        f"names no classes, so all are called '{DEFAULT_CLASS}'. To name them,"
        " convert with --rename"
        f" {DEFAULT_CLASS}=NAME"
    )
    return Finding("unnamed-classes", "note", (file,), message)


def build_outline_shape(label: str, outline: Outline | None) -> Shape:
    """If `outline` is None the shape has no area, which validation reports."""
    return Shape(label, outline.bounds(), outline) if outline else Shape(label)


def build_invalid_shape(label: str, message: str) -> Shape:
    return Shape(label, problem=Problem("unusable-shape", message))


def build_point(label: str) -> Shape:
    message = "is a point, which has no box, so it is dropped. Draw a box or polygon."
    return Shape(label, problem=Problem("point", message, is_warning=True))


def build_polygon(label: str, points: list[Point], holes: list[list[Point]] | None = None) -> Shape:
    if len(points) < 3:
        return Shape(label)
    holes = holes and [hole for hole in holes if len(hole) > 2]
    return Shape(label, compute_bounds(points), Outline("polygon", [points], [holes] if holes else []))


def build_line(label: str, points: list[Point]) -> Shape:
    return build_outline_shape(label, Outline("line", [points]) if len(set(points)) > 1 else None)


def build_quadrilateral(label: str, points: list[Point]) -> Shape:
    return build_outline_shape(label, Outline("rotated" if is_rectangle(points) else "polygon", [points]))


def is_rectangle(points: list[Point], tolerance: float | None = None) -> bool:
    """Return whether the diagonals have equal length and bisect each other."""
    a, b, c, d = points
    diagonal = math.dist(a, c)
    midpoint_distance = math.dist((a[0] + c[0], a[1] + c[1]), (b[0] + d[0], b[1] + d[1])) / 2
    return max(midpoint_distance, abs(diagonal - math.dist(b, d))) <= (tolerance or _RECTANGLE_TOLERANCE * diagonal)


def build_rectangle(label: str, start: Point, end: Point, angle: float = 0, pivot: Point | None = None) -> Shape:
    """Rotate by `angle` about `pivot`, which defaults to the centre."""
    box = compute_bounds([start, end])
    if not angle % math.tau or box[0] == box[2] or box[1] == box[3]:
        return Shape(label, box)
    pivot = pivot or ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    return build_outline_shape(label, Outline("rotated", [_rotate_points(box_to_corners(box), pivot, angle)]))


def build_ellipse(label: str, centre: Point, radius_x: float, radius_y: float, angle: float = 0) -> Shape:
    x, y = centre
    if min(radius_x, radius_y) <= 0:
        return Shape(label)
    if math.isclose(radius_x, radius_y, rel_tol=1e-6):
        return build_outline_shape(label, Outline("circle", [[centre, (x + radius_x, y)]]))
    cos, sin = math.cos(angle), math.sin(angle)
    # Add a vertex at each axis extreme, so that the polygon has the ellipse's bounding box.
    extreme_angles = (math.atan2(-radius_y * sin, radius_x * cos), math.atan2(radius_y * cos, radius_x * sin))
    angles = [n * math.tau / _ELLIPSE_VERTEX_COUNT for n in range(_ELLIPSE_VERTEX_COUNT)]
    angles += ((theta + offset) % math.tau for theta in extreme_angles for offset in (0, math.pi))
    vertices = [
        (x + radius_x * math.cos(theta), y + radius_y * math.sin(theta))
        for theta in sorted({round(theta, 6) for theta in angles})
    ]
    return build_polygon(label, _rotate_points(vertices, centre, angle))


def _rotate_points(points: list[Point], pivot: Point, angle: float) -> list[Point]:
    """Round the result: sin and cos vary in the last digits between machines; digests must not."""
    cos, sin, (x, y) = math.cos(angle), math.sin(angle), pivot
    offsets = ((px - x, py - y) for px, py in points)
    return [(round(x + dx * cos - dy * sin, 6) + 0.0, round(y + dx * sin + dy * cos, 6) + 0.0) for dx, dy in offsets]
