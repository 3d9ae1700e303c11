"""Assign split, fold and scene to stored photos. The caller updates their variants."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

import numpy as np
from msgspec.structs import replace

from datatools.core.dataset import SPLITS, UNSPLIT, Dataset, Sample, count_by_split
from datatools.core.findings import Finding
from datatools.core.objects import NO_OBJECTS
from datatools.core.settings import Settings, SplitSettings
from datatools.dedup import find_scenes
from datatools.splitting import diagnostics
from datatools.splitting.assignment import DEFAULT_RATIO, TEST, TRAIN, VAL, Assignment, assign_parts, parse_ratio
from datatools.splitting.stratify import UNASSIGNED, Ints

_NAMES = dict(enumerate(SPLITS)) | {UNASSIGNED: UNSPLIT}
_PARTS = {name: part for part, name in _NAMES.items()}
_PRELABEL_LEAKS = (
    "guess-would-leak",
    "held back: pre-labels go to train, and this shows the same scene as a photo in val or test.",
)
_TEST_IS_FROZEN = (
    "test-is-frozen",
    "held back: it belongs with a test photo, and the test split is frozen. To import it, run"
    " `datatools split --no-freeze-test` and convert again.",
)


def resolve_split_settings(photos: Sequence[Sample], settings: Settings) -> SplitSettings:
    """An imported split has no stored ratio, so its current proportions are used."""
    sizes = count_by_split(photo for photo in photos if not photo.gone)
    if settings.split or not sizes.keys() - {UNSPLIT}:
        return settings.split or SplitSettings(parse_ratio(DEFAULT_RATIO), 0)
    return SplitSettings(tuple(sizes.get(split, 0) for split in SPLITS), 0)


class SplitAssigner:
    """Update the splits, the folds or both, and then call `get_photos()`."""

    def __init__(self, names: Sequence[str], photos: Sequence[Sample]) -> None:
        self._all_photos = photos
        # A photo with invalid labels is assigned too, so that it cannot leak once repaired.
        # A missing photo cannot move, and pins its scene and group to its current split.
        active = [p for p in photos if not p.gone and p.aside != "in-no-split"]
        active = [p for p in active if p.path or p.split != UNSPLIT]
        self._photos = sorted(active, key=lambda photo: photo.name)
        self._dataset = Dataset(tuple(names), tuple(map(_strip_directory, self._photos)))
        self._scenes = find_scenes(self._photos)
        self._is_missing = np.array([not photo.path for photo in self._photos], bool)
        self._splits = np.array([_PARTS[photo.split] for photo in self._photos], int)
        self._folds = np.array([p.fold - 1 if p.fold else UNASSIGNED for p in self._photos], int)
        self._split_units: list[int] = []
        self._fold_units: list[int] = []
        self.findings: list[Finding] = []

    def extend_split(self, settings: SplitSettings) -> dict[int, tuple[str, str]]:
        """Assign the photos that have no split, and report leaks.

        Returns the finding kind and message, by photo id, of those that leak in any allowed split.
        """
        previous = self._splits
        result = assign_parts(self._dataset, self._scenes, settings, previous, previous)
        self._apply_split(result, diagnostics.report_leaks(self._dataset.samples, result.find_leaks(), result.parts))
        held_out = set(result.units[result.parts != TRAIN])
        frozen = set(result.units[previous == TEST]) if settings.frozen_test else set()
        return {
            photo.id: _PRELABEL_LEAKS if photo.guessed else _TEST_IS_FROZEN
            for photo, unit, part in zip(self._photos, result.units, previous, strict=True)
            if (photo.guessed and unit in held_out) or (part == UNASSIGNED and unit in frozen)
        }

    def repair_split(self, settings: SplitSettings) -> SplitSettings:
        """Assign the photos that have no split, and move those that leak to train.

        If that would empty a required split, reassign all photos. Returns the settings to store.
        """
        previous = self._splits
        if (previous == UNASSIGNED).all():
            return self.reassign_split(settings, "")
        result = assign_parts(self._dataset, self._scenes, settings, previous, previous, repair=True)
        required = {TRAIN, VAL, TEST} if TEST in previous else {TRAIN, VAL}
        if emptied := required - set(result.parts.tolist()):
            reason = f"{SPLITS[min(emptied)]} would be empty"
            self._splits = result.parts if emptied == {VAL} else previous
            self.findings += diagnostics.report_repairs(self._dataset.samples, previous, self._splits, False)
            stored = self.reassign_split(replace(settings, frozen_test=emptied == {VAL}), reason)
            return replace(stored, frozen_test=settings.frozen_test)
        self._apply_split(result, diagnostics.report_repairs(self._dataset.samples, previous, result.parts, False))
        self.findings += diagnostics.report_depletion(previous, result.parts)
        self.findings += diagnostics.report_leaks(self._dataset.samples, result.find_leaks(), result.parts)
        return settings

    def reassign_split(self, settings: SplitSettings, reason: str) -> SplitSettings:
        """Reassign all movable photos, and return the settings to store."""
        if not all(settings.shares[:TEST]):  # for example, a source imported without val
            settings = replace(settings, shares=parse_ratio(DEFAULT_RATIO))
        previous, photos = self._splits, self._dataset.samples
        frozen = (previous == TEST) & settings.frozen_test
        current = np.where(self._is_missing | frozen, previous, UNASSIGNED)
        # Keep the scene cuts that separate a frozen test split.
        partitions = frozen.astype(int) if frozen.any() else np.full(len(previous), UNASSIGNED)
        result = assign_parts(self._dataset, self._scenes, settings, current, partitions, repair=True)
        self._apply_split(result, diagnostics.report_reassignment(photos, previous, result.parts, reason))
        self.findings += diagnostics.report_intact_scenes(photos, self._scenes, result.parts)
        self.findings += diagnostics.report_leaks(photos, result.find_leaks(), result.parts)
        return settings

    def assign_folds(self, settings: SplitSettings, *, keep: bool, repair: bool) -> None:
        current = self._folds if keep else np.full(len(self._photos), UNASSIGNED)
        result = assign_parts(self._dataset, self._scenes, settings, current, current, folds=True, repair=repair)
        if repair:
            self.findings += result.findings
            self.findings += diagnostics.report_repairs(self._dataset.samples, current, result.parts, True)
        self._folds, self._fold_units = result.parts, result.units.tolist()

    def get_photos(self) -> list[Sample]:
        """Return all input photos in their original order, with the new assignments."""
        assignments = (self._split_units, self._splits), (self._fold_units, self._folds)
        segments = [units or self._get_segments(parts) for units, parts in assignments]
        recorded = self._scenes.record_scenes(self._photos, list(zip(*segments, strict=True)))
        updated = {
            photo.id: replace(photo, split=_NAMES[split], fold=None if fold == UNASSIGNED else fold + 1)
            for photo, split, fold in zip(recorded, self._splits.tolist(), self._folds.tolist(), strict=True)
        }
        return [updated.get(photo.id, photo) for photo in self._all_photos]

    def _get_segments(self, parts: Ints) -> list[int]:
        return self._scenes.get_segment_ids(self._photos, [None if part == UNASSIGNED else part for part in parts])

    def _apply_split(self, result: Assignment, findings: Iterable[Finding]) -> None:
        self._splits, self._split_units = result.parts, result.units.tolist()
        self.findings += [*result.findings, *findings]


def _strip_directory(photo: Sample) -> Sample:
    """Return the photo as findings name it: without its directory, which is about to change."""
    file = photo.name + (photo.image.suffix or PurePosixPath(photo.file).suffix)
    return replace(photo, file=file, objects=photo.objects if photo.usable else NO_OBJECTS)
