"""The result of `convert`."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

from datatools.core.dataset import Sample, count_by_split
from datatools.core.display import Displayable
from datatools.core.findings import Finding
from datatools.ingest.pipeline import IngestSummary


@dataclass
class ChangeCounts:
    """Photo counts, relative to the dataset before the merge."""

    added: int = 0
    updated: int = 0
    unchanged: int = 0
    removed: int = 0

    def __str__(self) -> str:
        return ", ".join(f"{number:,} {kind}" for kind, number in vars(self).items())


@dataclass(frozen=True)
class DatasetCounts:
    """The contents of the dataset after the merge."""

    photos: dict[str, int]  # usable photos, by split
    new_photos: dict[str, int]  # usable photos that this call added
    guesses: int  # usable photos with unchecked pre-labels
    set_aside: int  # excluded photos, which the findings name
    others: int  # photos, excluded or not, that this source does not provide
    variants: int
    tiles: int


@dataclass(frozen=True)
class ConvertResult(Displayable):
    out: Path
    source_format: str
    names: tuple[str, ...]
    accounts: IngestSummary
    images: int  # usable images in `out`, including variants
    changes: ChangeCounts | None  # None unless `out` was a dataset already
    holdings: DatasetCounts | None  # None for an export to another format
    findings: list[Finding]


def count_changes(
    before: Sequence[Sample],
    after: Sequence[Sample],
    old_names: Sequence[str],
    names: Sequence[str],
    imported_ids: Container[int],
) -> tuple[ChangeCounts, set[int]]:
    """Return the counts and the ids of the added photos."""

    def get_content(photo: Sample, classes: Sequence[str]) -> object:
        objects = photo.objects
        labels = [classes[n] if n < len(classes) else n for n in objects.classes]
        return photo.digest, photo.aside, photo.guessed, labels, objects.boxes, objects.drawn

    old = {photo.id: photo for photo in before if not photo.gone}
    changes, added = ChangeCounts(), set()
    for photo in after:
        if photo.gone:
            changes.removed += photo.id in old
        elif photo.id not in old:
            added.add(photo.id)
        elif get_content(photo, names) == get_content(old[photo.id], old_names):
            changes.unchanged += photo.id in imported_ids
        else:
            changes.updated += 1
    changes.added = len(added)
    return changes, added


def count_contents(photos: Sequence[Sample], added: Container[int], changes: ChangeCounts) -> DatasetCounts:
    usable = [photo for photo in photos if photo.usable]
    present_count = sum(not photo.gone for photo in photos)
    return DatasetCounts(
        count_by_split(usable),
        count_by_split(photo for photo in usable if photo.id in added),
        sum(photo.guessed for photo in usable),
        present_count - len(usable),
        present_count - changes.added - changes.updated - changes.unchanged,
        sum(v.usable and not v.is_tile for photo in usable for v in photo.variants),
        sum(v.usable and v.is_tile for photo in usable for v in photo.variants),
    )


def report_no_photos() -> Finding:
    return Finding("no-photos", "error", (), "No photo could be used, so nothing was written.")
