"""Read a small CSV or XLSX table, tolerating the conventions of spreadsheet programs."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from datatools.core.errors import FileError
from datatools.formats.csv.columns import SEPARATORS, iter_csv_rows
from datatools.formats.shape_validation import normalize_class_name
from datatools.io.files import read_bytes, read_text
from datatools.measurement.calibration import MM_PER_UNIT

_MAX_FILE_BYTES = 32 << 20  # a workbook may be four times this when uncompressed
_MAX_CELLS = 5_000_000
_HEADER_SEARCH_ROWS = 20  # rows searched for the header
_TOTAL_LABELS = ("total", "totals", "sum", "subtotal", "grand total")
_GROUPED_DIGITS = r"[1-9]\d{0,2}(?:%s\d{3})+"

Grid = list[list[str]]


class _NumericCell(str):
    """A workbook cell of numeric type, as opposed to text that looks like a number."""


@dataclass(frozen=True)
class TableRow:
    path: Path
    number: int  # 1-based, as in a spreadsheet
    cells: dict[str, str]  # by column name; empty for absent columns
    units: Mapping[str, float]  # millimetres per unit, by column name
    separators: str  # the possible thousands separators for this file type

    def create_error(self, reason: str) -> FileError:
        return FileError(self.path, f"row {self.number} {reason}")

    def parse_number(self, column: str) -> float:
        cell = self.cells[column]
        text = unicodedata.normalize("NFKC", cell).replace("−", "-")
        match = re.fullmatch(r"(?:±|\+/?-|\+)?\s*(-?)([\d.,' ]*\d\.?)(e[-+]?\d\d?)?\s*(mm)?", text, re.I)
        sign, digits, exponent, unit = match.groups("") if match else ("",) * 4
        is_ambiguous = re.fullmatch(rf"[1-9]\d{{0,2}}[{self.separators}]\d{{3}}", digits)
        if is_ambiguous and not isinstance(cell, _NumericCell):
            raise self.create_error(
                f"has '{cell}' as its {column}, which may be in thousands or in thousandths. Save"
                " the table without thousands separators."
            )
        for group, point in ((",", r"\."), (r"\.", ","), ("[' ]", "[.,]")):
            if re.fullmatch(rf"{_GROUPED_DIGITS % group}{point}\d+", digits):
                digits = re.sub(group, "", digits)
        digits = re.sub("[' ]", "", digits) if re.fullmatch(_GROUPED_DIGITS % "[' ]", digits) else digits
        try:
            value = float(sign + digits.replace(",", ".") + exponent)
        except ValueError:
            description = f"'{cell}' as its {column}" if cell else f"no {column}"
            raise self.create_error(f"has {description}. Expected a number.") from None
        return value * (1 if unit else self.units.get(column, 1))


def read_table(path: Path, header_patterns: Mapping[str, str], required: tuple[str, str]) -> list[TableRow]:
    """`header_patterns` has a regex per column, matched in lower case without punctuation. Its
    optional group captures a unit of length."""
    is_workbook = path.suffix.lower() in (".xlsx", ".xlsm")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise FileError(path, f"has the unsupported format {path.suffix}. Save the table as XLSX or CSV.")
    tables = []
    for name, grid in _iter_sheets(path) if is_workbook else _iter_csv_grids(path):
        for header_index, line in enumerate(islice(grid, _HEADER_SEARCH_ROWS)):
            if all(_match_headers(line, header_patterns[column]) for column in required):
                tables.append((name, grid, header_index))
                break
    if not tables:
        raise FileError(path, f"has no header row with columns {' and '.join(required)}. Add one.")
    if is_workbook and len(tables) > 1:
        sheets = " and ".join(f"'{name}'" for name, *_ in tables[:2])
        raise FileError(path, f"has a matching table in both {sheets}. Hide or delete the other sheets.")
    name, grid, header_index = tables[0]

    indices, units = {}, {}
    for column, pattern in header_patterns.items():
        matches = _match_headers(grid[header_index], pattern)
        if len(matches) > 1:
            headers = " and ".join(f"'{grid[header_index][index]}'" for index in matches)
            raise FileError(path, f"has {headers}, which all mean {column}. Rename all but one.")
        for index, unit in matches.items():
            indices[column], units[column] = index, MM_PER_UNIT.get(unit, 1)

    rows = []
    for number, line in enumerate(grid[header_index + 1 :], header_index + 2):
        cells = {column: line[i] if i < len(line) else "" for column, i in indices.items()}
        filled = [cell for cell in line if cell]
        if not any(cells.values()) or line == grid[header_index] or filled[0].casefold().strip(":") in _TOTAL_LABELS:
            continue
        if len(filled) == 1 and line[0] and (" " in line[0] or line[0].startswith("#")):
            continue  # a comment row
        separators = ",." if is_workbook else "." if name == ";" else ","
        rows.append(TableRow(path, number, dict.fromkeys(header_patterns, "") | cells, units, separators))
        if any(line[len(grid[header_index]) :]) and not is_workbook:
            raise rows[-1].create_error("has more cells than the header row. Put quotes around cells with a comma.")
    if not rows:
        raise FileError(path, "has no rows below its header row. Add at least one.")
    return rows


def _match_headers(cells: list[str], pattern: str) -> dict[int, str]:
    """Return the unit of each header cell that matches `pattern`, by column index."""
    keys = (re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).casefold()) for cell in cells)
    matches = ((index, re.fullmatch(pattern, key)) for index, key in enumerate(keys))
    return {index: "".join(match.groups("")) for index, match in matches if match}


def _normalize_cell(cell: object) -> str:
    """Convert to text, removing the leading apostrophe or ="..." that marks a text cell."""
    if isinstance(cell, float):
        return _NumericCell(int(cell) if cell.is_integer() else cell)
    text = normalize_class_name("" if cell is None else str(cell)).removeprefix("'")
    return re.sub(r'^="(.*)"$', r"\1", text)


def _iter_csv_grids(path: Path) -> Iterator[tuple[str, Grid]]:
    """Yield (separator, grid) for each candidate separator that occurs in the file."""
    text = read_text(path, _MAX_FILE_BYTES)
    for separator in SEPARATORS:
        if separator in text:
            try:
                yield (separator, [list(map(_normalize_cell, row)) for row in iter_csv_rows(text, separator)])
            except csv.Error as error:
                reason = f"is not valid CSV ({error}). Close its quotes, or save it again."
                raise FileError(path, reason) from error


def _iter_sheets(path: Path) -> Iterator[tuple[str, Grid]]:
    """Yield (title, grid) for each visible sheet. Merged cells repeat their value in each row."""
    import openpyxl  # slow to import

    data = io.BytesIO(read_bytes(path, _MAX_FILE_BYTES))
    too_large = FileError(path, "exceeds the workbook size limit. Save only the table, as CSV.")
    try:
        if sum(entry.file_size for entry in zipfile.ZipFile(data).infolist()) > 4 * _MAX_FILE_BYTES:
            raise too_large
        workbook = openpyxl.load_workbook(data, data_only=True)
    except (zipfile.BadZipFile, LookupError, OSError, SyntaxError, TypeError, ValueError) as error:
        reason = "is corrupt or password-protected. Open it, and save it again as XLSX or CSV."
        raise FileError(path, reason) from error
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        if sheet.max_row * sheet.max_column > _MAX_CELLS:
            raise too_large
        grid = [list(map(_normalize_cell, row)) for row in sheet.iter_rows(values_only=True)]
        for merged in sheet.merged_cells.ranges:
            for row in grid[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
        yield sheet.title, grid
