"""The `fix` command."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from datatools.augmentation.update import apply_settings
from datatools.checks.options import validate_imgsz
from datatools.checks.registry import DROPPABLE_KINDS, TITLES
from datatools.commands.fix.classes import DROPPED_CLASS, ClassRemapping, parse_renames, remap_classes
from datatools.commands.fix.removal import DroppedItem, IssueRemover
from datatools.core.dataset import Sample, count_by_split
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.editing.commit import find_lost_edits
from datatools.ingest.discovery import locate_native_dataset
from datatools.io.files import StrPath
from datatools.store.dismissals import read_dismissed
from datatools.store.history import find_head_commit
from datatools.store.state import DatasetState
from datatools.store.transaction import open_for_reading, open_transaction


@dataclass(frozen=True)
class ClassChange:
    old: str
    new: str | None  # None if the class is dropped
    objects: int


@dataclass(frozen=True)
class FixResult(Displayable):
    data: Path
    dry_run: bool
    commit: int | None  # None if nothing was changed
    summary: str
    dropped: list[DroppedItem]
    classes: list[ClassChange]
    names: tuple[str, ...]
    photos: int  # usable after the fix
    findings: list[Finding]


def fix(
    data: StrPath | None = None,
    *,
    drop: str | Iterable[str] = (),
    rename: Mapping[str, str] | None = None,
    drop_class: str | Iterable[str] = (),
    dry_run: bool = False,
    imgsz: int = 640,
) -> FixResult:
    """Drop the photos or objects flagged by the kinds in `drop`; rename, merge or drop classes.

    This is one commit, which `undo` reverts and which persists when the sources are converted
    again. The best photo of each duplicate group is kept. A group with conflicting labels is left
    intact unless `drop` contains "copies-disagree". Boxes are checked at the training size `imgsz`.
    """
    kinds, renames = _parse_kinds(drop), parse_renames(rename or {}, _to_list(drop_class))
    if not (kinds or renames):
        raise UsageError(
            "Specify what to fix with --drop KIND, --rename OLD=NEW or --drop-class NAME. To list"
            " this dataset's kinds of finding, run: datatools qa"
        )
    validate_imgsz(imgsz)
    root = locate_native_dataset(data)
    if dry_run:
        with open_for_reading(root) as (state, photos):
            sorted_photos = sorted(photos, key=lambda photo: photo.id)
            return replace(_plan_fix(state, sorted_photos, kinds, renames, imgsz)[0], dry_run=True)
    with open_transaction(root) as transaction:
        result, remapping = _plan_fix(transaction.state, transaction.photos, kinds, renames, imgsz)
        if not result.summary:
            return result
        settings = remapping.settings
        fixed_photos, findings = apply_settings(transaction, remapping.photos, settings)
        transaction.commit(fixed_photos, "fix", result.summary, names=remapping.names, settings=settings)
        return replace(result, commit=find_head_commit(root), findings=result.findings + findings)


def _to_list(values: str | Iterable[str]) -> list[str]:
    return [values] if isinstance(values, str) else list(values)


def _parse_kinds(drop: str | Iterable[str]) -> list[str]:
    kinds = [kind.strip() for value in _to_list(drop) for kind in value.split(",")]
    for kind in (kind for kind in kinds if kind not in DROPPABLE_KINDS):
        if kind in TITLES:
            raise UsageError(
                f"Dropping does not fix '{kind}'. `datatools qa` gives its remedy, and `datatools"
                " review` shows each case."
            )
        raise UsageError(f"--drop must be one of {', '.join(DROPPABLE_KINDS)}; got '{kind}'.")
    return kinds


def _plan_fix(
    state: DatasetState, photos: list[Sample], kinds: list[str], renames: Mapping[str, str], imgsz: int
) -> tuple[FixResult, ClassRemapping]:
    """Remap classes first: a merge can resolve a label conflict or create a duplicate box."""
    remapping = remap_classes(state, photos, renames)
    remover = IssueRemover(state, remapping.names, kinds, read_dismissed(state.root), imgsz)
    remapping = replace(remapping, photos=remover.remove_flagged(remapping.photos))
    classes = [
        ClassChange(old, None if new == DROPPED_CLASS else new, _count_objects(photos, state.names.index(old)))
        for old, new in remapping.renames.items()
    ]
    findings = [*remapping.findings, *remover.findings, *_report_side_effects(photos, remapping.photos)]
    summary = _format_summary(remover.dropped, classes)
    usable_count = sum(photo.usable for photo in remapping.photos)
    result = FixResult(
        state.root, False, None, summary, remover.dropped, classes, remapping.names, usable_count, findings
    )
    return result, remapping


def _count_objects(photos: Sequence[Sample], class_id: int) -> int:
    return sum(photo.objects.classes.count(class_id) for photo in photos if not photo.gone)


def _report_side_effects(old_photos: Sequence[Sample], new_photos: Sequence[Sample]) -> Iterator[Finding]:
    pairs = [(old, new) for old, new in zip(old_photos, new_photos, strict=True) if not new.gone]
    pairs = [(old, new) for old, new in pairs if len(new.objects) < len(old.objects)]
    yield from find_lost_edits(*([pair[side] for pair in pairs] for side in (0, 1)))
    if emptied_files := tuple(new.file for _, new in pairs if not len(new.objects)):
        message = "has no objects left and is now a background image. Check that this is correct."
        yield Finding("now-background", "warning", emptied_files, message)
    old_splits, new_splits = (
        count_by_split(photo for photo in photos if photo.usable) for photos in (old_photos, new_photos)
    )
    for split in old_splits.keys() - new_splits.keys():
        remedy = "Run: datatools split" if new_splits else "To revert: datatools undo"
        yield Finding("split-emptied", "warning", (), f"No photo is left in {split}. {remedy}")


def _format_summary(dropped: Sequence[DroppedItem], classes: Sequence[ClassChange]) -> str:
    parts = [f"{c.old} renamed to {c.new}" if c.new else f"class {c.old} dropped" for c in classes]
    for noun, is_photo in (("photo", True), ("object", False)):
        if kinds := [item.kind for item in dropped if (item.object is None) == is_photo]:
            parts.append(f"{pluralize(len(kinds), noun)} dropped ({', '.join(dict.fromkeys(kinds))})")
    return ", ".join(parts)
