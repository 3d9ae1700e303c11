"""Intermediate records and result types of `inspect`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from datatools.core.display import Displayable
from datatools.core.findings import Finding
from datatools.core.objects import NO_OBJECTS, Objects
from datatools.core.outlines import Box
from datatools.measurement.calibration import Calibration
from datatools.measurement.sizes import Basis, Measurement

Verdict = Literal["fail", "review", "pass"]
VERDICTS: tuple[Verdict, ...] = ("fail", "review", "pass")  # most severe first


@dataclass(frozen=True, slots=True)
class Reason:
    verdict: Verdict
    kind: str  # such as "missing" or "no scale"
    detail: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.detail}"


@dataclass(frozen=True, slots=True)
class ObjectLayer:
    """The objects in one photo, from its labels or from one model."""

    objects: Objects = NO_OBJECTS
    names: tuple[str, ...] = ()
    is_confident: tuple[bool, ...] = ()  # per object; empty unless a model predicted them in this run


@dataclass(frozen=True, slots=True)
class Photo:
    name: str  # path relative to the source
    path: Path | None  # None if it is unusable; `review_reasons` then gives the cause
    layers: tuple[ObjectLayer, ...] = ()
    line_calibration: Calibration | None = None
    video: str = ""  # the source file, for a video frame
    review_reasons: tuple[Reason, ...] = ()

    def mark_unreadable(self) -> "Photo":
        reason = Reason("review", "no photo", f"{self.name} cannot be read")
        return Photo(self.name, None, video=self.video, review_reasons=(reason,))


@dataclass(frozen=True, slots=True, eq=False)
class Observation:
    """One object in one photo."""

    photo: str
    number: int  # within the photo, as displayed in the report
    name: str
    score: float | None
    is_confident: bool
    box: Box
    measured: Measurement
    outline_wkb: bytes  # simplified outline for drawing

    def __str__(self) -> str:
        return f"no. {self.number} in {self.photo}"


@dataclass(frozen=True, slots=True, eq=False)
class AnalysedPhoto:
    photo: Photo
    size: tuple[int, int] = (0, 0)
    scale: Calibration | None = None
    blur: float = 0  # Gaussian sigma, in pixels
    observations: tuple[Observation, ...] = ()
    review_reasons: tuple[Reason, ...] = ()  # apply to the whole photo
    findings: tuple[Finding, ...] = ()

    @property
    def mm_per_px(self) -> float | None:
        """At the image centre."""
        centre = (self.size[0] / 2, self.size[1] / 2)
        return self.scale.compute_mm_per_px(centre) if self.scale else None


class InspectedObject(msgspec.Struct, frozen=True, gc=False):
    """A row of objects.csv. The millimetre fields are None without a calibration."""

    photo: str
    class_name: str = msgspec.field(name="class")
    score: float | None
    x_mm: float | None
    y_mm: float | None
    length_mm: float | None
    width_mm: float | None  # the median, for a crack
    max_width_mm: float | None
    area_mm2: float | None
    x_px: float
    y_px: float
    length_px: float
    width_px: float | None
    max_width_px: float | None
    area_px2: float | None
    length_uncertainty_mm: float | None
    width_uncertainty_mm: float | None
    max_width_uncertainty_mm: float | None
    max_width_x_mm: float | None
    max_width_y_mm: float | None
    length_uncertainty_px: float
    width_uncertainty_px: float | None
    max_width_uncertainty_px: float | None
    max_width_x_px: float | None
    max_width_y_px: float | None
    part: str
    number: int
    measured_from: Basis
    note: str


@dataclass(frozen=True)
class InspectedPhoto:
    photo: str
    part: str
    scale: str | None  # the source of the calibration
    mm_per_px: float | None


@dataclass(frozen=True)
class InspectedPart:
    """Its first three fields are a row of parts.csv."""

    part: str
    verdict: Verdict
    reason: str
    counts: dict[str, int]  # confident objects by class, deduplicated across photos


@dataclass(frozen=True)
class Inspection(Displayable):
    report: Path
    objects_file: Path
    parts_file: Path
    verdicts: dict[Verdict, int]
    parts: list[InspectedPart]  # failures first
    photos: list[InspectedPhoto]  # readable photos only
    objects: list[InspectedObject]
    findings: list[Finding]
