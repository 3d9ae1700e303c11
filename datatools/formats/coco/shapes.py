"""Conversion of one COCO annotation to a `Shape`."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec

from datatools.core.outlines import Outline
from datatools.formats.box_formats import build_box_shape
from datatools.formats.source import Problem, Shape
from datatools.io.image_repair import MAX_PIXELS

CocoId = int | str  # a string of digits is converted to int

CROWD_PROBLEM = Problem("crowd", "marks a crowd, not one object, so it is dropped. Box its objects one by one.", True)

_NULL = msgspec.Raw(b"null")


class CocoObject(msgspec.Struct, gc=False):
    """Geometry is decoded later, so that a bad value excludes one image, not the whole file."""

    image_id: CocoId | None = None
    category_id: CocoId | None = None
    iscrowd: bool | float | None = None
    bbox: msgspec.Raw = _NULL
    segmentation: msgspec.Raw = _NULL
    area: Any = None
    attributes: Any = None

    def __post_init__(self) -> None:
        self.image_id = self.image_id and normalize_id(self.image_id)
        self.category_id = self.category_id and normalize_id(self.category_id)


class _Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_decode_box = msgspec.json.Decoder(list[float] | None, strict=False).decode
_decode_segmentation = msgspec.json.Decoder(list[list[float]] | _Rle, strict=False).decode


def normalize_id(raw_id: CocoId) -> CocoId:
    return int(raw_id) if isinstance(raw_id, str) and raw_id.isdecimal() else raw_id


def clear_false_crowd_flags(objects: list[CocoObject]) -> None:
    """Clear `iscrowd` where it only means "RLE mask": in CVAT (has `attributes`) and many scripts.

    True crowds are rare: about one object in a hundred in COCO itself.
    """
    masks = [obj for obj in objects if obj.iscrowd and memoryview(obj.segmentation)[:1] == b"{"]
    are_common = len(masks) >= max(3, len(objects) / 5)
    for obj in masks:
        obj.iscrowd = not are_common and obj.attributes is None


def parse_coco_shape(obj: CocoObject, classes: Mapping[CocoId, str], size: tuple[int, int] | None) -> Shape:
    if obj.category_id is None or obj.category_id not in classes:
        message = f"has category_id {obj.category_id}, which is not among the categories. Add it."
        return Shape("", problem=Problem("class-out-of-range", message))
    label, warning = classes[obj.category_id], None
    attributes = obj.attributes if isinstance(obj.attributes, dict) else None
    if obj.iscrowd:
        return Shape(label, problem=CROWD_PROBLEM)
    try:
        outline = _parse_segmentation(obj.segmentation, size)
    except ValueError as error:
        message = f"has a mask that cannot be read ({error}), so it is a box. Export it again."
        outline, warning = None, Problem("unreadable-mask", message)
    try:
        bbox = _decode_box(obj.bbox)
        raw_rotation = attributes and not outline and attributes.get("rotation")
        rotation = msgspec.convert(raw_rotation, float, strict=False) % 360 if raw_rotation else 0
    except (msgspec.DecodeError, UnicodeDecodeError):
        bbox, outline, rotation = None, None, 0
    if outline and not bbox:
        return Shape(label, outline.bounds(), outline)
    if not bbox or len(bbox) != 4:
        message = "has no bbox of four numbers, or a rotation that is no number. Correct it."
        return Shape(label, problem=Problem("unusable-shape", message))
    shape = build_box_shape(label, (bbox[0], bbox[1], bbox[2], bbox[3]), "xywh", rotation)
    shape.outline, shape.warning = shape.outline or outline, warning
    shape.area = obj.area if isinstance(obj.area, int | float) and obj.area < MAX_PIXELS else None
    return shape


def _parse_segmentation(segmentation: msgspec.Raw, size: tuple[int, int] | None) -> Outline | None:
    try:
        rings = _decode_segmentation(segmentation)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    if isinstance(rings, _Rle):
        return _decode_rle(rings, size)
    parts = [
        list(zip(ring[::2], ring[1::2], strict=True))
        for ring in rings
        if len(ring) >= 6 and len(ring) % 2 == 0 and math.isfinite(sum(ring))
    ]
    return Outline("polygon", parts) if parts else None


def _decode_rle(rle: _Rle, size: tuple[int, int] | None) -> Outline | None:
    from datatools.core import masks  # needs NumPy

    height, width = rle.size
    if size not in (None, (width, height)) or not 0 < height * width <= MAX_PIXELS or height < 0:
        raise ValueError(f"its size is {width} x {height}, not the size of its image")
    return masks.mask_to_outline(masks.decode_mask(height, width, rle.counts))
