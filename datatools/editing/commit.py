"""Commit edits to a few photos, in time independent of the dataset's size."""

import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import msgspec

from datatools.augmentation.update import apply_settings
from datatools.core.dataset import Sample
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.editing.operations import EditConflictError, PhotoEdit, apply_edit
from datatools.formats.shape_validation import RESERVED_LABELS, normalize_class_name
from datatools.io.file_index import IMAGE_SUFFIXES
from datatools.store.dismissals import read_dismissed
from datatools.store.history import find_head_commit
from datatools.store.mutations import report_lost_edits
from datatools.store.transaction import Transaction, open_transaction, write_lock
from datatools.store.undo import undo_last_commit


class ChangeSet(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    edits: Sequence[PhotoEdit] = ()
    new_classes: Sequence[str] = ()
    dismiss: Sequence[str] = ()  # keys of findings
    reopen: Sequence[str] = ()


@dataclass(frozen=True)
class CommitResult:
    number: int | None  # None if nothing changed
    summary: str
    photos: Collection[int] | None  # ids of the photos that may have changed; None for all
    findings: list[Finding]


def apply_edits(photos: Iterable[Sample], edits: Iterable[PhotoEdit], names: Sequence[str]) -> list[Sample]:
    by_id = {photo.id: photo for photo in photos}
    for edit in edits:
        if edit.photo not in by_id:
            raise EditConflictError(f"The dataset has no photo with the id {edit.photo}.")
        by_id[edit.photo] = apply_edit(by_id[edit.photo], edit, names)
    return list(by_id.values())


def add_classes(names: Sequence[str], new_names: Iterable[str]) -> tuple[str, ...]:
    for name in new_names:
        if not name or name != normalize_class_name(name) or name in RESERVED_LABELS:
            raise UsageError(f"'{name}' is not a valid class name. Choose another name.")
    return tuple(dict.fromkeys((*names, *new_names)))


def find_lost_edits(before: Iterable[Sample], after: Iterable[Sample]) -> list[Finding]:
    """Return warnings for externally edited variants that their photo's new labels overwrite."""
    pairs = zip(before, after, strict=True)
    changed = (old for old, new in pairs if not new.gone and new.earlier != old.earlier)
    return [finding for photo in changed for finding in report_lost_edits(photo)]


def commit_change(root: Path, change: ChangeSet, command: str) -> CommitResult:
    """Apply `change` atomically, as one commit."""
    # A commit rewrites at least one shard.
    ids = {edit.photo for edit in change.edits} or {1}
    for photo_ids in (ids, None):
        with open_transaction(root, photo_ids) as transaction:
            if result := _try_commit(transaction, change, command):
                return result
    raise AssertionError("a fully loaded dataset accepts any change")


def _try_commit(transaction: Transaction, change: ChangeSet, command: str) -> CommitResult | None:
    """Return None if `change` needs the full dataset and `transaction` is partial."""
    state, old_photos = transaction.state, transaction.photos
    names = add_classes(state.names, change.new_classes)
    photos = apply_edits(old_photos, change.edits, names)
    old_dismissed = read_dismissed(state.root)
    dismissed = old_dismissed.union(change.dismiss).difference(change.reopen)
    if not (summary := _summarize_change(old_photos, photos, old_dismissed, dismissed)):
        return CommitResult(None, "", (), [])
    findings = find_lost_edits(old_photos, photos)
    photos, variant_findings = apply_settings(transaction, photos, state.settings)
    if not state.is_fully_loaded and (names != state.names or _needs_index_update(transaction, photos)):
        return None
    keys = None if dismissed == old_dismissed else dismissed
    transaction.commit(photos, command, summary, names=names, dismissed=keys)
    photo_ids = None if state.is_fully_loaded else [photo.id for photo in old_photos]
    return CommitResult(find_head_commit(state.root), summary, photo_ids, findings + variant_findings)


def _summarize_change(
    before: Sequence[Sample], after: Sequence[Sample], old_dismissed: frozenset[str], new_dismissed: frozenset[str]
) -> str:
    changed = [new for old, new in zip(before, after, strict=True) if new is not old]
    parts = [
        f"{verb} {photos[0].name if len(photos) == 1 else pluralize(len(photos), 'photo')}"
        for verb, is_deleted in (("edited", False), ("dropped", True))
        if (photos := [photo for photo in changed if bool(photo.gone) == is_deleted])
    ]
    keys = (("dismissed", new_dismissed - old_dismissed), ("reopened", old_dismissed - new_dismissed))
    return ", ".join(parts + [f"{verb} {pluralize(len(k), 'finding')}" for verb, k in keys if k])


def _needs_index_update(transaction: Transaction, photos: Sequence[Sample]) -> bool:
    """Fold lists name every image, and data.yaml names every directory that contains one."""

    def index_images(samples: Iterable[Sample]) -> dict[tuple[str, bool], str]:
        images = (i for photo in samples if photo.usable for i in (photo, *photo.variants) if i.usable)
        return {(image.name, image.guessed): image.file for image in images}

    state, before, after = transaction.state, index_images(transaction.photos), index_images(photos)
    if state.settings.folds:
        return before.keys() != after.keys()
    removed_counts = Counter(before[key].rpartition("/")[0] for key in before.keys() - after.keys())
    return not all(_has_more_images(state.root / directory, n) for directory, n in removed_counts.items())


def _has_more_images(directory: Path, limit: int) -> bool:
    with os.scandir(directory) as entries:
        images = (entry for entry in entries if entry.name.lower().endswith(IMAGE_SUFFIXES))
        return any(islice(images, limit, None))


def undo_commit(root: Path, commit: CommitResult) -> None:
    """Undo `commit`. Raise `EditConflictError` if it is no longer the latest."""
    with write_lock(root):
        if find_head_commit(root) != commit.number:
            raise EditConflictError("The dataset has changed since. `datatools history` lists the changes.")
        undo_last_commit(root, False, commit.photos)
