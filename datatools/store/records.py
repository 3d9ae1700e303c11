"""records/: JSON Lines shards, with one line for each photo and its variants.

Sharding lets an edit rewrite one small file, and a reader keep one shard in memory at a time.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from datatools.core.dataset import UNSPLIT, Sample
from datatools.core.errors import FileError
from datatools.core.objects import NO_OBJECTS, Column, decode_column
from datatools.io.files import read_bytes
from datatools.store.manifest import RECOVERY_HINT

PHOTOS_PER_SHARD = 256


_decode = msgspec.json.Decoder(Sample, dec_hook=decode_column).decode_lines
_encode = msgspec.json.Encoder(enc_hook=Column.tolist).encode_lines


def get_shard_index(photo_id: int) -> int:
    return (photo_id - 1) // PHOTOS_PER_SHARD


def get_shard_path(shard: int) -> str:
    return f"records/{shard:04}.jsonl"


def has_shared_objects(variant: Sample) -> bool:
    """Return whether `variant` has exactly its photo's objects, which are then stored only once."""
    return variant.typed is None and not variant.moves_boxes


def read_shard(root: Path, shard: int, photo_count: int) -> list[Sample]:
    """Decode and validate a shard. `photo_count` is the record count of the whole dataset."""
    path = root / get_shard_path(shard)
    first_id = shard * PHOTOS_PER_SHARD + 1
    try:
        records = _decode(read_bytes(path)) if path.exists() else []
    except (ValueError, OverflowError, RecursionError) as error:
        raise FileError(path, f"is corrupt ({error}). {RECOVERY_HINT}") from error
    if [r.id for r in records] != [*range(first_id, min(first_id + PHOTOS_PER_SHARD, photo_count + 1))]:
        raise FileError(path, f"is missing or truncated. {RECOVERY_HINT}")
    return records


def encode_shard(photos: Iterable[Sample]) -> bytes:
    return _encode([_strip_derived_fields(photo) for photo in photos])


def _strip_derived_fields(photo: Sample) -> Sample:
    """Reset the fields that the loader derives."""
    variants = tuple(
        replace(
            variant,
            objects=NO_OBJECTS if has_shared_objects(variant) else variant.objects,
            path="",
            label_file="",
            split=UNSPLIT,
            origin="",
            source="",
            id=0,
            aside="",
        )
        for variant in photo.variants
    )
    # msgspec omits defaults by identity, so use the canonical objects for reproducible bytes.
    return replace(
        photo,
        objects=photo.objects if len(photo.objects) or photo.guessed else NO_OBJECTS,
        path="",
        label_file="",
        split=sys.intern(photo.split),
        variants=variants,
        aside="",
    )
