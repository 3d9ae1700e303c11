"""The `history` and `undo` commands."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.ingest.discovery import locate_native_dataset
from datatools.io.files import StrPath
from datatools.store import history as history_store
from datatools.store.transaction import read_lock, write_lock
from datatools.store.undo import undo_last_commit


@dataclass(frozen=True)
class HistoryEntry:
    number: int
    time: datetime
    command: str
    summary: str
    undone: bool
    can_undo: bool
    bytes: int  # size of its backup files


@dataclass(frozen=True)
class HistoryResult(Displayable):
    data: Path
    changes: list[HistoryEntry]  # oldest first
    freed: int  # bytes deleted by `clear`
    findings: list[Finding]


@dataclass(frozen=True)
class UndoResult(Displayable):
    data: Path
    change: HistoryEntry
    findings: list[Finding]


def history(data: StrPath | None = None, *, clear: bool = False, keep: int = 0) -> HistoryResult:
    """List the changes that commands made to a dataset.

    `clear` deletes the undo backups, except those of the last `keep` changes. The list is kept.
    """
    if keep < 0 or (keep and not clear):
        raise UsageError(f"--keep must be 0 or more (got {keep}) and requires --clear.")
    root = locate_native_dataset(data, allow_undone=True)
    with write_lock(root) if clear else read_lock(root):
        changes, freed_bytes = _read_entries(root), 0
        if clear:
            retained = [change for change in changes if change.can_undo][::-1][:keep]
            for change in changes:
                if change not in retained:
                    freed_bytes += change.bytes
                    # Deleted first, so that a partly deleted backup cannot be restored.
                    (root / history_store.get_effects_path(change.number)).unlink(missing_ok=True)
                    with suppress(FileNotFoundError):
                        shutil.rmtree(root / history_store.get_commit_directory(change.number))
            changes = _read_entries(root)
    return HistoryResult(root, changes, freed_bytes, [])


def undo(data: StrPath | None = None, *, force: bool = False) -> UndoResult:
    """Revert the last change made by a command, restoring its files byte for byte.

    Fails if any of those files was edited externally since then, unless `force` is true.
    """
    root = locate_native_dataset(data, allow_undone=True)
    with write_lock(root):
        commit, findings = undo_last_commit(root, force)
        return UndoResult(root, _build_entry(root, commit, undone=True), findings)


def _read_entries(root: Path) -> list[HistoryEntry]:
    numbers = history_store.list_commits(root).items()
    return [_build_entry(root, history_store.read_commit(root, n, undone), undone) for n, undone in numbers]


def _build_entry(root: Path, commit: history_store.Commit, undone: bool) -> HistoryEntry:
    files = (root / history_store.get_commit_directory(commit.number)).rglob("*")
    size_bytes = sum(path.lstat().st_size for path in files if not path.is_dir())
    can_undo = (root / history_store.get_effects_path(commit.number)).exists()
    return HistoryEntry(commit.number, commit.time, commit.command, commit.summary, undone, can_undo, size_bytes)
