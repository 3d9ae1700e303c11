"""File sampling and partial reads for format detection."""

import os
from pathlib import Path

_SNIFF_BYTES = 16_384  # from each end of a file


def sample_files(files: list[str], max_count: int = 64) -> list[str]:
    return files[:: len(files) // max_count + 1]


def read_head_and_tail(path: Path) -> bytes:
    """Strip NUL bytes, so that a UTF-16 file is detected and its reader reports the encoding."""
    try:
        size = os.path.getsize(path)
        with path.open("rb") as file:
            head = file.read(_SNIFF_BYTES)
            file.seek(max(size - _SNIFF_BYTES, len(head)))
            return (head + file.read(_SNIFF_BYTES)).replace(b"\0", b"")
    except OSError:
        return b""  # the format's reader reports the error
