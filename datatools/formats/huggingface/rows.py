"""Conversion of a Hugging Face dataset row to an `Annotation` with raw box values."""

import math
import posixpath
from typing import Any

import msgspec

from datatools.core import masks
from datatools.core.dataset import UNSPLIT, Variant
from datatools.core.outlines import Box, Outline
from datatools.formats.coco.shapes import CROWD_PROBLEM
from datatools.formats.huggingface.tables import CLASS_COLUMNS
from datatools.formats.path_resolver import PathResolver
from datatools.formats.source import Annotation, Problem, Shape
from datatools.formats.splits import find_directory_split
from datatools.io.file_index import get_stem
from datatools.io.image_repair import MAX_PIXELS

_OBJECT_COLUMNS = ("bbox", "outline", "guess", "iscrowd", *CLASS_COLUMNS)


class _Columns(msgspec.Struct):
    objects: dict[str, list[Any] | None] | list[dict[str, Any]] | None
    file_name: str | None = None
    image: Any = None
    width: int | None = None
    height: int | None = None
    origin: Any = None
    variant: Any = None


def parse_hub_row(
    file: str, index: int, row: object, classes: tuple[str, ...], split: str, resolver: PathResolver
) -> Annotation:
    annotation = Annotation(file, name=f"{get_stem(file)}-{index:06}.jpg", split=split)
    try:
        columns = msgspec.convert(row, _Columns, strict=False)
        annotation.shapes = [_build_shape(obj, classes) for obj in _to_object_records(columns.objects)]
    except ValueError as error:
        message = f"row {index + 1} has an unexpected value ({error}). Correct it."
        annotation.problem = Problem("unreadable-row", message)
        return annotation
    if columns.objects is None:
        message = f"row {index + 1} has no labels, so it is left out."
        annotation.problem = Problem("unlabelled-image", message, is_warning=True)
    declared_path = columns.file_name or (columns.image.get("path") if isinstance(columns.image, dict) else None)
    if isinstance(declared_path, str) and declared_path:
        annotation.name = declared_path.replace("\\", "/")
        if len(matches := resolver.find_matches(declared_path, posixpath.dirname(file), split)) == 1:
            annotation.name = annotation.image = matches[0]
            annotation.split = find_directory_split(matches[0]) if split == UNSPLIT else split
    if min(columns.width or 0, columns.height or 0) > 0:
        annotation.size = (columns.width or 0, columns.height or 0)
    annotation.origin = columns.origin if isinstance(columns.origin, str) else None
    annotation.guessed = any(shape.score is not None for shape in annotation.shapes)
    annotation.variant = _decode_json_column(columns.variant, Variant)
    return annotation


def _decode_json_column(text: object, schema: type[Any]) -> Any:
    """Decode a JSON column written by `push`. Return None if the column has other content."""
    try:
        return msgspec.json.decode(text, type=schema) if isinstance(text, str) else None
    except (ValueError, RecursionError):
        return None


def _to_object_records(objects: dict[str, list[Any] | None] | list[dict[str, Any]] | None) -> list[Any]:
    if not isinstance(objects, dict):
        return objects or []
    if objects and "bbox" not in objects:
        raise ValueError("its objects have no `bbox`")
    columns = {k: v or [] for k, v in objects.items() if k in _OBJECT_COLUMNS}
    if len(set(map(len, columns.values()))) > 1:
        raise ValueError("its lists of boxes and classes differ in length")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _build_shape(obj: dict[str, Any], classes: tuple[str, ...]) -> Shape:
    category = msgspec.convert(next((obj[k] for k in CLASS_COLUMNS if k in obj), None), int | str)
    box = msgspec.convert(obj.get("bbox"), Box, strict=False)
    shape = Shape(str(category), box, _parse_outline(obj.get("outline")))
    shape.score = obj["guess"] if isinstance(obj.get("guess"), float) else None
    if isinstance(category, int) and not 0 <= category < (len(classes) or math.inf):
        message = f"has class id {category}, which the dataset does not name. Correct it."
        shape.problem = Problem("class-out-of-range", message)
    elif isinstance(category, int) and classes:
        shape.label = classes[category]
    if obj.get("iscrowd"):
        shape.problem = CROWD_PROBLEM
    return shape


def _parse_outline(text: object) -> Outline | None:
    outline: Outline | None = _decode_json_column(text, Outline)
    if outline is None or not outline.parts or len(outline.holes) not in (0, len(outline.parts)):
        return None
    vertex_limits = {"circle": (2, 2), "mask": (2, 2), "rotated": (4, 4), "line": (2, math.inf)}
    min_vertices, max_vertices = vertex_limits.get(outline.kind, (1, math.inf))
    is_valid = all(min_vertices <= len(part) <= max_vertices for part in outline.parts)
    is_valid &= outline.stroke_width > 0 and all(len(hole) > 2 for part_holes in outline.holes for hole in part_holes)
    if outline.kind == "mask":  # may raise ValueError, which the caller reports with the row
        runs = outline.pixels
        is_valid &= runs is not None and min(runs.height, runs.width) > 0
        is_valid &= runs is not None and runs.height * runs.width <= MAX_PIXELS
        is_valid = is_valid and bool(masks.decode_outline_mask(outline).any())
    return outline if is_valid else None
