"""The rows of a YOLO label file: a class id, then a box, four corners or a polygon.

A prediction's row ends with a score.
"""

import math
import re
from collections.abc import Sequence

from datatools.core.dataset import Sample
from datatools.core.outlines import Outline
from datatools.formats.box_formats import NOT_NORMALIZED, convert_to_xyxy
from datatools.formats.source import Problem, Shape

_BOX_ROW = b"%d %.7f %.7f %.7f %.7f\n"
_MAX_NORMALIZED_VALUE = 1.5  # larger values are pixels or percentages, not just out of bounds
_SEPARATORS = " \t\xa0,;|"
_FIELD_DELIMITER = re.compile(r"\s*[;|]\s*|\s*,\s+|\s+,?")
_OTHER_SEPARATOR = re.compile(r'[,;|"]')
_ODD_POLYGON = Problem("unreadable-row", "is a polygon with an x that has no y. Correct it.")


def parse_yolo_rows(text: str, names: Sequence[str] | None, *, strict: bool = False) -> list[Shape]:
    """Parse shapes in normalized coordinates. If `names` is None, the class id is the label.

    If `strict` is true, a row that Ultralytics cannot read gets a problem.
    """
    shapes = []
    for line, row in enumerate(text.splitlines(), 1):
        row = row if strict else row.partition("#")[0]
        if row.strip(None if strict else _SEPARATORS):
            shape = _parse_row(row, names, strict)
            shape.line = line
            shapes.append(shape)
    if any(shape.score is None for shape in shapes):
        for shape in shapes:
            if shape.score is not None and shape.outline:  # more likely a missing coordinate
                shape.problem, shape.score = _ODD_POLYGON, None
    return shapes


def find_ultralytics_incompatibility(text: str, shapes: Sequence[Shape]) -> str | None:
    """Return why Ultralytics would drop the image of this otherwise valid label file, or None."""
    if any(shape.problem for shape in shapes):
        return None
    if "#" in text:
        return "has a comment"
    if _OTHER_SEPARATOR.search(text):
        return "has other separators than spaces and decimal points"
    if len({shape.outline is None for shape in shapes}) > 1:
        return "mixes box and polygon rows"
    return None


def _parse_numbers(row: str, strict: bool) -> list[float]:
    """Parse or raise ValueError. A comma is a decimal mark only if another delimiter is present."""
    try:
        return [float(field) for field in row.split()]
    except ValueError:
        if strict:
            raise
    row = row.replace('"', "").strip().rstrip(_SEPARATORS)
    fields = _FIELD_DELIMITER.split(row)
    if len(fields) >= 5 and ("," not in row or "." not in row):
        return [float(field.replace(",", ".")) for field in fields]
    return [float(part) for field in fields for part in field.split(",")]


def _parse_row(row: str, names: Sequence[str] | None, strict: bool) -> Shape:
    def reject_row(message: str, kind: str = "unreadable-row") -> Shape:
        return Shape("", problem=Problem(kind, message))

    try:
        class_id, *values = _parse_numbers(row, strict)
    except ValueError:
        row = " ".join(row.split())[:60]
        return reject_row(f"'{row}' is not numbers with spaces between and decimal points. Correct it.")
    score = None
    if len(values) % 2 and len(values) > 4 and 0 <= values[-1] <= 1 and not strict:
        score = values.pop()
    if len(values) < 4 or len(values) % 2:
        column_count = len(values) + 1
        return reject_row(f"has {column_count} columns, not 5 (class, x, y, width, height). Correct it.")
    if not math.isfinite(class_id + sum(values)):
        return reject_row("holds a value that is not a finite number. Correct it.")
    if class_id < 0 or class_id % 1 or (names is not None and class_id >= len(names)):
        valid_ids = f"0 to {len(names) - 1}" if names else "whole numbers from 0"
        message = f"has class id {class_id:g}, but ids are {valid_ids}. Correct it, or name the class."
        return reject_row(message, "class-out-of-range")
    label = names[int(class_id)] if names is not None else str(int(class_id))
    if len(values) > 4:
        outline = Outline("polygon", [list(zip(values[::2], values[1::2], strict=True))])
        shape = Shape(label, outline.bounds(), outline)
    elif values[2] < 0 or values[3] < 0:
        return reject_row("has a negative width or height. Correct it.")
    else:
        raw_box = (values[0], values[1], values[2], values[3])
        shape = Shape(label, convert_to_xyxy(raw_box, "cxcywh"), numbers=raw_box)
    if max(values) > _MAX_NORMALIZED_VALUE:
        shape.problem = NOT_NORMALIZED
    shape.score = score
    return shape


def encode_yolo_boxes(sample: Sample) -> bytes:
    width, height, objects = sample.width, sample.height, sample.objects
    double_width, double_height = 2.0 * width, 2.0 * height
    values: list[float] = []
    for class_id, (x1, y1, x2, y2) in zip(objects.classes, objects.list_boxes(), strict=True):
        values += (class_id, (x1 + x2) / double_width, (y1 + y2) / double_height, (x2 - x1) / width, (y2 - y1) / height)
    return _BOX_ROW * len(objects) % tuple(values)
