"""Size-limited file reading, content hashing and atomic writing."""

import codecs
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from datatools.core.dataset import Sample
from datatools.core.errors import FileError

T = TypeVar("T")
StrPath = str | os.PathLike[str]

MAX_FILE_BYTES = 1 << 30  # an image or a JSON file
MAX_TEXT_BYTES = 64 << 20  # label files, class or image lists, XML
MAX_NESTING_DEPTH = 64  # for YAML and XML

NOT_UTF8_REASON = "is not UTF-8 text. Open it in an editor and save it as UTF-8."


def hash_bytes(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def hash_bytes_64(data: bytes) -> str:
    """Return a 64-bit hash, which is enough to distinguish versions of one item."""
    return xxhash.xxh3_64_hexdigest(data)


def read_bytes(path: StrPath, max_bytes: int = MAX_FILE_BYTES) -> bytes:
    try:
        size = os.stat(path).st_size
        if size > max_bytes:
            raise FileError(path, f"is over the limit of {max_bytes >> 20:,} MB for such a file.")
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        reason = f"cannot be read ({error.strerror}). Check its path and permissions."
        raise FileError(path, reason) from error


def get_content_hash(sample: Sample) -> str:
    """Return the hash of the image file's bytes, or "" if the file is unreadable."""
    try:
        return sample.digest or hash_bytes(read_bytes(sample.path))
    except FileError:
        return ""


def build_image_cache_key(purpose: str, sample: Sample) -> str:
    return f"{purpose} {get_content_hash(sample)}"


def read_text(path: StrPath, max_bytes: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileError(path, NOT_UTF8_REASON) from error


def read_json(path: StrPath, schema: type[T], max_bytes: int = MAX_FILE_BYTES) -> T:
    """Decode the file as `schema`. If the JSON is valid but does not match `schema`, the
    FileError's cause is a `msgspec.ValidationError`."""
    data = read_bytes(path, max_bytes).removeprefix(codecs.BOM_UTF8)
    try:
        return msgspec.json.decode(data, type=schema, strict=False)
    except UnicodeDecodeError as error:
        raise FileError(path, NOT_UTF8_REASON) from error
    except RecursionError as error:
        raise FileError(path, "is nested too deeply to be a data file. Remove it.") from error
    except msgspec.ValidationError as error:
        raise FileError(path, f"has an unexpected value ({error}). Correct it.") from error
    except msgspec.DecodeError as error:
        reason = f"is not valid UTF-8 JSON ({error}). Save it again as UTF-8, or restore a backup."
        raise FileError(path, reason) from error


def read_json_keys(path: StrPath) -> set[str] | None:
    """Return the top-level keys: an empty set for a non-object, and None for invalid JSON."""
    try:
        return set(read_json(path, dict[str, msgspec.Raw]))
    except FileError as error:
        return set() if isinstance(error.__cause__, msgspec.ValidationError) else None


def write_atomically(path: Path, data: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    """Write a temporary file and rename it to `path`. With `durable`, it survives power loss."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        if isinstance(data, bytes):
            temporary_path.write_bytes(data)
        else:
            with temporary_path.open("wb") as file:
                file.writelines(data)
        if durable:
            sync_to_disk(temporary_path)
        os.replace(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)
    if durable:
        sync_to_disk(path.parent)


def sync_to_disk(path: Path) -> None:
    """Block until a file's content, or a directory's entries, are on disk."""
    is_file = path.is_file()
    # Windows and some network drives cannot fsync a directory.
    with suppress(*(() if is_file else (OSError,))):
        descriptor = os.open(path, os.O_RDWR if is_file else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
