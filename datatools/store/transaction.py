"""Locked reads and atomic transactions on a dataset."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError, FileError
from datatools.core.settings import Settings
from datatools.io import journal
from datatools.io.file_index import get_stem, is_empty_directory
from datatools.io.journal import JOURNAL_PATH, METADATA_DIRECTORY
from datatools.io.locking import LockBusyError, acquire_lock
from datatools.store.commit import write_commit
from datatools.store.filenames import NameAllocator
from datatools.store.layout import Layout
from datatools.store.loader import load_dataset
from datatools.store.manifest import FORMAT_VERSION, is_dataset, read_manifest
from datatools.store.scanner import FullScanRequired
from datatools.store.staging import StagingArea
from datatools.store.state import DatasetState

_LOCK_FILE = f"{METADATA_DIRECTORY}/lock"


@dataclass(frozen=True)
class Transaction:
    state: DatasetState
    photos: list[Sample]  # sorted by id, including excluded and deleted photos
    stage: StagingArea

    def create_name_allocator(self, photos: Sequence[Sample]) -> NameAllocator:
        names = (image.name for photo in photos for image in (photo, *photo.variants))
        return NameAllocator([*names, *map(get_stem, self.state.untracked_files)])

    def commit(
        self,
        photos: list[Sample],
        command: str,
        summary: str,
        *,
        names: Sequence[str] | None = None,
        settings: Settings | None = None,
        dismissed: Collection[str] | None = None,
    ) -> list[Sample]:
        """Commit `photos`, which must contain all of `self.photos`, changed or not, and new ones.

        Return them with their committed paths. If nothing changed, no commit is recorded.
        """
        state = self.state
        return write_commit(
            state,
            self.stage,
            self.photos,
            photos,
            tuple(state.names if names is None else names),
            settings or state.settings,
            command,
            summary,
            dismissed,
        )


@contextmanager
def open_for_reading(root: Path) -> Iterator[tuple[DatasetState, Iterator[Sample]]]:
    """Yield the state and a lazy iterator over the photos, under the read lock."""
    with read_lock(root):
        yield load_dataset(root)


def read_photos(root: Path, ids: Collection[int]) -> tuple[DatasetState, list[Sample]]:
    """Return the photos in `ids`, with external edits applied. The caller must hold a lock.

    The time is independent of the dataset's size, unless one was moved or added externally.
    """
    if loaded := _load_partial(root, ids):
        return loaded
    state, photos = load_dataset(root)
    return state, [photo for photo in photos if photo.id in ids]


def is_locked(root: Path) -> bool:
    """Return whether acquiring the write lock would block."""
    try:
        with acquire_lock(root / _LOCK_FILE, root, exclusive=True, timeout=0.02):
            return False
    except LockBusyError:
        return True


@contextmanager
def read_lock(root: Path) -> Iterator[None]:
    """Hold the shared lock, after recovering from any interrupted commit."""
    while True:
        with acquire_lock(root / _LOCK_FILE, root, exclusive=False):
            if not (root / JOURNAL_PATH).exists():
                yield
                return
        with write_lock(root):
            pass


@contextmanager
def write_lock(root: Path) -> Iterator[None]:
    """Hold the exclusive lock, after replaying the journal of any interrupted commit."""
    with acquire_lock(root / _LOCK_FILE, root, exclusive=True):
        journal.replay_journal(root)
        _clear_staging(root)
        try:
            yield
        finally:
            if not (root / JOURNAL_PATH).exists():
                _clear_staging(root)


@contextmanager
def open_transaction(
    root: Path, photo_ids: Collection[int] | None = None, *, verify_images: bool = False
) -> Iterator[Transaction]:
    """Open a dataset, or create one in a missing or empty directory. Only `commit` changes it.

    To change only the labels of a few photos, pass `photo_ids`: the time is then independent of
    the dataset's size. `verify_images` is passed to `load_dataset`.
    """
    existed = root.exists()
    if not is_dataset(root) and not is_empty_directory(root):
        raise DatatoolsError(f"{root} is not empty and is not a datatools dataset. Name a new or empty directory.")
    with _remove_if_unused(root, existed), write_lock(root):
        # The name is unique, so that an orphaned worker of an earlier command cannot write here.
        stage = StagingArea(root, f"{METADATA_DIRECTORY}/stage-{uuid.uuid4().hex[:8]}").create_directories()
        if not is_dataset(root):
            yield Transaction(DatasetState(root, Layout(root, {})), [], stage)
            return
        transaction = (photo_ids and _open_partial(root, photo_ids, stage)) or _open_full(root, stage, verify_images)
        if reason := transaction.state.layout.read_only_reason:
            raise FileError(root / "data.yaml", f"{reason}, and run this again.")
        yield transaction


def _open_full(root: Path, stage: StagingArea, verify_images: bool) -> Transaction:
    state, photos = load_dataset(root, verify_images=verify_images)
    return Transaction(state, sorted(photos, key=lambda photo: photo.id), stage)


def _open_partial(root: Path, ids: Collection[int], stage: StagingArea) -> Transaction | None:
    """Return None if a class was renamed in data.yaml, since that requires a full commit."""
    loaded = _load_partial(root, ids)
    return Transaction(*loaded, stage) if loaded and loaded[0].manifest.names == loaded[0].names else None


def _load_partial(root: Path, ids: Collection[int]) -> tuple[DatasetState, list[Sample]] | None:
    manifest = read_manifest(root)
    if manifest.format_version == FORMAT_VERSION and all(0 < n <= manifest.photos for n in ids):
        with suppress(FullScanRequired):
            state, photos = load_dataset(root, ids)
            return state, list(photos)
    return None


@contextmanager
def _remove_if_unused(root: Path, existed: bool) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(OSError):
            # A remaining staging directory belongs to another command.
            if not is_dataset(root) and os.listdir(root / METADATA_DIRECTORY) == ["lock"]:
                shutil.rmtree(root / METADATA_DIRECTORY)
                if not existed:
                    root.rmdir()


def _clear_staging(root: Path) -> None:
    for stage in (root / METADATA_DIRECTORY).glob("stage-*"):
        shutil.rmtree(stage, ignore_errors=True)
    for partial in (root / METADATA_DIRECTORY).glob(".*.partial"):
        partial.unlink()
