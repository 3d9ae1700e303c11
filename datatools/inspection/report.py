"""Write report.html. Figures are rendered lazily, so only a few are in memory at a time."""

import datetime
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from datatools.inspection.csv_output import list_notes
from datatools.inspection.figures import FigureSpec, format_dimensions, format_size, render_figures
from datatools.inspection.limits import Limit, format_quantity
from datatools.inspection.results import AnalysedPhoto, Observation, Verdict
from datatools.inspection.schedule import normalize_class_name
from datatools.inspection.sources import Predictor, select_class_predictors
from datatools.inspection.verdicts import PartResult
from datatools.report.templating import write_page
from datatools.runtime.parallel import parallel_map

_IMAGE_SIDES = ((100, 1600), (400, 1100))  # (maximum photo count, longer image side in pixels)
_MIN_IMAGE_SIDE_PX = 800


@dataclass(frozen=True)
class InspectionMethod:
    source: str
    finders: Sequence[Predictor]
    schedule: str | None
    limits: Sequence[Limit]

    def bands(self) -> Iterator[tuple[str, str, float, float]]:
        """Yield (class, model title, low, high) for each class's band of uncertain scores."""
        by_class = select_class_predictors(self.finders)
        for predictor in self.finders:
            for name, band in predictor.bands.items():
                if by_class[normalize_class_name(name)] is predictor:
                    yield name, predictor.title, *band


def write_report(path: Path, title: str, parts: Sequence[PartResult], method: InspectionMethod) -> None:
    photos = [photo for part in parts for photo in part.photos]
    side = next((side for max_count, side in _IMAGE_SIDES if len(photos) <= max_count), _MIN_IMAGE_SIDE_PX)
    specs = {photo: _build_figure_spec(part, photo, side) for part in parts for photo in part.photos}
    figures = parallel_map(render_figures, list(specs.values()), "Drawing", python_bound=True)
    write_page(
        path,
        "inspection.html",
        title=title,
        parts=parts,
        method=method,
        is_judged=bool(method.schedule or method.limits),
        verdicts=Counter(part.verdict for part in parts),
        photos=photos,
        classes=_summarize_classes(photos),
        scales=Counter(_describe_calibration(photo) for photo in photos),
        sheets=specs,
        next_drawing=figures.__next__,
        cells=_format_cells,
        notes_on=list_notes,
        date=datetime.date.today().isoformat(),
        version=version("datatools"),
    )
    next(figures, None)  # exhaust the iterator to close its pool


def _build_figure_spec(part: PartResult, photo: AnalysedPhoto, side: int) -> FigureSpec:
    verdicts: dict[int, Verdict] = {}
    missing = []
    for violation in part.violations:
        verdict = violation.reason.verdict
        for observation in violation.observations:
            if observation.photo == photo.photo.name:
                verdicts.setdefault(observation.number, verdict)
        missing += [(item.name, item.position, verdict) for item in violation.missing if item.photo is photo]
    return FigureSpec(photo, verdicts, missing, side)


def _describe_calibration(photo: AnalysedPhoto) -> str:
    if photo.scale is None:
        return "none, so sizes are in pixels"
    if photo.scale.origin is not None:
        return "from markers, which also correct the perspective"
    return "from a line of known length" if photo.photo.line_calibration else "as given"


def _summarize_classes(photos: Sequence[AnalysedPhoto]) -> list[tuple[str, int, int, str]]:
    """Return (name, observation count, photo count, largest object) for each class."""
    by_class: dict[str, list[Observation]] = {}
    for photo in photos:
        for observation in photo.observations:
            by_class.setdefault(observation.name, []).append(observation)

    def get_size_key(observation: Observation) -> tuple[bool, bool, float]:
        size = observation.measured.mm or observation.measured.px
        quantity = size.max_width if size.widest_at and size.max_width else size.length
        return bool(observation.measured.mm), bool(size.widest_at), quantity.value

    largest = {name: max(observations, key=get_size_key) for name, observations in by_class.items()}
    return [
        (
            name,
            len(observations),
            len({s.photo for s in observations}),
            f"{format_dimensions(largest[name])} ({largest[name]})",
        )
        for name, observations in sorted(by_class.items())
    ]


def _format_cells(observation: Observation, in_mm: bool) -> list[str]:
    """Return the position, length, width, maximum width and area as text."""
    measured = observation.measured
    if (size := measured.mm if in_mm else measured.px) is None:
        return [""] * 5
    position, length = f"{size.x:.0f}, {size.y:.0f}", format_size(size.length.value)
    if measured.is_crack and measured.basis == "box":
        return [position, length, "", "", ""]
    width = widest = ""
    if size.width:
        width = format_quantity(size.width) if measured.is_crack else format_size(size.width.value)
    if size.max_width and measured.is_crack:
        location = " at ({:.0f}, {:.0f})".format(*size.widest_at) if size.widest_at else ""
        widest = format_quantity(size.max_width) + location
    return [position, length, width, widest, format_size(size.area.value) if size.area else ""]
