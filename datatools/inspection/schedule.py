"""Parse the schedule: the required counts and positions of objects in each part."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from datatools.inspection.table_reader import TableRow, read_table
from datatools.io.file_index import IMAGE_SUFFIXES, get_stem, normalize_file_name

_UNIT_PATTERN = "(?:in)??(mm|cm|m|in)?"
_POSITION_PATTERN = "(?:pos|position|centre|center)?"
_HEADER_PATTERNS = {
    "part": "part(?:id|name|no|number)?",
    "class": "class(?:name)?",
    "count": "count|quantity|qty",
    "x_mm": f"{_POSITION_PATTERN}x{_POSITION_PATTERN}{_UNIT_PATTERN}",
    "y_mm": f"{_POSITION_PATTERN}y{_POSITION_PATTERN}{_UNIT_PATTERN}",
    "tolerance_mm": f"tol(?:erance)?{_UNIT_PATTERN}",
}
ANY_COUNT = "any"  # a count cell that accepts any number


@dataclass(frozen=True)
class TargetPosition:
    x: float  # in millimetres
    y: float
    tolerance: float


@dataclass
class Requirement:
    """The required objects of one class in one part."""

    name: str
    count: int | None  # None accepts any number
    positions: list[TargetPosition] = field(default_factory=list)  # one per object, or empty


@dataclass(frozen=True)
class PartSchedule:
    part: str
    requirements: dict[str, Requirement]  # by `normalize_class_name`


Schedule = dict[str, PartSchedule]  # by case-folded part id


def normalize_class_name(name: str) -> str:
    """Ignore case and separators, so that 'Junction box' matches junction_box."""
    return re.sub(r"[\s_-]+", " ", normalize_file_name(name))


def read_schedule(path: Path, parts: Iterable[str]) -> Schedule:
    """`parts` are the ids with photos, used to restore leading zeros that a spreadsheet dropped."""
    photographed = set(map(normalize_file_name, parts))
    by_number: dict[str, list[str]] = {}
    for part in filter(str.isdecimal, photographed):
        by_number.setdefault(part.lstrip("0"), []).append(part)

    rows = read_table(path, _HEADER_PATTERNS, ("part", "class"))
    tolerance_row = next((row for row in rows if row.cells["tolerance_mm"]), None)
    if tolerance_row and not any(row.cells["x_mm"] or row.cells["y_mm"] for row in rows):
        raise tolerance_row.create_error("has a tolerance but no position. Name those columns x_mm and y_mm.")

    schedule: Schedule = {}
    for row in rows:
        for column in ("part", "class"):
            if not row.cells[column]:
                raise row.create_error(f"has no {column}. Name it in every row.")
        part, name = row.cells["part"], row.cells["class"]
        if normalize_file_name(part) not in photographed:
            if part.lower().endswith(IMAGE_SUFFIXES):
                part = get_stem(part)
            elif len(matches := by_number.get(part.lstrip("0"), [])) == 1:
                part = matches[0]
        requirements = schedule.setdefault(normalize_file_name(part), PartSchedule(part, {})).requirements
        new = _parse_requirement(row, name)
        if (existing := requirements.setdefault(normalize_class_name(name), new)) is not new:
            if not (existing.positions and new.positions):
                raise row.create_error(
                    f"lists '{name}' for {part} again. Give one row with the total count, or a row"
                    " with a position for each item."
                )
            existing.positions += new.positions
            existing.count = len(existing.positions)
    return schedule


def _parse_requirement(row: TableRow, name: str) -> Requirement:
    if row.cells["x_mm"] or row.cells["y_mm"]:
        position = TargetPosition(*map(row.parse_number, ("x_mm", "y_mm", "tolerance_mm")))
        if position.tolerance <= 0:
            raise row.create_error(f"has tolerance_mm {position.tolerance:g}. Expected a value above 0.")
        if row.cells["count"] and row.parse_number("count") != 1:
            raise row.create_error("has one position but a count other than 1. Use one row per item.")
        return Requirement(name, 1, [position])
    if row.cells["count"].casefold() == ANY_COUNT:
        return Requirement(name, None)
    if (count := row.parse_number("count")) < 0 or not float(count).is_integer():
        raise row.create_error(f"has a count of {count:g}. Expected a non-negative integer or '{ANY_COUNT}'.")
    return Requirement(name, int(count))
