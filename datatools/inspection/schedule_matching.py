"""Check the counts and positions of a part's objects against its schedule."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from datatools.core.geometry import project_points
from datatools.inspection.multi_view import MergedObject, Mosaic
from datatools.inspection.results import AnalysedPhoto, Observation, Reason, Verdict
from datatools.inspection.schedule import Requirement, TargetPosition, normalize_class_name

_OUT_OF_TOLERANCE_COST = 1e9  # makes the assignment maximize the matches within tolerance


@dataclass(frozen=True)
class MissingObject:
    """A scheduled position without a correctly positioned object, to be drawn on `photo`."""

    photo: AnalysedPhoto
    name: str
    position: TargetPosition


@dataclass(frozen=True)
class Violation:
    reason: Reason
    observations: Sequence[Observation] = ()
    missing: Sequence[MissingObject] = ()

    def downgrade_to_review(self) -> "Violation":
        return replace(self, reason=replace(self.reason, verdict="review"))


@dataclass
class ClassObjects:
    """The objects of one class, as one list per mosaic."""

    name: str
    by_mosaic: list[list[MergedObject]] = field(default_factory=list)

    @property
    def min_count(self) -> int:
        """Lower bound on the count: separate mosaics may show the same objects."""
        return max((sum(merged.is_confident for merged in objects) for objects in self.by_mosaic), default=0)

    @property
    def max_count(self) -> int:
        return sum(map(len, self.by_mosaic))

    def list_observations(self, *, only_uncertain: bool = False) -> list[Observation]:
        selected = (t for objects in self.by_mosaic for t in objects if not (only_uncertain and t.is_confident))
        return [observation for merged in selected for observation, _ in merged.observations]


def group_objects_by_class(mosaics: Sequence[Mosaic]) -> dict[str, ClassObjects]:
    """Return the objects of each class, keyed by `normalize_class_name`."""
    groups: dict[str, ClassObjects] = {}
    for index, mosaic in enumerate(mosaics):
        by_class = defaultdict(list)
        for merged in mosaic.merge_objects():
            by_class[normalize_class_name(merged.name)].append(merged)
        for key, objects in by_class.items():
            empty = ClassObjects(objects[0].name, [[] for _ in mosaics])
            groups.setdefault(key, empty).by_mosaic[index] = objects
    return groups


def check_requirement(
    requirement: Requirement, detected: ClassObjects, mosaics: Sequence[Mosaic]
) -> Iterator[Violation]:
    if (expected := requirement.count) is None:
        return
    missing: list[MissingObject] = []
    extra: list[Observation] = []
    if requirement.positions:
        for mosaic, objects in zip(mosaics, detected.by_mosaic, strict=True):
            assignment = _assign_positions(requirement, objects, mosaic)
            missing, extra = missing + assignment.missing, extra + assignment.extra
            # With several mosaics, only a marker ties the origin to the part's corner.
            is_conclusive = len(mosaics) == 1 or get_origin_marker(mosaic) is not None
            yield from (o if is_conclusive else o.downgrade_to_review() for o in assignment.violations)

    uncertain = detected.list_observations(only_uncertain=True)
    if detected.min_count > expected:
        detail = (
            f"{detected.min_count - expected} {requirement.name} ({detected.min_count} found, {expected} scheduled)"
        )
        yield Violation(Reason("fail", "extra", detail), extra or detected.list_observations())
    elif detected.max_count < expected:
        location = "".join(f" at ({g.position.x:g}, {g.position.y:g}) mm" for g in missing if len(missing) == 1)
        detail = (
            f"{expected - detected.max_count} {requirement.name}{location} ({detected.max_count}"
            f" found, {expected} scheduled)"
        )
        yield Violation(Reason("fail", "missing", detail), missing=missing)
    elif uncertain:
        detail = f"{requirement.name}, {uncertain[0]}" + f" and {len(uncertain) - 1} more" * (len(uncertain) > 1)
        yield Violation(Reason("review", "unsure detection", detail), uncertain)
    elif any(len(objects) != expected for objects in detected.by_mosaic):
        counts = " and ".join(str(len(objects)) for objects in detected.by_mosaic[:6])
        detail = f"they show {counts} {requirement.name} ({expected} scheduled), but not where they overlap"
        yield Violation(Reason("review", "photos disagree", detail))


def _select_reference_photo(mosaic: Mosaic) -> AnalysedPhoto | None:
    """Return the calibrated photo with the lowest origin marker id, or else the first by name."""
    calibrated = [(photo, photo.scale.origin) for photo in mosaic.homographies if photo.scale]
    ranked = sorted(calibrated, key=lambda p: (np.inf if p[1] is None else p[1], p[0].photo.name))
    return ranked[0][0] if ranked else None


def get_origin_marker(mosaic: Mosaic) -> int | None:
    reference = _select_reference_photo(mosaic)
    return reference.scale.origin if reference and reference.scale else None


@dataclass
class _Assignment:
    violations: list[Violation] = field(default_factory=list)
    missing: list[MissingObject] = field(default_factory=list)  # unmatched positions
    extra: list[Observation] = field(default_factory=list)  # of unmatched objects


def _assign_positions(requirement: Requirement, objects: Sequence[MergedObject], mosaic: Mosaic) -> _Assignment:
    """Assign `objects` to the scheduled positions by minimum-cost bipartite matching."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    if (reference := _select_reference_photo(mosaic)) is None or reference.scale is None:
        name = next(iter(mosaic.homographies)).photo.name
        return _Assignment([Violation(Reason("review", "no scale", name))])
    calibration, to_reference = reference.scale, np.linalg.inv(mosaic.homographies[reference])
    centres, errors = np.zeros((len(objects), 2)), np.zeros(len(objects))
    for row, merged in enumerate(objects):
        observation, photo = merged.best_observation
        size = observation.measured.px
        point = project_points([(size.x, size.y)], to_reference @ mosaic.homographies[photo])
        error_px = size.position_error + (0 if photo is reference else max(reference.size) / 400)
        centres[row] = calibration.to_mm(point)[0]
        errors[row] = np.hypot(
            error_px * calibration.compute_mm_per_px(point[0]), calibration.estimate_position_error(point[0])
        )

    targets = np.array([(target.x, target.y, target.tolerance) for target in requirement.positions])
    distances = np.linalg.norm(centres[:, None] - targets[:, :2], axis=2)
    rows, columns = linear_sum_assignment(distances + _OUT_OF_TOLERANCE_COST * (distances > targets[:, 2]))
    assignment = _Assignment()
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        merged, target, distance = (objects[row], requirement.positions[column], distances[row, column])
        observation = merged.best_observation[0]
        if distance + errors[row] <= target.tolerance and not observation.measured.is_truncated:
            continue
        is_conclusive = (
            distance - errors[row] > target.tolerance and merged.is_confident and not observation.measured.is_truncated
        )
        verdict: Verdict = "fail" if is_conclusive else "review"
        detail = (
            f"{requirement.name} is {distance:,.0f} ± {errors[row]:,.0f} mm from ({target.x:g},"
            f" {target.y:g}),"
            f" tolerance {target.tolerance:g}"
            f" ({observation}{', cut off' * observation.measured.is_truncated})"
        )
        reason = Reason(verdict, "misplaced" if distance > target.tolerance else "near a limit", detail)
        observations = [entry for entry, _ in merged.observations]
        assignment.violations.append(
            Violation(reason, observations, [MissingObject(reference, requirement.name, target)])
        )
    assignment.missing = [
        MissingObject(reference, requirement.name, target)
        for n, target in enumerate(requirement.positions)
        if n not in columns
    ]
    assignment.extra = [s for n, t in enumerate(objects) if n not in rows for s, _ in t.observations]
    return assignment
