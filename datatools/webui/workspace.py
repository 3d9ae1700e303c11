"""The server's state for the dataset under review: reads, commits and undo.

The dataset is locked only during a read or a commit, so other commands can run concurrently.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from datatools.checks.options import Detector
from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.editing.commit import ChangeSet, CommitResult, commit_change, undo_commit
from datatools.editing.operations import EditConflictError
from datatools.io.journal import METADATA_DIRECTORY
from datatools.io.locking import LockBusyError
from datatools.store.dismissals import read_dismissed
from datatools.store.history import HISTORY_DIRECTORY
from datatools.store.manifest import is_dataset
from datatools.store.transaction import is_locked, read_lock, read_photos
from datatools.webui.check_runner import CheckRunner
from datatools.webui.index import DatasetIndex
from datatools.webui.queue import FindingQueue

_PHOTO_CACHE_SIZE = 4096  # recently read photos, whose images the page may request next
_IDLE_POLL_SECONDS, _BUSY_POLL_SECONDS = 0.4, 0.01


class Workspace:
    def __init__(self, root: Path, imgsz: int, detector: Detector | None) -> None:
        self.root, self.lock = root, threading.RLock()
        self.index, self.queue = DatasetIndex(root), FindingQueue()
        self.names: tuple[str, ...] = ()
        self.dismissed: frozenset[str] = frozenset()
        self.revision = 0  # incremented on every change, including those by other processes
        self._stamp: list[int] = []
        self._photo_cache: OrderedDict[int, Sample] = OrderedDict()
        self._commits: dict[int, CommitResult] = {}
        self._read_settings()
        self.check_runner = CheckRunner(root, imgsz, detector, self.queue, self.index, self.lock)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_indexer, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()
        self.check_runner.close()

    def sync_with_disk(self) -> None:
        """Reload the settings and rerun the checks if another command changed the dataset."""
        self._check_exists()
        if self._stamp != self._read_stamp():
            self._read_settings()
            self.check_runner.restart_checks()

    def is_locked(self) -> bool:
        self._check_exists()
        return is_locked(self.root)

    def _check_exists(self) -> None:
        """Locking a directory that was moved or deleted would recreate it."""
        if not (self.root / METADATA_DIRECTORY).is_dir() and not is_dataset(self.root):
            raise DatatoolsError(f"{self.root} was moved or deleted. Restore it, or rerun review.")

    def read_photos(self, ids: Collection[int]) -> dict[int, Sample]:
        """Read the current records from disk, including external edits."""
        self.sync_with_disk()
        with read_lock(self.root):
            photos = read_photos(self.root, ids)[1] if ids else []
        for photo in photos:
            self._photo_cache[photo.id] = photo
            self._photo_cache.move_to_end(photo.id)
        while len(self._photo_cache) > _PHOTO_CACHE_SIZE:
            self._photo_cache.popitem(last=False)
        if self.queue.update_staleness(photos):
            self.check_runner.schedule_rerun(photos)
        return {photo.id: photo for photo in photos}

    def get_cached_photo(self, photo_id: int, digest: str) -> Sample | None:
        """Return the photo for an image request. The lock is taken only on a cache miss."""
        photo = self._photo_cache.get(photo_id)
        if not (photo and photo.digest == digest and photo.image.is_file()):
            with self.lock:
                photo = self.read_photos([photo_id]).get(photo_id)
        return photo if photo and photo.path else None

    def apply_change(self, change: ChangeSet) -> CommitResult:
        return self.run_commit(lambda: commit_change(self.root, change, "review"), _collect_photo_ids(change))

    def rename_classes(self, renames: Mapping[str, str]) -> CommitResult:
        from datatools.commands.fix.command import fix  # slow to import

        def apply_renames() -> CommitResult:
            result = fix(self.root, rename=renames)
            return CommitResult(result.commit, result.summary, None, result.findings)

        committed = self.run_commit(apply_renames)
        self.check_runner.restart_checks()
        return committed

    def undo_commit(self, commit_number: int) -> CommitResult:
        if not (commit := self._commits.get(commit_number)):
            raise EditConflictError(f"Commit {commit_number} was not made by this page. Run: datatools undo")

        def roll_back() -> CommitResult:
            undo_commit(self.root, commit)
            return CommitResult(None, f"took back: {commit.summary}", commit.photos, [])

        committed = self.run_commit(roll_back, commit.photos or ())
        if commit.photos is None:
            self.check_runner.restart_checks()
        return committed

    def run_commit(self, operation: Callable[[], CommitResult], ids: Collection[int] = ()) -> CommitResult:
        """Run `operation`, which modifies the photos in `ids`, then update the server's state."""
        self.sync_with_disk()
        if is_locked(self.root):  # a waiting writer would block other readers
            raise LockBusyError("Another command, such as train, is using the dataset.")
        committed = operation()
        if committed.number:
            self._commits[committed.number] = committed
        self._read_settings()
        self.check_runner.schedule_rerun(list(self.read_photos(ids).values()))
        self.index.refresh_blocks(0.05)
        return committed

    def _read_settings(self) -> None:
        with read_lock(self.root):
            stamp = self._read_stamp()
            self.names = read_photos(self.root, ())[0].names
            self.dismissed = read_dismissed(self.root)
        self.queue.set_dismissed(self.dismissed)
        self._stamp = stamp
        self.revision += 1

    def _read_stamp(self) -> list[int]:
        paths = (self.root / name for name in (HISTORY_DIRECTORY, "data.yaml"))
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]

    def _run_indexer(self) -> None:
        """Index one shard per lock acquisition, so that requests never wait long."""
        while not self._closing.wait(_IDLE_POLL_SECONDS if self.index.is_idle else _BUSY_POLL_SECONDS):
            with self.lock:
                self.index.refresh_blocks(0)


def _collect_photo_ids(change: ChangeSet) -> set[int]:
    return {edit.photo for edit in change.edits}
