"""Load a dataset's manifest and data.yaml, and stream its photos."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.formats.shape_validation import normalize_class_name
from datatools.formats.yolo.data_yaml import parse_class_names
from datatools.io.yaml_files import read_yaml
from datatools.store.layout import Layout
from datatools.store.manifest import FORMAT_VERSION, read_manifest
from datatools.store.records import get_shard_index, get_shard_path, read_shard
from datatools.store.scanner import Scanner, TimestampedRecord
from datatools.store.state import DatasetState


def load_dataset(
    root: Path, photo_ids: Collection[int] | None = None, *, verify_images: bool = False
) -> tuple[DatasetState, Iterator[Sample]]:
    """Return the state and a lazy iterator over all photos, or over those in `photo_ids`.

    With `verify_images`, every image is hashed, regardless of its size and mtime.
    """
    manifest = read_manifest(root)
    path = root / "data.yaml"
    has_yaml = path.exists() and path.stat().st_size > 0
    config = read_yaml(path) if has_yaml else {}
    yaml_names = parse_class_names(read_yaml(path, as_text=True), path) if has_yaml else ()
    state = DatasetState(root, Layout(root, config), manifest, config)
    records = _iter_records(state, photo_ids, verify_images)
    if manifest.format_version < FORMAT_VERSION:
        from datatools.store.migration_v1 import read_format1

        records = read_format1(state)
    state.findings += state.layout.findings
    _reconcile_class_names(state, tuple(map(normalize_class_name, yaml_names)))
    return state, Scanner(state, is_full_scan=photo_ids is None).iter_photos(records)


def _iter_records(
    state: DatasetState, photo_ids: Collection[int] | None, verify_images: bool
) -> Iterator[TimestampedRecord]:
    photo_count = state.manifest.photos
    shards = (
        range(get_shard_index(photo_count) + 1) if photo_ids is None else sorted(set(map(get_shard_index, photo_ids)))
    )
    for shard in shards:
        records = read_shard(state.root, shard, photo_count)
        verified_ns = 0 if verify_images else os.stat(state.root / get_shard_path(shard)).st_mtime_ns
        if photo_ids is not None:
            state.unscanned_records += (record for record in records if record.id not in photo_ids)
            state.shard_mtimes[get_shard_path(shard)] = verified_ns
        yield from ((record, verified_ns) for record in records if photo_ids is None or record.id in photo_ids)


def _reconcile_class_names(state: DatasetState, yaml_names: tuple[str, ...]) -> None:
    """Set `state.names`, and save renames made in data.yaml so that convert keeps them."""
    recorded_names = state.manifest.names
    state.names = yaml_names or recorded_names
    if len(set(state.names)) < len(state.names):
        reason = "names a class twice. To merge classes, convert with --rename."
        raise FileError(state.root / "data.yaml", reason)
    if recorded_names and not yaml_names:
        message = "is missing or names no class. The next change to the dataset restores it."
        state.findings.append(Finding("damaged-yaml", "warning", ("data.yaml",), message))
    changed = [(old, new) for old, new in zip(recorded_names, state.names, strict=False) if old != new]
    renamed = {old: new for old, new in changed if old not in state.names and new not in recorded_names}
    if shifted := [(old, new) for old, new in changed if old not in renamed]:
        message = (
            "lists the classes in another order, so rows that meant '{}' now mean '{}'. Unless you"
            " renumbered the label files too, restore this order of names: {}"
        ).format(*shifted[0], ", ".join(recorded_names))
        state.findings.append(Finding("classes-reordered", "warning", ("data.yaml",), message))
    settings = state.manifest.settings
    sources = {name: source.add_renames(renamed) for name, source in settings.sources.items()}
    state.settings = replace(settings, sources=sources)
