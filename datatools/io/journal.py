"""Atomic multi-file commits with a write-ahead journal. Once the renames are in the journal, any
later command can complete them."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from datatools.core.errors import FileError
from datatools.io.files import read_json, sync_to_disk, write_atomically

METADATA_DIRECTORY = ".datatools"
JOURNAL_PATH = f"{METADATA_DIRECTORY}/journal.json"

Move = tuple[str, str]  # origin and target, relative to the root


def apply_moves(root: Path, moves: list[Move], journal: str = JOURNAL_PATH) -> None:
    """Journal and apply `moves` in order. An existing target must first be moved away."""
    base = f"{root}{os.sep}"
    vacated = {origin.casefold() for origin, _ in moves if not origin.startswith(METADATA_DIRECTORY)}
    for _, target in moves:
        if os.path.lexists(base + target) and target.casefold() not in vacated:
            raise FileError(base + target, "is in the way, and is not the dataset's. Move it.")
    # Detect every foreseeable failure before the first rename.
    directories = _list_directories(moves)
    for directory in (METADATA_DIRECTORY, *directories):
        os.makedirs(base + directory, exist_ok=True)
        if not os.access(base + directory, os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), base + directory)
        if os.stat(base + directory).st_dev != os.stat(base + METADATA_DIRECTORY).st_dev:
            raise FileError(base + directory, "is on another drive than the dataset. Move it there.")
    write_atomically(root / journal, msgspec.json.encode(moves), durable=True)
    for origin, target in moves:
        os.rename(base + origin, base + target)
    _finish_commit(root, directories, journal)


def replay_journal(root: Path, journal: str = JOURNAL_PATH) -> bool:
    """Complete the moves of an interrupted command, and return whether there was a journal."""
    if not (root / journal).exists():
        return False
    moves = read_json(root / journal, list[Move])
    directories = _list_directories(moves)
    if not all((root / directory).resolve().is_relative_to(root) for directory in directories):
        raise FileError(root / journal, "names files outside the dataset. Delete it.")
    for origin, target in moves:
        if os.path.lexists(root / origin) and not os.path.lexists(root / target):
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            os.rename(root / origin, root / target)
    _finish_commit(root, directories, journal)
    return True


def _list_directories(moves: list[Move]) -> set[str]:
    return {path.rpartition("/")[0] for move in moves for path in move}


def _finish_commit(root: Path, directories: set[str], journal: str) -> None:
    """Sync the renames to disk, remove empty directories, and only then delete the journal."""
    for directory in sorted(directories, reverse=True):
        sync_to_disk(root / directory)
        while directory and not directory.startswith(METADATA_DIRECTORY):
            with suppress(OSError):  # fails unless it is empty
                (root / directory).rmdir()
            directory = directory.rpartition("/")[0]
    (root / journal).unlink()
    sync_to_disk(root / METADATA_DIRECTORY)
