"""Compute a part's verdict. It passes only if no check fails and none is inconclusive."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from datatools.core.findings import Finding
from datatools.inspection.limits import Limit, check_limit
from datatools.inspection.multi_view import Mosaic, build_mosaics
from datatools.inspection.results import VERDICTS, AnalysedPhoto, Reason, Verdict
from datatools.inspection.schedule import PartSchedule, Requirement, Schedule, normalize_class_name
from datatools.inspection.schedule_matching import (
    ClassObjects,
    Violation,
    check_requirement,
    get_origin_marker,
    group_objects_by_class,
)
from datatools.io.file_index import normalize_file_name
from datatools.measurement.registration import ImageFeatures

_MAX_REASONS_PER_KIND = 2  # further reasons of a kind are only counted
_NO_CRITERIA_REASON = Reason("review", "not judged", "no schedule or limit was given")


@dataclass(frozen=True)
class Criteria:
    schedule: Schedule | None
    limits: Sequence[Limit]
    model_classes: frozenset[str] | None  # normalized class names; None for labels
    scheduled: frozenset[str]  # normalized class names in any part's schedule

    def __bool__(self) -> bool:
        return self.schedule is not None or bool(self.limits)


@dataclass(frozen=True)
class ClassCount:
    name: str
    scheduled: int | None
    sure: int
    unsure: int


@dataclass(frozen=True)
class PartResult:
    part: str
    photos: list[AnalysedPhoto]  # readable photos only
    counts: list[ClassCount]
    violations: list[Violation]  # most severe first
    findings: list[Finding]

    @property
    def verdict(self) -> Verdict:
        return self.violations[0].reason.verdict if self.violations else "pass"

    def reasons(self) -> list[Reason]:
        """Return the distinct reasons, summarizing all but the first few of each kind."""
        distinct = list(dict.fromkeys(violation.reason for violation in self.violations))
        total, running = Counter((r.verdict, r.kind) for r in distinct), Counter[tuple[str, str]]()
        reasons = []
        for reason in distinct:
            running[key := (reason.verdict, reason.kind)] += 1
            if running[key] <= _MAX_REASONS_PER_KIND or total[key] == _MAX_REASONS_PER_KIND + 1:
                reasons.append(reason)
            elif running[key] == _MAX_REASONS_PER_KIND + 1:
                reasons.append(Reason(*key, f"{total[key] - _MAX_REASONS_PER_KIND:,} more"))
        return reasons


def evaluate_part(
    part: str, analyses: Iterable[tuple[AnalysedPhoto, ImageFeatures | None]], criteria: Criteria
) -> PartResult:
    all_photos: list[AnalysedPhoto] = []

    def iter_readable() -> Iterator[tuple[AnalysedPhoto, ImageFeatures | None]]:
        for photo, features in analyses:
            all_photos.append(photo)
            if photo.photo.path:
                yield photo, features

    mosaics = build_mosaics(iter_readable())
    photos = [photo for photo in all_photos if photo.photo.path]
    by_class = group_objects_by_class(mosaics)
    plan = (criteria.schedule or {}).get(normalize_file_name(part))
    photo_violations = [Violation(reason) for photo in all_photos for reason in photo.review_reasons]

    violations = list(photo_violations)
    if not all_photos:
        violations.append(Violation(Reason("review", "no photo", "it is only in the schedule")))
    if not criteria:
        violations.append(Violation(_NO_CRITERIA_REASON))
    elif criteria.schedule is not None and plan is None:
        violations.append(Violation(Reason("review", "not in the schedule", part)))
    elif plan and photos:
        # An object may be hidden in a poor or missing photo, so failures become reviews.
        mismatches = _check_schedule(plan, by_class, mosaics, criteria)
        violations += (violation.downgrade_to_review() if photo_violations else violation for violation in mismatches)
    for limit in criteria.limits:
        violations += (Violation(r, [s] if s else ()) for r, s in check_limit(limit, photos))
    violations.sort(key=lambda violation: VERDICTS.index(violation.reason.verdict))

    requirements = plan.requirements if plan else {}
    counts = []
    for key in sorted({*requirements, *by_class}):
        detected = by_class.get(key) or ClassObjects(requirements[key].name)
        uncertain = max(map(len, detected.by_mosaic), default=0) - detected.min_count
        scheduled = requirements[key].count if key in requirements else None
        counts.append(ClassCount(detected.name, scheduled, detected.min_count, uncertain))
    return PartResult(part, photos, counts, violations, [f for p in all_photos for f in p.findings])


def _check_schedule(
    plan: PartSchedule, by_class: dict[str, ClassObjects], mosaics: Sequence[Mosaic], criteria: Criteria
) -> list[Violation]:
    limited = {normalize_class_name(limit.name) for limit in criteria.limits}
    violations: list[Violation] = []
    for key in dict.fromkeys([*plan.requirements, *by_class]):
        requirement = plan.requirements.get(key) or Requirement(by_class[key].name, 0)
        detected = by_class.get(key) or ClassObjects(requirement.name, [[] for _ in mosaics])
        if key not in criteria.scheduled:
            if key not in limited:
                detail = f"{detected.max_count} {detected.name} found, which no row names"
                reason = Reason("review", "not in the schedule", detail)
                violations.append(Violation(reason, detected.list_observations()))
        elif criteria.model_classes is not None and key not in criteria.model_classes:
            if requirement.count is not None:
                detail = f"the model does not know {requirement.name}"
                violations.append(Violation(Reason("review", "not checked", detail)))
        else:
            violations += check_requirement(requirement, detected, mosaics)

    # If the origin marker is occluded, the next marker becomes the origin and shifts all positions.
    misplaced = [violation for violation in violations if violation.reason.kind == "misplaced"]
    positioned_count = sum(
        min(len(d.positions), by_class[k].min_count) for k, d in plan.requirements.items() if k in by_class
    )
    origin = max(get_origin_marker(mosaic) or 0 for mosaic in mosaics)
    if origin and misplaced and len(misplaced) >= positioned_count:
        detail = f"every item, counted from marker {origin}. Is a marker with a lower id hidden?"
        others = [violation for violation in violations if violation.reason.kind != "misplaced"]
        return [*others, Violation(Reason("review", "misplaced", detail))]
    return violations
