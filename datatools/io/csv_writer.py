"""Write CSV files that spreadsheets open without reinterpreting text cells."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from datatools.io.files import write_atomically

_FORMULA = r"\s*[=+\-@＝＋－＠].*|[\t\r\n].*"
# Matches 007, 1.10, 3-4 and 1E5, but not a plain integer, which survives a round trip.
_NUMBER_OR_DATE = r"(?!(0|[1-9]\d{0,10})$)\d[\d.,:/ eE%-]*"
_NEEDS_ESCAPE = re.compile(f"{_FORMULA}|{_NUMBER_OR_DATE}", re.DOTALL)


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Write `rows`, prefixing an apostrophe to strings that would parse as a formula or number."""
    text = io.StringIO()
    csv.writer(text).writerows([_escape_cell(cell) for cell in row] for row in rows)
    # Without the byte-order mark, Excel assumes the locale's encoding.
    write_atomically(path, text.getvalue().encode("utf-8-sig", "backslashreplace"))


def _escape_cell(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _NEEDS_ESCAPE.fullmatch(cell) else cell
