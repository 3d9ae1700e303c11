"""Box coordinate formats (xywh, xyxy, cxcywh), and which of them fit an image.

A reader calls `build_box_shape` and records the format it assumed in `Annotation.box_format`.
`ingest/box_format_inference.py` then infers the format of the whole source.
"""

import math
from collections.abc import Sequence
from typing import get_args

import msgspec

from datatools.core.errors import UsageError
from datatools.core.outlines import Box, BoxFormat, Outline, box_to_corners
from datatools.formats.source import Annotation, Problem, Shape

BOX_FORMATS: tuple[BoxFormat, ...] = get_args(BoxFormat)
BOX_FORMAT_DESCRIPTIONS: dict[BoxFormat, str] = {
    "xywh": "xywh (left, top, width, height)",
    "xyxy": "xyxy (two corners)",
    "cxcywh": "cxcywh (centre, width, height)",
}
MAX_MISFIT_FRACTION = 0.02  # of boxes, which may be out of bounds even in the correct format
NOT_NORMALIZED = Problem(
    "unreadable-row",
    "is not normalized to 0..1. Divide by the image width and height or, if these are pixels,"
    " convert with --box-format.",
)

_BOUNDS_TOLERANCE = 0.01  # fraction of the image side
_ROUNDING_TOLERANCE_PIXELS = 2.0  # many tools derive the box from the rasterized polygon
_OUTLINE_MISMATCH = Problem("box-misses-outline", "has a box that does not fit its outline. Correct it, or remove one.")
_NEGATIVE_SIZE = Problem("unusable-shape", "has a negative width or height. Correct it.")


class BoxFormatFit(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """How many of one image's boxes are invalid in each box format."""

    box_format: BoxFormat
    box_count: int
    misfits: tuple[int, int, int]  # in the order of BOX_FORMATS
    swapped: bool  # read as xyxy, a box has x2 < x1 or y2 < y1
    is_normalized: bool

    def count_misfits(self, box_format: BoxFormat) -> int:
        return self.misfits[BOX_FORMATS.index(box_format)]


def parse_box_format(name: str | None) -> BoxFormat | None:
    for box_format in BOX_FORMATS:
        if name == box_format:
            return box_format
    if name is not None:
        raise UsageError(f"--box-format is {' or '.join(BOX_FORMAT_DESCRIPTIONS.values())}, not '{name}'.")
    return None


def convert_to_xyxy(raw_box: Box, box_format: BoxFormat) -> Box:
    a, b, c, d = raw_box
    if box_format == "xyxy":
        return raw_box if a <= c and b <= d else (min(a, c), min(b, d), max(a, c), max(b, d))
    if box_format == "xywh":
        return a, b, a + c, b + d
    return a - c / 2, b - d / 2, a + c / 2, b + d / 2


def rotate_box(box: Box, degrees: float) -> Outline:
    """Rotate `box` clockwise about its centre."""
    x, y = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(px - x, py - y) for px, py in box_to_corners(box)]
    points = [(x + dx * cos - dy * sin, y + dx * sin + dy * cos) for dx, dy in offsets]
    return Outline("rotated", [points])


def build_box_shape(label: str, raw_box: Box, box_format: BoxFormat, rotation: float = 0.0) -> Shape:
    return _set_box(Shape(label, numbers=raw_box, rotation=rotation), raw_box, box_format)


def _set_box(shape: Shape, raw_box: Box, box_format: BoxFormat) -> Shape:
    shape.box = convert_to_xyxy(raw_box, box_format)
    if shape.rotation:
        shape.outline = rotate_box(shape.box, shape.rotation)
        shape.box = shape.outline.bounds()
    return shape


def estimate_box_format(boxes: Sequence[Box]) -> tuple[BoxFormat, bool]:
    """Return the likely format of `boxes`, and whether they are normalized to 0..1."""
    max_misfits = MAX_MISFIT_FRACTION * len(boxes)
    is_ordered = sum(a > c or b > d for a, b, c, d in boxes) <= max_misfits
    is_normalized = bool(boxes) and sum(max(box) > 1 + _BOUNDS_TOLERANCE for box in boxes) <= max_misfits
    return "xyxy" if is_ordered else "xywh", is_normalized


def apply_box_format(annotation: Annotation, box_format: BoxFormat) -> None:
    """Reinterpret the raw box values of `annotation` as `box_format`, in place."""
    for shape in annotation.shapes:
        if shape.numbers:
            _set_box(shape, shape.numbers, box_format)
        if shape.problem == NOT_NORMALIZED:
            shape.problem, annotation.normalised = None, False
    annotation.box_format = box_format


def has_undeclared_normalization(annotation: Annotation) -> bool:
    """Return whether all coordinates lie in 0..1 although the format specifies pixels."""
    values: list[float] = []
    for shape in () if annotation.normalised else annotation.shapes:
        outline = shape.outline
        if shape.problem:
            continue
        if outline and not shape.numbers:
            coordinates = [value for part in outline.parts for value in part[0]]
            if max(coordinates) > 1 + _BOUNDS_TOLERANCE or outline.kind not in ("polygon", "rotated"):
                return False
        values += shape.numbers or shape.box
        if max(values[-4:]) > 1 + _BOUNDS_TOLERANCE or shape.rotation:
            return False
    return any(value % 1 for value in values)


def measure_box_format_fit(annotation: Annotation, size: tuple[int, int]) -> BoxFormatFit | None:
    """Return the fit, or None without raw box values. Set `problem` on each invalid shape."""
    if (box_format := annotation.box_format) is None:
        return None
    width, height = (1, 1) if annotation.normalised else size
    left, top = -_BOUNDS_TOLERANCE * width, -_BOUNDS_TOLERANCE * height
    right, bottom = width - left, height - top
    box_count = xywh_misfits = xyxy_misfits = cxcywh_misfits = 0
    swapped = False
    for shape in annotation.shapes:
        if shape.numbers is None or shape.problem:
            continue
        a, b, c, d = raw_box = shape.numbers
        has_size = c >= 0 and d >= 0
        fits = [
            has_size and left <= a and top <= b and a + c <= right and b + d <= bottom,
            left <= a <= c <= right and top <= b <= d <= bottom,
            has_size and left + c / 2 <= a <= right - c / 2 and top + d / 2 <= b <= bottom - d / 2,
        ]
        if shape.rotation:
            fits = [True] * 3  # the unrotated box may extend outside the image
        elif shape.outline:
            outline_box = shape.outline.bounds()
            fits = [_is_same_box(outline_box, convert_to_xyxy(raw_box, f), size, annotation) for f in BOX_FORMATS]
            shape.problem = None if fits[BOX_FORMATS.index(box_format)] else _OUTLINE_MISMATCH
        elif fits[1] and shape.area and _is_area_between_corners(shape.area, raw_box):
            fits = [False, True, False]
        if box_format != "xyxy" and not has_size:
            shape.problem = _NEGATIVE_SIZE
        swapped = swapped or (box_format == "xyxy" and (a > c or b > d))
        box_count += 1
        xywh_misfits += not fits[0]
        xyxy_misfits += not fits[1]
        cxcywh_misfits += not fits[2]
    misfits = (xywh_misfits, xyxy_misfits, cxcywh_misfits)
    return BoxFormatFit(box_format, box_count, misfits, swapped, annotation.normalised) if box_count else None


def _is_area_between_corners(area: float, raw_box: Box) -> bool:
    a, b, c, d = raw_box
    return math.isclose(area, (c - a) * (d - b), rel_tol=1e-3) and area < 0.9 * c * d


def _is_same_box(first: Box, second: Box, size: tuple[int, int], annotation: Annotation) -> bool:
    """Return whether the boxes match within a tolerance. Either may be clipped to the image."""
    width, height = (1, 1) if annotation.normalised else size
    tolerance = _ROUNDING_TOLERANCE_PIXELS * width / size[0] + max(first[2] - first[0], first[3] - first[1]) / 4
    return all(
        abs(a - b) <= tolerance or abs(min(max(a, 0), limit) - min(max(b, 0), limit)) <= tolerance
        for a, b, limit in zip(first, second, (width, height) * 2, strict=True)
    )
