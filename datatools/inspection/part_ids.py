"""Assign each photo its part id, and its calibration from `--mm-per-px`."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.inspection.results import Photo
from datatools.inspection.table_reader import read_table
from datatools.io.file_index import get_base_name, get_stem, normalize_file_name
from datatools.io.files import StrPath
from datatools.measurement.calibration import Calibration

_HEADER_PATTERNS = {"photo": "(?:photo|image|file)(?:name)?", "mm_per_px": "(?:scale|gsd)?mm(?:per)?(?:px|pixel)"}


def build_part_id_parser(part_by: str | None) -> Callable[[Photo, str], str | None]:
    """Return a function from (photo, source directory name) to part id. Frames use their video."""
    if part_by is None:
        return lambda photo, _: get_stem(photo.video or photo.name)
    if part_by == "folder":
        return lambda photo, root_name: PurePosixPath(photo.video or photo.name).parent.name or root_name
    try:
        pattern = re.compile(part_by)
    except re.error as error:
        raise UsageError(f"--part-by takes `folder` or a regular expression: {error}.") from error

    def parse_part_id(photo: Photo, _: str) -> str | None:
        match = pattern.search(get_base_name(photo.name)) or pattern.search(photo.name)
        return "-".join(filter(None, match.groups() or [match[0]])) if match else None

    return parse_part_id


def assign_part_ids(
    photos: Sequence[Photo], root_name: str, parse_part_id: Callable[[Photo, str], str | None]
) -> tuple[list[str], list[Finding]]:
    pairs = [(photo, parse_part_id(photo, root_name)) for photo in photos]
    unmatched = tuple(photo.name for photo, part in pairs if not part)
    message = "does not match --part-by, so it is a separate part. Correct the expression."
    findings = [Finding("no-part", "warning", unmatched, message)] if unmatched else []
    return [part or get_stem(photo.video or photo.name) for photo, part in pairs], findings


def validate_length(option: str, value: float) -> float:
    if not (math.isfinite(value) and value > 0):
        raise UsageError(f"{option} {value:g} is invalid. Expected finite millimetres above 0.")
    return value


def load_calibrations(mm_per_px: float | StrPath | None, photos: Sequence[Photo]) -> list[Calibration | None]:
    """Return one calibration per photo. `mm_per_px` is a number or the path of a table."""
    if mm_per_px is None:
        return [None] * len(photos)
    if isinstance(mm_per_px, int | float):
        return [_build_calibration(validate_length("--mm-per-px", mm_per_px))] * len(photos)

    values: dict[str, float] = {}
    for row in read_table(Path(mm_per_px), _HEADER_PATTERNS, ("photo", "mm_per_px")):
        if not row.cells["mm_per_px"]:
            continue
        if (value := row.parse_number("mm_per_px")) <= 0:
            raise row.create_error(f"has mm_per_px {value:g}. Expected a value above 0, or no value.")
        name = row.cells["photo"].replace("\\", "/").removeprefix("./")
        if values.setdefault(normalize_file_name(name), value) != value:
            raise row.create_error(f"gives {name} a second, different mm_per_px. Delete one row.")

    def list_aliases(file: str) -> list[str]:
        return [
            normalize_file_name(name) for name in (file, file.rpartition(".")[0], get_base_name(file), get_stem(file))
        ]

    # A short name is used only if it is unique, since cameras reuse file names.
    files = [photo.video or photo.name for photo in photos]
    alias_counts = Counter(name for file in set(files) for name in set(list_aliases(file)))
    candidates = ([values[n] for n in list_aliases(file) if n in values and alias_counts[n] == 1] for file in files)
    return [_build_calibration(matches[0]) if matches else None for matches in candidates]


def _build_calibration(mm_per_px: float) -> Calibration:
    return Calibration.from_mm_per_px(mm_per_px, "as given")
