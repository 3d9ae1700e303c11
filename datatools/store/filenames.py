"""Portable, unique file names and the paths of a dataset's files."""

import re
from collections.abc import Iterable
from functools import lru_cache

from datatools.formats.yolo.splits import get_label_directory
from datatools.io.file_index import normalize_file_name

_MAX_NAME_BYTES = 200  # leaves room for a variant's suffix
# Ultralytics skips names that start with a dot.
_UNPORTABLE = re.compile(r'^\.|[<>:"/\\|?*\x00-\x1f\ud800-\udfff]|^$')
# Windows reserves these device names, with any extension.
_WINDOWS_DEVICE = re.compile(r"(?i)^(con|prn|aux|nul|conin\$|conout\$|(com|lpt)[0-9¹²³])(?= *(\.|$))")


def sanitize_stem(stem: str) -> str:
    """Return `stem` as a name that is valid on every platform."""
    if device := _WINDOWS_DEVICE.match(stem):
        stem = f"{device[0]}_{stem[device.end() :]}"
    return _UNPORTABLE.sub("_", stem).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def escape_surrogates(path: str) -> str:
    """Escape lone surrogates, which file names may contain and JSON may not."""
    return path.encode(errors="backslashreplace").decode()


def build_image_path(split: str, name: str, suffix: str) -> str:
    return f"images/{split}/{name}{suffix}"


def to_label_path(image_file: str) -> str:
    """Return the label path that Ultralytics derives from `image_file`."""
    directory, slash, name = image_file.rpartition("/")
    return f"{_to_label_directory(directory)}{slash}{name.rpartition('.')[0]}.txt"


_to_label_directory = lru_cache(maxsize=1024)(get_label_directory)


class NameAllocator:
    """Allocates portable file stems that are unique regardless of case."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(map(normalize_file_name, taken))

    def __contains__(self, name: str) -> bool:
        return normalize_file_name(name) in self._taken

    def allocate_name(self, requested: str, suffix: str = "") -> str:
        name = requested = sanitize_stem(requested) + suffix
        number = 1
        while (folded := normalize_file_name(name)) in self._taken:
            number += 1
            name = f"{requested}_{number}"
        self._taken.add(folded)
        return name
