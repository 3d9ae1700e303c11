"""Reader for CSV tables with one row per box, written by programs or saved from spreadsheets."""

import csv
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import islice

from datatools.core.errors import FileError
from datatools.core.outlines import Box, BoxFormat
from datatools.formats import box_formats, shape_builders
from datatools.formats.annotation_index import ImageEntry, ParsedFile, read_annotation_files
from datatools.formats.csv.columns import ColumnLayout, detect_columns, iter_csv_rows
from datatools.formats.source import Annotation, Problem, Shape, Source
from datatools.io.file_index import IMAGE_SUFFIXES, FileIndex
from datatools.io.files import MAX_FILE_BYTES, read_text

_Row = tuple[int, list[str]]  # 1-based row number and cells
_NULL_VALUES = ("", "nan", "na", "n/a", "null", "none", "-", "[]")
_TOTAL_ROW_NAMES = ("total", "totals", "sum", "grand total")
_MAX_SAMPLED_IMAGES = 200
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2},\d{3}")


def read_csv(tree: FileIndex, files: list[str]) -> Source:
    ambiguous_files: list[str] = []
    source = read_annotation_files("csv", tree, files, partial(_parse_table, tree, ambiguous_files))
    return replace(source, states_box_format=not ambiguous_files)


def _parse_table(tree: FileIndex, ambiguous_files: list[str], file: str) -> ParsedFile:
    """Parse `file`. Append it to `ambiguous_files` if its header does not fix the box format."""
    text = read_text(tree.root / file, MAX_FILE_BYTES // 4)
    if (columns := detect_columns(text)) is None:
        reason = "has no header such as filename,class,xmin,ymin,xmax,ymax. Add one."
        raise FileError(tree.root / file, reason)
    rows_by_image: dict[tuple[str, str], list[_Row]] = defaultdict(list)
    findings = []
    try:
        rows = list(enumerate(iter_csv_rows(text, columns.separator), 1))
    except csv.Error as error:
        reason = f"is not valid CSV ({error}). Close its quotes, or save it again as CSV."
        raise FileError(tree.root / file, reason) from error
    header = rows[columns.first_row - 1][1] if columns.first_row else None
    unnamed_rows = []
    for row_number, row in rows[columns.first_row :]:
        name = _get_cell(row, columns.image)
        is_comment = len(row) < 2 and not name.lower().endswith(IMAGE_SUFFIXES)
        if name and row != header and name.lower() not in _TOTAL_ROW_NAMES and not is_comment:
            rows_by_image[name, _get_cell(row, columns.split)].append((row_number, row))
        elif not name and any(re.search(r"\d", _get_cell(row, column)) for column in columns.box):
            unnamed_rows.append(row_number)
    if unnamed_rows:  # caused by merged cells; the preceding image would be partly labelled
        reason = f"has a box but no image in row {unnamed_rows[0]}. Name the image in every row."
        raise FileError(tree.root / file, reason)
    if columns.label is None:
        findings.append(shape_builders.report_unnamed_classes(file))

    sampled_images = islice(rows_by_image.values(), 0, None, len(rows_by_image) // _MAX_SAMPLED_IMAGES + 1)
    sampled_rows = [row for image_rows in sampled_images for _, row in image_rows]
    estimated_format, is_normalized = box_formats.estimate_box_format(
        [b for r in sampled_rows if (b := _parse_box(r, columns))]
    )
    box_format = columns.box_format or estimated_format
    if columns.box_format is None or (is_normalized and box_format == "xywh"):
        ambiguous_files.append(file)  # normalized x and y are equally often YOLO's centre
    # OpenImages gives its drawn boxes a confidence of 1.
    if all(_parse_number(_get_cell(row, columns.score)) in (1, None) for row in sampled_rows):
        columns = columns._replace(score=None)
    fill = partial(_fill_annotation, columns, len(header or "123456"), box_format, is_normalized)
    entries = [
        ImageEntry((name, name.removeprefix("'")), partial(fill, image_rows), split)
        for (name, split), image_rows in rows_by_image.items()
    ]
    return ParsedFile(entries, findings=findings)


def _get_cell(row: list[str], column: int | None) -> str:
    return row[column].strip() if column is not None and column < len(row) else ""


def _parse_number(text: str) -> float | None:
    """Accept either decimal mark. Return None if invalid or locale-dependent, such as 1,234."""
    try:
        value = float(text)
    except ValueError:
        if "," not in text or _AMBIGUOUS_NUMBER.fullmatch(text):
            return None
        is_grouped = text.rfind(".") > text.rfind(",")
        return _parse_number(text.replace(",", "") if is_grouped else text.replace(".", "").replace(",", "."))
    return value if abs(value) < 1e9 else None


def _parse_box(row: list[str], columns: ColumnLayout) -> Box | None:
    try:
        a, b, c, d = [float(row[column]) for column in columns.box]
        return (a, b, c, d) if abs(a) + abs(b) + abs(c) + abs(d) < 1e9 else None
    except (ValueError, IndexError):
        cells = [_get_cell(row, column) for column in columns.box]
    cells = cells if len(cells) > 1 else re.split(r"[\s,;]+", cells[0].strip("[]() "))
    values = [value for value in map(_parse_number, cells) if value is not None]
    return (values[0], values[1], values[2], values[3]) if len(values) == len(cells) == 4 else None


def _fill_annotation(
    columns: ColumnLayout,
    column_count: int,
    box_format: BoxFormat,
    is_normalized: bool,
    rows: list[_Row],
    annotation: Annotation,
) -> None:
    annotation.box_format, annotation.normalised = box_format, is_normalized
    for row_number, row in rows:
        if shape := _parse_shape(row, columns, column_count, box_format):
            shape.line = row_number
            annotation.shapes.append(shape)
    if columns.score is not None:
        scores = [_parse_number(_get_cell(row, columns.score)) for _, row in rows]
        annotation.guessed = not annotation.shapes or any(s is not None for s in scores)
    annotation.size = _parse_image_size(rows, columns, annotation.shapes)


def _parse_shape(row: list[str], columns: ColumnLayout, column_count: int, box_format: BoxFormat) -> Shape | None:
    """Return None for a row that lists an image without an object."""
    label = shape_builders.DEFAULT_CLASS if columns.label is None else _get_cell(row, columns.label)
    label = label.removeprefix("'")
    if len(row) > column_count and any(map(str.strip, row[column_count:])):
        message = "has more cells than the header. Put a value with a comma between quotes."
        return Shape(label, problem=Problem("unreadable-row", message))
    if box := _parse_box(row, columns):
        corners = [v for c in columns.corners if (v := _parse_number(_get_cell(row, c))) is not None]
        if len(corners) == 8:
            shape = shape_builders.build_quadrilateral(label, list(zip(corners[::2], corners[1::2], strict=True)))
        else:
            shape = box_formats.build_box_shape(label, box, box_format)
        if columns.score is not None and (score := _parse_number(_get_cell(row, columns.score))) is not None:
            shape.score = score / 100 if score > 1 else score
        return shape
    cells = [_get_cell(row, column) for column in columns.box]
    has_no_class = columns.label is None or label.lower() in (*_NULL_VALUES, "background")
    if has_no_class and all(cell.lower() in _NULL_VALUES for cell in cells):
        return None
    message = (
        f"has '{' '.join(cells)[:60]}' for its box. Write four numbers, with decimal points and"
        " without thousands separators. For an image without objects, leave the class empty too."
    )
    return Shape(label, problem=Problem("unreadable-row", message))


def _parse_image_size(rows: list[_Row], columns: ColumnLayout, shapes: list[Shape]) -> tuple[int, int] | None:
    """Return the `width` and `height` columns as the image size, unless they are the box's size."""
    sides = [_parse_number(_get_cell(rows[0][1], column)) or 0 for column in columns.size or ()]
    if not sides or min(sides) < 1:
        return None
    x1, y1, x2, y2 = shapes[0].box if shapes else (0, 0, 0, 0)
    is_box_size = max(abs(x2 - x1 - sides[0]), abs(y2 - y1 - sides[1])) <= 1
    return None if is_box_size else (round(sides[0]), round(sides[1]))
