"""Conversion of a mask class file (text, table with a header, or JSON) to 'value name' lines."""

import csv
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from datatools.core.errors import FileError
from datatools.formats.csv.columns import SEPARATORS, iter_csv_rows
from datatools.io.files import read_json, read_text

_NAME_HEADERS = ("name", "classname", "labelname", "class", "label", "category", "classes")
_VALUE_HEADERS = (
    ("r", "g", "b"),
    ("red", "green", "blue"),
    *zip(("pixelvalue", "value", "color", "colour", "rgb", "id", "index", "idx", "classid")),
)


def read_class_lines(path: Path) -> list[str]:
    if path.suffix.lower() == ".json":
        schema: Any = dict[str, str | int | list[int]] | list[str]
        with suppress(FileError):  # not a class file
            content = read_json(path, schema)
            return content if isinstance(content, list) else [f"{k}: {v}" for k, v in content.items()]
        return []
    text = read_text(path)
    for separator in SEPARATORS:
        with suppress(csv.Error):
            if (lines := _parse_class_table(path, list(iter_csv_rows(text, separator)))) is not None:
                return lines
    lines = [line.strip('" \t') for line in text.splitlines() if not line.startswith("# ")]
    return [line for line in lines if line.strip(",;")]


def _parse_class_table(path: Path, rows: list[list[str]]) -> list[str] | None:
    for row_number, header in enumerate(rows[:20], 1):
        keys = [re.sub(r"[\W_]", "", cell.lower()) for cell in header]
        name_column = next((keys.index(key) for key in _NAME_HEADERS if key in keys), None)
        columns = next((headers for headers in _VALUE_HEADERS if set(headers) <= set(keys)), None)
        if name_column is None or len(keys) < 2:
            continue
        if columns is None:
            return []  # a different kind of table, such as one class per image
        lines = []
        for row in rows[row_number:]:
            cells = [cell.strip() for cell in row] + [""] * len(keys)
            value = " ".join(re.sub(r"\.0+$", "", cells[keys.index(key)]) for key in columns)
            if cells[name_column] and row != header:
                if not re.fullmatch(r"#[0-9a-fA-F]{6}|[(\[]?\d[\d, ]*[)\]]?", value):
                    reason = f"gives '{cells[name_column][:40]}' no integer or colour. Correct it."
                    raise FileError(path, reason)
                lines.append(f"{value}: {' '.join(cells[name_column].split())}")
        return lines
    return None
