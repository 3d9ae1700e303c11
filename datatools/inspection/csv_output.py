"""Write objects.csv and parts.csv, and validate the output directory."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import msgspec

from datatools.core.errors import UsageError
from datatools.inspection.results import InspectedObject, InspectedPart, Observation
from datatools.io.csv_writer import write_csv
from datatools.measurement.sizes import Quantity, Size

OBJECTS_FILE, PARTS_FILE, REPORT_FILE = "objects.csv", "parts.csv", "report.html"
_MAX_SCALE_ERROR = 0.01
_SIGNATURES = {OBJECTS_FILE: b"max_width_uncertainty", PARTS_FILE: b"verdict", REPORT_FILE: b"datatools inspect"}


def validate_output_directory(output_directory: Path, inputs: Sequence[Path]) -> None:
    """Refuse to overwrite inputs or other programs' files, such as a schedule named parts.csv."""
    for name, signature in _SIGNATURES.items():
        if (path := output_directory / name).exists():
            with path.open("rb") as file:
                is_output = signature in file.read(1024)
            if not is_output or any(other.exists() and path.samefile(other) for other in inputs):
                raise UsageError(f"{path} is not an `inspect` output. Move it, or change OUT.")


def list_notes(observation: Observation) -> list[str]:
    measured = observation.measured
    conditions = {
        "unsure": not observation.is_confident,
        "from a box only": measured.basis == "box",
        "width from the outline only": measured.is_crack and measured.basis == "outline",
        "no dark line to measure": measured.basis == "centre line",
        "only partly visible": measured.is_partly_visible,
        "cut by the photo's edge": measured.is_truncated,
        f"scale ± {measured.scale_error:.0%}": measured.scale_error > _MAX_SCALE_ERROR,
    }
    return [note for note, applies in conditions.items() if applies]


def build_object_row(part: str, observation: Observation) -> InspectedObject:
    measured = observation.measured
    has_width = not (measured.is_crack and measured.basis == "box")
    cells = dict(chain(_iter_size_cells(measured.mm, "mm", has_width), _iter_size_cells(measured.px, "px", has_width)))
    row = cells | {
        "photo": observation.photo,
        "class": observation.name,
        "score": None if observation.score is None else round(observation.score, 3),
        "part": part,
        "number": observation.number,
        "measured_from": measured.basis,
        "note": "; ".join(list_notes(observation)),
    }
    return msgspec.convert(row, InspectedObject)


def _iter_size_cells(size: Size | None, unit: str, has_width: bool) -> Iterator[tuple[str, object]]:
    def round_value(value: float | None) -> float | None:
        return None if value is None else round(float(value), 4 if unit == "mm" else 3)

    def get_quantity(name: str) -> Quantity | tuple[None, None]:
        quantity = getattr(size, name, None) if has_width or name == "length" else None
        return quantity or (None, None)

    widest_at = size.widest_at if size and size.widest_at else (None, None)
    for axis, coordinate in zip("xy", widest_at, strict=True):
        yield f"{axis}_{unit}", round_value(getattr(size, axis, None))
        yield f"max_width_{axis}_{unit}", round_value(coordinate)
    yield f"area_{unit}2", round_value(get_quantity("area")[0])
    for name in ("length", "width", "max_width"):
        value, error = get_quantity(name)
        yield f"{name}_{unit}", round_value(value)
        yield f"{name}_uncertainty_{unit}", round_value(error)


def write_tables(output_directory: Path, objects: Sequence[InspectedObject], parts: Sequence[InspectedPart]) -> None:
    header = [field.encode_name for field in msgspec.structs.fields(InspectedObject)]
    write_csv(output_directory / OBJECTS_FILE, chain([header], map(msgspec.structs.astuple, objects)))
    rows = ((part.part, part.verdict, part.reason) for part in parts)
    write_csv(output_directory / PARTS_FILE, [("part", "verdict", "reason"), *rows])
