"""A persistent result cache in the user's cache directory, never in a dataset.

It is only an optimization: an unwritable, full, locked or corrupt cache behaves as an empty one.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import platformdirs

from datatools.runtime.parallel import parallel_map

Item = TypeVar("Item")

_DATABASE_NAME = "pictures-9.sqlite"  # increment the number whenever a cached result would change
_MAX_CACHE_BYTES = 2 << 30
_WRITE_BATCH_SIZE = 256
_LOCK_TIMEOUT_SECONDS = 5


def get_cache_directory() -> Path:
    return Path(os.environ.get("DATATOOLS_CACHE") or platformdirs.user_cache_dir("datatools"))


class Cache:
    """A single-threaded store of bytes by key. When it is full, the oldest entries are evicted."""

    def __init__(self) -> None:
        self._path = get_cache_directory() / _DATABASE_NAME
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _open_database(self._path)
        except (OSError, sqlite3.Error) as error:
            self._discard_if_corrupt(error)
            self._database = _open_database("")  # a temporary file, so that this run decodes only once

    def close(self) -> None:
        self._database.close()

    def get(self, key: str) -> bytes | None:
        return self._select_column("value", key)

    def put(self, entries: Sequence[tuple[str, bytes]]) -> None:
        try:
            with self._database as database:
                database.executemany("INSERT OR REPLACE INTO kept VALUES (?, ?)", entries)
                if database.execute(_USED_BYTES_QUERY).fetchone()[0] > _MAX_CACHE_BYTES:
                    database.execute(_EVICT_QUERY, (4 * _WRITE_BATCH_SIZE,))
        except sqlite3.Error as error:
            self._discard_if_corrupt(error)

    def map(
        self, function: Callable[[Item], bytes], items: Sequence[Item], keys: Sequence[str], title: str
    ) -> Iterator[bytes]:
        """Like `parallel_map`, but compute only uncached keys. Empty results are not cached."""
        missing = [self._select_column("rowid", key) is None for key in keys]
        uncached = [item for item, is_missing in zip(items, missing, strict=True) if is_missing]
        results = parallel_map(function, uncached, title, python_bound=True)
        unsaved = []
        for item, key, is_missing in zip(items, keys, missing, strict=True):
            value = next(results) if is_missing else self.get(key) or function(item)
            if is_missing and value:
                unsaved.append((key, value))
            if len(unsaved) == _WRITE_BATCH_SIZE:
                self.put(unsaved)
                unsaved.clear()
            yield value
        next(results, None)  # exhaust the generator, so that it closes its pool
        self.put(unsaved)

    def _select_column(self, column: str, key: str) -> bytes | None:
        try:
            query = f"SELECT {column} FROM kept WHERE key = ?"
            row = self._database.execute(query, (key,)).fetchone()
        except sqlite3.Error as error:
            self._discard_if_corrupt(error)
            return None
        return row[0] if row else None

    def _discard_if_corrupt(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB"):
            with suppress(OSError):
                self._path.unlink()


_USED_BYTES_QUERY = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_EVICT_QUERY = "DELETE FROM kept WHERE rowid IN (SELECT rowid FROM kept ORDER BY rowid LIMIT ?)"


def _open_database(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        # The journal still protects against a killed process; only power loss can corrupt the file.
        database.execute("PRAGMA synchronous = OFF")
        database.execute("CREATE TABLE IF NOT EXISTS kept (key TEXT PRIMARY KEY, value BLOB)")
        database.execute("DELETE FROM kept WHERE key = ''")  # fails if it is read-only
        database.commit()
    except sqlite3.Error:
        database.close()
        raise
    return database


def open_cache() -> closing[Cache]:
    return closing(Cache())
