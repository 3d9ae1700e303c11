"""Remove the photos and objects flagged by given kinds of finding, until none is flagged."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial

from datatools.checks.duplicate_ranking import DuplicateRanker, select_redundant_row
from datatools.checks.issues import Issue
from datatools.checks.registry import DUPLICATE_KINDS, IMAGE_QUALITY_KINDS, OBJECT_KINDS
from datatools.checks.runner import CheckRunner
from datatools.core.dataset import Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.editing.commit import apply_edits
from datatools.editing.operations import ObjectEdit, PhotoEdit
from datatools.store.filters import iter_usable_images
from datatools.store.state import DatasetState


@dataclass(frozen=True)
class DroppedItem:
    kind: str
    file: str
    photo: int
    object: int | None = None  # None for the whole photo
    kept: str | None = None  # the duplicate that is kept instead


@dataclass
class IssueRemover:
    state: DatasetState
    names: tuple[str, ...]
    kinds: Collection[str]
    dismissed: Set[str]
    imgsz: int
    dropped: list[DroppedItem] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)  # from the last iteration only

    def remove_flagged(self, photos: list[Sample]) -> list[Sample]:
        """Iterate to a fixed point: blur, outlier and duplicate checks depend on other photos."""
        while removals := self._find_removals(photos):
            self.dropped += removals
            object_edits: dict[int, list[ObjectEdit]] = defaultdict(list)
            for item in removals:
                object_edits[item.photo] += [ObjectEdit(item.object, remove=True)] if item.object else []
            edits = [
                PhotoEdit(photo_id, photo_edits, drop=not photo_edits) for photo_id, photo_edits in object_edits.items()
            ]
            photos = apply_edits(photos, edits, self.names)
        return photos

    def _find_removals(self, photos: Sequence[Sample]) -> list[DroppedItem]:
        """Run one check family at a time, so that a kept duplicate is not dropped as blurred."""
        self.findings = []
        images = iter_usable_images(replace(self.state, findings=[]), photos)
        dataset = Dataset(self.names, tuple(sorted(images, key=lambda image: image.name)))
        checks = CheckRunner(dataset, self.state.settings, self.imgsz)
        removals = [DroppedItem(p.aside, p.file, p.id) for p in photos if p.aside in self.kinds]
        for kinds, check, select in (
            (IMAGE_QUALITY_KINDS, checks.check_images, self._select_photos),
            (OBJECT_KINDS, checks.check_labels, self._select_objects),
            (DUPLICATE_KINDS, checks.check_duplicates, partial(self._select_duplicates, checks.photos)),
        ):
            if not removals and dataset.samples and set(kinds).intersection(self.kinds):
                removals = list(select([issue for issue in check() if issue.finding.kind in kinds]))
        return removals

    def _filter_issues(self, issues: Sequence[Issue]) -> Iterator[Issue]:
        """Return the requested issues, except dismissed ones and those of a variant or tile."""
        requested = [issue for issue in issues if issue.finding.kind in self.kinds]
        active = [issue for issue in requested if issue.to_keyed_finding().key not in self.dismissed]
        if dismissed_count := len(requested) - len(active):
            message = f"Skipped {pluralize(dismissed_count, 'finding')} that you dismissed."
            self.findings.append(Finding("dismissed", "note", (), message))
        if derived_files := tuple(issue.samples[0].file for issue in active if not issue.photos):
            message = "only this derived image is affected, so its original photo is unchanged."
            self.findings.append(Finding("derived-only", "note", derived_files, message))
        return (issue for issue in active if issue.photos)

    def _select_photos(self, issues: Sequence[Issue]) -> Iterator[DroppedItem]:
        kinds = {issue.photos[0]: issue.finding.kind for issue in self._filter_issues(issues)}
        return (DroppedItem(kind, photo.file, photo.id) for photo, kind in kinds.items())

    def _select_objects(self, issues: Sequence[Issue]) -> Iterator[DroppedItem]:
        removed_rows: set[tuple[int, int]] = set()
        for issue in self._filter_issues(issues):
            photo = issue.photos[0]
            if removed_rows.isdisjoint((photo.id, row) for row in issue.rows):
                removed_rows.add((photo.id, row := select_redundant_row(issue)))
                yield DroppedItem(issue.finding.kind, photo.file, photo.id, photo.objects.ids[row])

    def _select_duplicates(self, photos: Sequence[Sample], issues: Sequence[Issue]) -> Iterator[DroppedItem]:
        groups, conflicts = (
            [issue for issue in issues if issue.finding.kind == kind] for kind in ("copies", "copies-disagree")
        )
        conflicting = {photo for issue in conflicts for photo in issue.photos}
        requested = {(photo, issue.finding.kind) for issue in self._filter_issues(issues) for photo in issue.photos}
        ranking, skipped_files = DuplicateRanker(photos, self.state.settings), []
        for duplicates in (issue.photos for issue in groups):
            kinds = [kind for kind in DUPLICATE_KINDS if any((p, kind) in requested for p in duplicates)]
            if not kinds:
                continue
            if not (conflicting.isdisjoint(duplicates) or "copies-disagree" in kinds):
                skipped_files += [photo.file for photo in duplicates]
                continue
            best, *others = ranking.rank_duplicates(duplicates)
            yield from (DroppedItem(kinds[0], photo.file, photo.id, kept=best.file) for photo in others)
        if skipped_files:
            message = (
                "these duplicates are kept because their labels conflict. Choose with `datatools"
                " review`, or keep the most complete with: datatools fix --drop copies-disagree"
            )
            self.findings.append(Finding("left-for-review", "warning", tuple(skipped_files), message))
