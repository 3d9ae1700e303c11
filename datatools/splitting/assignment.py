"""Choose a split, or a fold, for each photo of a dataset in memory."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from datatools.core.dataset import SPLITS, Dataset
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding
from datatools.core.settings import SplitSettings
from datatools.core.text import pluralize
from datatools.dedup import Scenes, find_scenes
from datatools.dedup.union_find import group_indices, label_components
from datatools.splitting import diagnostics
from datatools.splitting.groups import group_by_pattern
from datatools.splitting.scene_partition import cut_oversized_scenes
from datatools.splitting.stratify import UNASSIGNED, Ints, assign_groups, compute_fold_sizes, compute_part_sizes

DEFAULT_RATIO = "7:2:1"
TRAIN, VAL, TEST = range(3)


@dataclass(frozen=True)
class Assignment:
    """The arrays have one value per photo."""

    parts: Ints
    units: Ints  # shared by photos that must stay in one part: a scene or segment, and a group
    findings: list[Finding]

    def find_leaks(self) -> list[list[int]]:
        """Return the photo indices of each unit that spans several parts."""
        return [unit for unit in group_indices(self.units.tolist()) if np.ptp(self.parts[unit])]


def format_ratio(ratio: str | Sequence[float]) -> str:
    return ratio if isinstance(ratio, str) else ":".join(f"{weight:.9g}" for weight in ratio)


def parse_ratio(ratio: str | Sequence[float]) -> tuple[int, ...]:
    ratio = format_ratio(ratio)
    parts = [part.strip() for part in ratio.split(":")]
    if len(parts) in (2, 3) and all(re.fullmatch(r"\d{0,9}\.?\d{1,9}", part) for part in parts):
        fractions = [Fraction(part) for part in parts]
        scale = math.lcm(*(fraction.denominator for fraction in fractions))
        if fractions[0] and fractions[1]:
            return tuple(int(fraction * scale) for fraction in fractions)
    raise UsageError(
        f"--ratio '{ratio}' is invalid. Expected train:val:test or train:val, such as 7:2:1, with"
        " train and val above 0."
    )


def assign_splits(dataset: Dataset, ratio: str = DEFAULT_RATIO, *, seed: int = 0) -> tuple[Dataset, list[Finding]]:
    """Return `dataset` split as `split` would, without writing any file."""
    photos = dataset.photos()
    scenes, unassigned = find_scenes(photos.samples), np.full(len(photos.samples), UNASSIGNED)
    settings = SplitSettings(parse_ratio(ratio), seed)
    assignment = assign_parts(photos, scenes, settings, unassigned, unassigned)
    recorded = scenes.record_scenes(photos.samples, assignment.units.tolist())
    by_name = {p.name: (p, SPLITS[n]) for p, n in zip(recorded, assignment.parts, strict=True)}
    samples = (
        replace(sample if sample.variant else photo, split=split)
        for sample in dataset.samples
        for photo, split in [by_name[sample.photo]]
    )
    return Dataset(dataset.names, tuple(samples)), assignment.findings


def assign_parts(
    photos: Dataset,
    scenes: Scenes,
    settings: SplitSettings,
    current: Ints,
    partitions: Ints,
    *,
    folds: bool = False,
    repair: bool = False,
) -> Assignment:
    """Assign a part to each photo whose entry in `current` is UNASSIGNED.

    Earlier scene cuts hold between segments that differ in `partitions`. With `repair`, a unit
    that spans several parts is moved into one.
    """
    samples = photos.samples
    if not samples:
        raise DatatoolsError("The dataset has no usable photo. Run `datatools stats` to see why.")
    groups, findings = group_by_pattern(samples, settings.group_by)
    atoms = np.array(label_components(len(samples), [*scenes.inseparable, *groups]))
    units = np.array(scenes.get_segment_ids(samples, [None if s == UNASSIGNED else s for s in partitions], groups))
    is_from_scratch = bool((current == UNASSIGNED).all())
    if is_from_scratch and atoms.max() + 1 < (len(settings.shares) if folds else 2):
        raise DatatoolsError(
            f"The photos form {pluralize(atoms.max() + 1, 'group')} (by duplicates and --group-by),"
            f" too few for {len(settings.shares)} parts. Add photos, or group them more finely."
        )
    is_prelabel = np.array([sample.guessed and not folds for sample in samples])
    is_missing = np.array([not sample.path for sample in samples])
    pinned = np.where(is_prelabel, TRAIN, current)
    if repair:
        pinned = _repair_leaks(pinned, units, is_missing, folds)
    targets = _compute_targets(pinned, is_prelabel, settings, folds)
    has_class = np.zeros((len(samples), len(photos.names)), bool)
    for index, sample in enumerate(samples):
        has_class[index, sample.class_ids] = True

    parts = _assign_units(units, has_class, targets, pinned, settings.seed)
    # Assigned photos do not move, and a new frame joins the part of its video.
    movable = ~np.isin(atoms, atoms[pinned != UNASSIGNED])
    movable &= ~np.isin(units, units[(current != UNASSIGNED) & ~is_missing])
    parts, segments = cut_oversized_scenes(parts, targets, units, atoms, movable, scenes)

    labels = [f"fold {n + 1}" for n in range(len(targets))] if folds else list(SPLITS)
    findings += diagnostics.report_cuts(samples, scenes, units, segments, parts, labels)
    if is_from_scratch:
        findings += diagnostics.report_ratio_deviation(parts, targets[: len(settings.shares)])
    if repair or (current == UNASSIGNED).any():
        used = np.flatnonzero(settings.shares).tolist()
        findings += diagnostics.report_missing_classes(photos.names, has_class, parts, {p: labels[p] for p in used})
    return Assignment(parts, segments, findings)


def _compute_targets(pinned: Ints, is_prelabel: NDArray[np.bool_], settings: SplitSettings, folds: bool) -> Ints:
    if folds:
        return compute_fold_sizes(len(pinned), len(settings.shares))
    # Pre-labels are never evaluated on, so they go to train in addition to its fraction.
    weights, is_counted = settings.shares, ~is_prelabel
    if settings.frozen_test and TEST in pinned:
        weights, is_counted = weights[:TEST], is_counted & (pinned != TEST)
    targets = compute_part_sizes(int(is_counted.sum()), weights)
    targets[TRAIN] += is_prelabel.sum()
    return np.pad(targets, (0, len(SPLITS) - len(targets)))


def _repair_leaks(parts: Ints, units: Ints, is_missing: NDArray[np.bool_], folds: bool) -> Ints:
    """Move each leaking unit to its majority fold, or to train, which a model may have seen."""
    parts = parts.copy()
    for unit in map(np.array, group_indices(units.tolist())):
        assigned = parts[unit][parts[unit] != UNASSIGNED]
        if len(set(assigned)) > 1:
            parts[unit[~is_missing[unit]]] = np.bincount(assigned).argmax() if folds else TRAIN
    return parts


def _assign_units(units: Ints, has_class: NDArray[np.bool_], targets: Ints, fixed: Ints, seed: int) -> Ints:
    sizes = np.bincount(units)
    classes = np.zeros((len(sizes), has_class.shape[1]), np.int64)
    np.add.at(classes, units, has_class)
    fixed_parts = np.full(len(sizes), UNASSIGNED)
    # A new photo whose unit spans two parts joins the lower-numbered one.
    for part in reversed(range(len(targets))):
        fixed_parts[units[fixed == part]] = part
    return np.where(fixed == UNASSIGNED, assign_groups(sizes, classes, targets, fixed_parts, seed)[units], fixed)
