"""The manifest, datatools.json: class names, settings and record count."""

import os
from pathlib import Path

import msgspec

from datatools.core.errors import FileError
from datatools.core.settings import Settings
from datatools.io.file_index import MANIFEST_NAME
from datatools.io.files import read_json
from datatools.io.journal import JOURNAL_PATH

FORMAT_VERSION = 2
RECOVERY_HINT = (
    "Restore it from a backup. Without one, move datatools.json and records/ away, and convert the"
    " directory into a new one, which keeps the boxes and the splits."
)


class Manifest(msgspec.Struct, frozen=True):
    format_version: int = FORMAT_VERSION
    names: tuple[str, ...] = ()  # as of the last commit; data.yaml takes precedence
    settings: Settings = Settings()
    photos: int = 0  # record count; ids start at 1, and records are never deleted


class _Version(msgspec.Struct):
    format_version: int


def is_dataset(directory: Path) -> bool:
    return os.path.isfile(directory / MANIFEST_NAME) or os.path.isfile(directory / JOURNAL_PATH)


def read_manifest(root: Path) -> Manifest:
    """Read and validate the manifest. For format 1, only `format_version` is filled in."""
    path = root / MANIFEST_NAME
    try:
        version = read_json(path, _Version).format_version
        if version == FORMAT_VERSION:
            return read_json(path, Manifest)
    except FileError as error:
        if not isinstance(error.__cause__, ValueError):
            raise
        raise FileError(path, f"is corrupt or truncated. {RECOVERY_HINT}") from error
    if version > FORMAT_VERSION:
        reason = f"has format version {version}; this datatools reads up to {FORMAT_VERSION}."
        raise FileError(path, f"{reason} Upgrade datatools.")
    return Manifest(version)


def encode_manifest(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest), indent=1) + b"\n"
