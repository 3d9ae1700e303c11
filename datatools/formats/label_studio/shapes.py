"""Conversion of Label Studio regions to shapes. Coordinates are percentages of the image size."""

import math

import msgspec

from datatools.formats import shape_builders
from datatools.formats.shape_builders import Coordinate
from datatools.formats.source import Annotation, Problem, Shape
from datatools.io.image_repair import MAX_PIXELS

_Labels = list[str | int] | None


class RegionValue(msgspec.Struct, gc=False):
    x: Coordinate | None = None
    y: Coordinate | None = None
    width: Coordinate | None = None
    height: Coordinate | None = None
    rotation: Coordinate | None = None  # degrees, about (x, y)
    across: Coordinate | None = msgspec.field(default=None, name="radiusX")
    down: Coordinate | None = msgspec.field(default=None, name="radiusY")
    points: list[tuple[Coordinate, Coordinate]] | None = None
    rle: list[int] | None = None
    rectanglelabels: _Labels = None
    polygonlabels: _Labels = None
    ellipselabels: _Labels = None
    brushlabels: _Labels = None
    keypointlabels: _Labels = None
    labels: _Labels = None  # from a separate Labels control
    # Only in JSON-MIN.
    original_width: Coordinate | None = None
    original_height: Coordinate | None = None

    @property
    def has_geometry(self) -> bool:
        return bool(self.points or self.rle) or self.x is not None

    def get_labels(self) -> list[str | int]:
        tool_labels = self.rectanglelabels or self.polygonlabels or self.ellipselabels or self.brushlabels
        return tool_labels or self.keypointlabels or self.labels or []


class StudioResult(msgspec.Struct, gc=False):
    value: RegionValue | None = None
    original_width: Coordinate | None = None
    original_height: Coordinate | None = None
    id: str | int | None = None
    type: str = ""
    origin: str | None = None
    score: float | None = None
    item_index: int | None = None


def read_regions(results: list[StudioResult], score: float | None, annotation: Annotation) -> None:
    """Append shapes to `annotation`. A region has one result per control, all with the same id."""
    regions = [(r, r.value) for r in results if r.value and (r.value.has_geometry or "labels" in r.type)]
    sides = {(round(r.original_width or 0), round(r.original_height or 0)) for r, _ in regions}
    sizes = [size for size in sides if min(size) > 1]
    if len(sizes) > 1 or any(result.item_index for result, _ in regions):
        message = "has a task that labels several images. Give each image its own task."
        annotation.problem = Problem("ambiguous-image", message)
        return
    annotation.size = sizes[0] if sizes else None
    annotation.normalised = not sizes
    labelled_ids = {result.id for result, value in regions if value.get_labels()} - {None}
    for result, value in regions:
        default_label = "" if "labels" in result.type or labelled_ids else shape_builders.DEFAULT_CLASS
        for label in value.get_labels() or ([] if result.id in labelled_ids else [default_label]):
            shape = _build_shape(str(label), value, annotation.size)
            if annotation.guessed:
                shape.score = score if result.score is None else result.score
            annotation.shapes.append(shape)


def _build_shape(label: str, value: RegionValue, size: tuple[int, int] | None) -> Shape:
    width, height = size or (1, 1)
    scale_x, scale_y = width / 100, height / 100
    if value.points:
        return shape_builders.build_polygon(label, [(x * scale_x, y * scale_y) for x, y in value.points])
    if size is None and (value.rle or value.rotation or value.across is not None):
        return shape_builders.build_invalid_shape(label, "has no original_width and original_height. Add them.")
    if value.rle:
        return _build_brush_shape(label, value.rle, width, height)
    if value.x is None or value.y is None:
        return shape_builders.build_invalid_shape(
            label, "is not a rectangle, polygon, ellipse or brush. Draw it as one."
        )
    x, y, angle = value.x * scale_x, value.y * scale_y, math.radians(value.rotation or 0)
    if value.across is not None and value.down is not None:
        return shape_builders.build_ellipse(label, (x, y), value.across * scale_x, value.down * scale_y, angle)
    if value.width is None or value.height is None:
        return shape_builders.build_point(label)
    end = (x + value.width * scale_x, y + value.height * scale_y)
    return shape_builders.build_rectangle(label, (x, y), end, angle, (x, y))


def _build_brush_shape(label: str, packed: list[int], width: int, height: int) -> Shape:
    from datatools.core.masks import mask_to_outline  # needs NumPy
    from datatools.formats.label_studio.rle import decode_brush_rle

    try:
        if width * height > MAX_PIXELS:
            raise ValueError
        return shape_builders.build_outline_shape(label, mask_to_outline(decode_brush_rle(packed, width, height)))
    except ValueError:
        return shape_builders.build_invalid_shape(label, "has a brush mask that does not fit its image. Draw it again.")
