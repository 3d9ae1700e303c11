"""A cross-process readers-writer lock. SQLite's file locks are portable, and are released however
the process exits."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from datatools.core.errors import DatatoolsError


class LockBusyError(DatatoolsError):
    """Another command holds the lock."""


@contextmanager
def acquire_lock(file: Path, subject: Path, *, exclusive: bool, timeout: float = 1.5) -> Iterator[None]:
    """Lock `subject` through `file`. A reader that cannot create `file` proceeds without a lock."""
    with suppress(*(() if exclusive else (OSError,))):
        file.parent.mkdir(parents=True, exist_ok=True)
        # Closing any handle on the file would release this process's other locks on it.
        if not file.exists():
            file.touch()
    if not file.exists():
        yield
        return
    with closing(sqlite3.connect(file, timeout, isolation_level=None)) as connection:
        try:
            connection.execute("PRAGMA journal_mode = MEMORY")
            connection.execute("BEGIN EXCLUSIVE" if exclusive else "BEGIN")
            connection.execute("SELECT * FROM sqlite_master").fetchall()
        except sqlite3.Error as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                remedy = "Check that the directory is writable and the disk is not full."
                raise DatatoolsError(f"{file} cannot be locked ({error}). {remedy}") from error
            state = "is in use by another command, such as train" if exclusive else "is changing"
            raise LockBusyError(f"{subject} {state}. Run this again when that ends.") from error
        yield
