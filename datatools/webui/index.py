"""An in-memory columnar index that finds the photos and objects matching a filter.

There is one block per record shard, so an edit rebuilds one block. The index only selects ids:
the data that the page displays is read from disk.
"""

import os
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from numpy.typing import NDArray

from datatools.core.box_table import BoxTable
from datatools.core.dataset import SPLITS, UNSPLIT, Sample
from datatools.core.errors import FileError
from datatools.io.file_index import normalize_file_name
from datatools.store.filters import get_effective_split
from datatools.store.manifest import FORMAT_VERSION, read_manifest
from datatools.store.records import get_shard_index, get_shard_path, read_shard

IntArray = NDArray[np.int64]
FileStamp = tuple[int, int] | None

_OBJECT_ID_BITS = 32


class Filter(msgspec.Struct, frozen=True):
    label: str = ""  # class name
    split: str = ""
    source: str = ""
    scene: int = 0
    size: Annotated[str, msgspec.Meta(pattern=r"^(\d*-\d*)?$")] = ""  # longer box side, in px
    name: str = ""  # substring of the photo name
    state: str = ""  # background or guessed
    finding: str = ""  # a finding kind, or the key of one finding


@dataclass(frozen=True)
class FindingTargets:
    """The photos and objects that a set of findings refers to."""

    photos: Collection[int]
    objects: Collection[tuple[int, int]]  # (photo id, object id); empty for photo-level findings


class IndexBlock:
    def __init__(self, records: Sequence[Sample], stamp: FileStamp) -> None:
        self.stamp = stamp
        self.checked_digests = {photo.digest for photo in records if not photo.guessed}
        photos = [photo for photo in records if photo.usable]
        self.ids = np.array([photo.id for photo in photos], np.int64)
        self.names = [normalize_file_name(photo.name) for photo in photos]
        self.splits = np.array([get_effective_split(photo) for photo in photos], str)
        self.sources = np.array([photo.source for photo in photos], str)
        self.scenes = np.array([photo.scene for photo in photos], np.int64)
        self.is_prelabel = np.array([photo.guessed for photo in photos], bool)
        table = BoxTable(photos)
        self.is_background = table.box_counts == 0
        self.photo_rows, self.class_ids = (table.image_indices.astype("i2"), table.class_ids.astype("i4"))
        self.longer_sides = table.box_sizes.max(axis=1).astype("f4")
        self.object_ids = np.array([n for photo in photos for n in photo.objects.ids], "i4")
        self.facets = Counter(facet for photo in photos for facet in (("split", photo.split), ("source", photo.source)))

    def match_photos(self, query: Filter) -> NDArray[np.bool_]:
        mask = np.ones(len(self.ids), bool)
        for column, value in (
            (self.splits, query.split),
            (self.sources, query.source),
            (self.scenes, query.scene),
            (self.is_prelabel, query.state == "guessed"),
            (self.is_background, query.state == "background"),
        ):
            if value:
                mask &= column == value
        if substring := normalize_file_name(query.name):
            mask &= np.array([substring in name for name in self.names], bool)
        return mask

    def match_objects(self, class_id: int | None, size_range: tuple[float, float]) -> NDArray[np.bool_]:
        mask = (self.longer_sides >= size_range[0]) & (self.longer_sides < size_range[1])
        return mask if class_id is None else mask & (self.class_ids == class_id)


def read_shard_stamp(root: Path, shard: int) -> FileStamp:
    """Return (inode, size): a commit replaces the changed shards, but sets the mtime of all."""
    with suppress(OSError):
        status = os.stat(root / get_shard_path(shard))
        return status.st_ino, status.st_size
    return None


class DatasetIndex:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._blocks: dict[int, IndexBlock] = {}
        self.is_complete = False  # all photos are indexed
        self.is_idle = False  # the last `refresh` left no pending work
        self.revision = 0

    def refresh_blocks(self, budget_seconds: float) -> None:
        """Reindex changed shards until `budget_seconds` has elapsed, and at least one."""
        deadline, self.is_idle = time.monotonic() + budget_seconds, True
        with suppress(FileError):  # a commit is in progress, or the checks will report corruption
            manifest = read_manifest(self._root)
            # An older format has no shards. Its blocks come from the check worker.
            has_records = manifest.format_version == FORMAT_VERSION
            shards = range(get_shard_index(manifest.photos) + 1 if has_records else 0)
            for shard in sorted({*shards, *self._blocks}):
                stamp, block = read_shard_stamp(self._root, shard), self._blocks.get(shard)
                if block is None or block.stamp != stamp:
                    records = read_shard(self._root, shard, manifest.photos) if stamp else []
                    self._blocks[shard] = IndexBlock(records, stamp)
                    self.revision += 1
                    if time.monotonic() > deadline:
                        self.is_idle = False
                        return
            self.is_complete = has_records or bool(self._blocks)

    def set_block(self, shard: int, block: IndexBlock) -> None:
        """Store a worker's block, which includes external edits, unless its shard has changed."""
        if block.stamp == read_shard_stamp(self._root, shard):
            self._blocks[shard] = block
            self.revision += 1

    def filter_labelled(self, digests: set[str]) -> set[str]:
        """Return the `digests` that have or had checked labels in the dataset."""
        return set().union(*(digests & block.checked_digests for block in list(self._blocks.values())))

    def count_facets(self) -> dict[str, dict[str, int]]:
        """Count the photos per split and per source."""
        counts: Counter[tuple[str, str]] = Counter()
        for block in self._blocks.values():
            counts.update(block.facets)
        return {
            facet: {value: n for (facet_name, value), n in counts.items() if facet_name == facet and value}
            for facet in ("split", "source")
        }

    def count_class_by_split(self, class_id: int) -> dict[str, int]:
        """Count the objects of `class_id` in each non-empty split."""
        counts = Counter(dict.fromkeys(self.count_facets()["split"], 0))
        for block in self._blocks.values():
            per_photo = np.bincount(block.photo_rows[block.class_ids == class_id], minlength=len(block.ids))
            counts.update({split: int(per_photo[block.splits == split].sum()) for split in counts})
        return {split: counts[split] for split in (*SPLITS, UNSPLIT) if split in counts}

    def find_photos(self, query: Filter, names: Sequence[str], targets: FindingTargets | None) -> IntArray:
        """Return the ids of the matching photos in ascending order."""
        id_arrays = [np.zeros(0, np.int64)]
        for block, photo_mask, object_mask in self._iter_masks(query, names, bool(query.label or query.size)):
            if object_mask is not None:
                photo_mask &= np.bincount(block.photo_rows[object_mask], minlength=len(photo_mask)) > 0
            id_arrays.append(block.ids[photo_mask])
        ids = np.concatenate(id_arrays)
        return ids if targets is None else ids[np.isin(ids, list(targets.photos))]

    def find_objects(
        self, query: Filter, names: Sequence[str], targets: FindingTargets | None, page: range
    ) -> tuple[int, list[tuple[int, int]]]:
        """Return the match count, and (photo id, object id) for the matches in `page`."""
        total, pairs = 0, list[tuple[int, int]]()
        target_keys = None if targets is None else _group_keys_by_shard(targets)
        for block, photo_mask, object_mask in self._iter_masks(query, names, True):
            assert object_mask is not None
            rows = np.flatnonzero(object_mask if photo_mask.all() else object_mask & photo_mask[block.photo_rows])
            if target_keys is not None and targets and len(rows):
                keys = block.ids[block.photo_rows[rows]] << _OBJECT_ID_BITS
                keys |= block.object_ids[rows] * bool(targets.objects)
                rows = rows[np.isin(keys, target_keys.get(get_shard_index(int(block.ids[0])), []))]
            page_rows = rows[max(page.start - total, 0) : max(page.stop - total, 0)]
            photo_ids = block.ids[block.photo_rows[page_rows]].tolist()
            pairs += zip(photo_ids, block.object_ids[page_rows].tolist(), strict=True)
            total += len(rows)
        return total, pairs

    def _iter_masks(
        self, query: Filter, names: Sequence[str], with_objects: bool
    ) -> Iterator[tuple[IndexBlock, NDArray[np.bool_], NDArray[np.bool_] | None]]:
        if query.label and query.label not in names:
            return
        class_id = names.index(query.label) if query.label else None
        min_size, _, max_size = query.size.partition("-")
        size_range = float(min_size or 0), float(max_size or "inf")
        for _, block in sorted(self._blocks.items()):
            object_mask = block.match_objects(class_id, size_range) if with_objects else None
            yield block, block.match_photos(query), object_mask


def _group_keys_by_shard(targets: FindingTargets) -> dict[int, list[int]]:
    keys: dict[int, list[int]] = {}
    for photo_id, object_id in targets.objects or ((photo_id, 0) for photo_id in targets.photos):
        keys.setdefault(get_shard_index(photo_id), []).append(photo_id << _OBJECT_ID_BITS | object_id)
    return keys
