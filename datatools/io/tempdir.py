"""Temporary directories. One left by a killed command is removed by the next command."""

import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from datatools.core.errors import DatatoolsError
from datatools.io.files import hash_bytes
from datatools.io.locking import acquire_lock

_GRACE_PERIOD_SECONDS = 10  # the owner of a newer directory may not hold its lock yet


@contextmanager
def open_temp_directory() -> Iterator[Path]:
    # The prefix identifies the host, since locks may not work across hosts that share a directory.
    prefix = f"datatools-{hash_bytes(platform.node().encode(errors='replace'))[:8]}-"
    for lock in Path(tempfile.gettempdir()).glob(f"{prefix}*/lock"):
        with suppress(DatatoolsError, OSError):
            _remove_if_abandoned(lock)
    with tempfile.TemporaryDirectory(prefix=prefix) as name:
        directory = Path(name).resolve()
        with acquire_lock(directory / "lock", directory, exclusive=True):
            (directory / "files").mkdir()
            yield directory / "files"


def _remove_if_abandoned(lock: Path) -> None:
    if time.time() - lock.stat().st_mtime > _GRACE_PERIOD_SECONDS:
        with acquire_lock(lock, lock.parent, exclusive=True, timeout=0):
            pass
        shutil.rmtree(lock.parent)
