"""Conversion of one CVAT XML element to a `Shape`."""

import math
from collections.abc import Iterable

import msgspec

from datatools.core.outlines import Outline, Point, box_to_corners, compute_bounds
from datatools.formats import prelabel_marker, shape_builders
from datatools.formats.shape_builders import Coordinate
from datatools.formats.source import Shape
from datatools.io.image_repair import MAX_PIXELS

Element = dict[str, str]  # XML attributes, the tag under "", and <attribute>s under "@name"

PRELABEL_TAG = "unchecked"  # tags an image whose shapes are pre-labels, and stores their digest

_decode_points = msgspec.json.Decoder(list[tuple[Coordinate, Coordinate]]).decode


def parse_cvat_shape(element: Element) -> Shape:
    label = element.get("label", "")
    try:
        shape = _build_shape(label, element)
    except (KeyError, ValueError):
        message = f"is a <{element['']}> with missing or invalid numbers. Draw it again."
        return shape_builders.build_invalid_shape(label, message)
    if (group := element.get("group_id", "0")) != "0":
        shape.group = group
    return shape


def hash_cvat_shapes(shapes: Iterable[Shape]) -> str:
    """Return a digest that survives a CVAT import and export, but changes if a shape is edited."""
    return prelabel_marker.hash_shapes(
        (f"{s.label} {s.outline.pixels}", s.outline.parts[0]) if s.outline else (s.label, box_to_corners(s.box))
        for s in shapes
    )


def _build_shape(label: str, element: Element) -> Shape:
    match element[""]:
        case "polygon":
            return shape_builders.build_polygon(label, _parse_points(element["points"]))
        case "box":
            x1, y1, x2, y2 = _parse_numbers(element, "xtl", "ytl", "xbr", "ybr")
            return shape_builders.build_rectangle(label, (x1, y1), (x2, y2), _parse_angle(element))
        case "polyline":
            return shape_builders.build_line(label, _parse_points(element["points"]))
        case "ellipse":
            x, y, radius_x, radius_y = _parse_numbers(element, "cx", "cy", "rx", "ry")
            return shape_builders.build_ellipse(label, (x, y), radius_x, radius_y, _parse_angle(element))
        case "mask":
            return shape_builders.build_outline_shape(label, _decode_mask(element))
        case "cuboid":
            names = [f"{corner}{face}" for corner in ("tl", "bl", "tr", "br") for face in "12"]
            xs, ys = (_parse_numbers(element, *(axis + name for name in names)) for axis in "xy")
            return Shape(label, compute_bounds(list(zip(xs, ys, strict=True))))
        case "points" | "skeleton":
            return shape_builders.build_point(label)
    message = f"is a {element['']}, which is not read. Export it as 'CVAT for images 1.1'."
    return shape_builders.build_invalid_shape(label, message)


def _parse_numbers(element: Element, *keys: str) -> list[float]:
    return _require_finite([float(element[key]) for key in keys])


def _require_finite(values: list[float]) -> list[float]:
    if not sum(map(abs, values)) < 1e12:
        raise ValueError
    return values


def _parse_angle(element: Element) -> float:
    return math.radians(_parse_numbers(element, "rotation")[0]) if "rotation" in element else 0


def _parse_points(text: str) -> list[Point]:
    """Parse "x,y;x,y" by rewriting it as JSON, which is several times faster."""
    return _decode_points(f"[[{text.strip().removesuffix(';').replace(';', '],[')}]]")


def _decode_mask(element: Element) -> Outline | None:
    """Decode a row-major RLE, relative to the mask's box, whose first run is background."""
    from datatools.core import masks  # needs NumPy

    left, top, width, height = map(round, _parse_numbers(element, "left", "top", "width", "height"))
    runs = [int(run) for run in element["rle"].split(",")]
    if sum(runs) == (width + 1) * (height + 1):  # CVAT 2.3 wrote each side minus one
        width, height = width + 1, height + 1
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise ValueError
    return masks.mask_to_outline(masks.decode_mask(width, height, runs).T, left, top)
