"""Findings about a split, one per cause."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import SPLITS, Sample
from datatools.core.findings import Finding, Severity
from datatools.core.text import pluralize
from datatools.dedup import Scenes
from datatools.dedup.union_find import group_indices
from datatools.splitting.stratify import UNASSIGNED, Ints

_MAX_RATIO_ERROR = 0.05  # of all photos


def report_intact_scenes(photos: Sequence[Sample], scenes: Scenes, parts: Ints) -> Iterator[Finding]:
    intact = [scene for scene in group_indices(scenes.get_scene_ids()) if not np.ptp(parts[scene])]
    if intact:
        message = (
            "duplicates, video frames or overlapping shots of"
            f" {pluralize(len(intact), 'scene')}. Each"
            " of these scenes lies in one split."
        )
        yield Finding("scenes-together", "note", _list_files(photos, *intact), message)


def report_cuts(
    photos: Sequence[Sample], scenes: Scenes, units: Ints, segments: Ints, parts: Ints, labels: Sequence[str]
) -> Iterator[Finding]:
    """Yield a warning when a scene is first cut, and a note while it stays cut."""
    cut_links = [link[:2] for link in scenes.links if segments[link[0]] != segments[link[1]]]
    if cut_links:
        scene_ids = scenes.get_scene_ids()
        cut_count = len({scene_ids[first] for first, _ in cut_links})
        boundary = sorted({end for pair in cut_links for end in pair})
        names = [labels[part] for part in sorted(set(parts[boundary]))]
        message = (
            f"these overlap across a cut: {pluralize(cut_count, 'scene')} did not fit"
            " the ratio, and"
            f" {', '.join(names)} each got a segment. For an unbiased score, add photos of other"
            " surfaces and run: datatools split --reshuffle"
        )
        severity: Severity = "warning" if (units != segments).any() else "note"
        yield Finding("scene-cut", severity, _list_files(photos, boundary), message)


def report_leaks(photos: Sequence[Sample], units: list[list[int]], parts: Ints) -> Iterator[Finding]:
    if units:
        held_out = [index for unit in units for index in unit if parts[index]]
        has_missing = any(not photos[index].path for index in held_out)
        message = f"{_format_split_counts(parts[held_out])} share a scene or a group with another split"
        prerequisite = "restore the missing images and " if has_missing else ""
        message += f" ({pluralize(len(units), 'leak')}). To move them to train, {prerequisite}run: datatools split"
        yield Finding("leak", "warning", _list_files(photos, held_out), message)


def report_repairs(photos: Sequence[Sample], old_parts: Ints, new_parts: Ints, folds: bool) -> Iterator[Finding]:
    moved = np.flatnonzero((old_parts != UNASSIGNED) & (old_parts != new_parts))
    if len(moved):
        message = (
            f"{pluralize(len(moved), 'photo')} moved to the fold of their scene or group."
            if folds
            else (f"{_format_split_counts(old_parts[moved])} moved to train, as their scene or group crossed splits.")
        )
        yield Finding("leaks-mended", "warning", _list_files(photos, moved), message)


def report_depletion(old_parts: Ints, new_parts: Ints) -> Iterator[Finding]:
    for part in range(1, len(SPLITS)):
        if (new_count := np.sum(new_parts == part)) < (old_count := np.sum(old_parts == part)) / 2:
            message = (
                f"{SPLITS[part]} has only {new_count:,} of its {old_count:,} photos left. To"
                " split all photos"
                " again, run: datatools split --reshuffle"
            )
            yield Finding("split-depleted", "warning", (), message)


def report_reassignment(photos: Sequence[Sample], old_parts: Ints, new_parts: Ints, reason: str) -> Iterator[Finding]:
    if (old_parts != UNASSIGNED).any():
        scored = SPLITS[old_parts[old_parts != UNASSIGNED].max()]  # test, or else val
        is_scored = old_parts == SPLITS.index(scored)
        moved = np.flatnonzero(is_scored & (old_parts != new_parts))
        scored_count = pluralize(int(is_scored.sum()), f"{scored} photo")
        message = f"Split again, since {reason}: {len(moved):,} of {scored_count} moved."
        changed = ((old_parts != UNASSIGNED) & (old_parts != new_parts)).any()
        if changed:
            message += " Train again before you compare scores, or go back with: datatools undo"
        yield Finding("dealt-again", "warning" if changed else "note", _list_files(photos, moved), message)


def report_ratio_deviation(parts: Ints, targets: Ints) -> Iterator[Finding]:
    actual = np.bincount(parts, minlength=len(targets))[: len(targets)]
    if (actual != targets).any():
        percents = ":".join(f"{100 * size / actual.sum():.0f}" for size in actual)
        message = (
            f"Keeping scenes and groups together gives {'/'.join(map(str, actual))} photos"
            f" ({percents}) instead of {'/'.join(map(str, targets))}."
        )
        is_large = np.abs(actual - targets).max() > _MAX_RATIO_ERROR * actual.sum() or (targets[actual == 0] > 0).any()
        yield Finding("ratio-bent", "warning" if is_large else "note", (), message)


def report_missing_classes(
    names: Sequence[str], has_class: NDArray[np.bool_], parts: Ints, labels: Mapping[int, str]
) -> Iterator[Finding]:
    splits_by_classes = defaultdict(list)
    for part, label in labels.items():
        missing = np.flatnonzero(has_class.any(axis=0) & ~has_class[parts == part].any(axis=0))
        splits_by_classes[", ".join(names[index] for index in missing.tolist())].append(label)
    for class_list, splits in splits_by_classes.items():
        if class_list:
            verb = "has" if len(splits) == 1 else "have"
            message = f"{', '.join(splits)} {verb} no box of {class_list}. Label these in more scenes."
            yield Finding("class-missing", "warning", (), message)


def _format_split_counts(parts: Ints) -> str:
    """Return text such as '3 val photos and 1 test photo'."""
    sizes = zip(SPLITS, np.bincount(parts).tolist(), strict=False)
    return " and ".join(pluralize(size, f"{split} photo") for split, size in sizes if size)


def _list_files(photos: Sequence[Sample], *sets: Iterable[int]) -> tuple[str, ...]:
    return tuple(photos[index].file for indices in sets for index in indices)
