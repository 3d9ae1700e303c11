"""The keys of the findings that the user has dismissed."""

from collections.abc import Iterable
from pathlib import Path

from datatools.io.files import read_text

DISMISSED_FILE = "records/dismissed.txt"


def read_dismissed(root: Path) -> frozenset[str]:
    path = root / DISMISSED_FILE
    return frozenset(read_text(path).split() if path.exists() else ())


def encode_dismissed(keys: Iterable[str]) -> bytes:
    return "".join(f"{key}\n" for key in sorted(keys)).encode()
