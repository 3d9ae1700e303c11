"""Write the difference between two states of a dataset as one numbered commit."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import groupby

import msgspec

from datatools.core.dataset import Sample
from datatools.core.errors import FileError
from datatools.core.settings import Settings
from datatools.core.text import pluralize
from datatools.io import journal
from datatools.io.file_index import MANIFEST_NAME
from datatools.io.files import read_bytes, sync_to_disk
from datatools.store import history
from datatools.store.dismissals import DISMISSED_FILE, encode_dismissed
from datatools.store.file_moves import FileMoves
from datatools.store.index_files import build_index_files, list_existing_index_files
from datatools.store.label_files import hash_rows
from datatools.store.manifest import FORMAT_VERSION, Manifest, encode_manifest
from datatools.store.records import encode_shard, get_shard_index, get_shard_path
from datatools.store.staging import StagingArea
from datatools.store.state import DatasetState

_UNVERIFIED_MTIME_NS = 10**18  # later than 1980, because zip rejects older timestamps


def write_commit(
    state: DatasetState,
    stage: StagingArea,
    old_photos: Sequence[Sample],
    photos: list[Sample],
    names: tuple[str, ...],
    settings: Settings,
    command: str,
    summary: str,
    dismissed: Collection[str] | None,
) -> list[Sample]:
    file_moves = FileMoves(state, stage, old_photos)
    photos.sort(key=lambda photo: photo.id)
    for index, photo in enumerate(photos):  # in place, as a second list would double the memory
        photos[index] = file_moves.plan_photo(photo)
    writer = _MetadataWriter(state, stage, file_moves)
    shards = []
    records = sorted((*photos, *state.unscanned_records), key=lambda photo: photo.id)
    for shard, shard_records in groupby(records, lambda photo: get_shard_index(photo.id)):
        shards.append(get_shard_path(shard))
        writer.stage_file(
            shards[-1], encode_shard(shard_records), is_tracked=shard <= get_shard_index(state.manifest.photos)
        )
    indexes = build_index_files(state, names, photos, settings) if state.is_fully_loaded else {}
    old_indexes = list_existing_index_files(state) if state.is_fully_loaded else set()
    file_moves.unclaimed |= old_indexes - indexes.keys()
    for file, text in indexes.items():
        writer.stage_file(file, text, is_tracked=file in old_indexes)
    if dismissed is not None:
        writer.stage_file(DISMISSED_FILE, encode_dismissed(dismissed), is_tracked=True)

    photo_count = max(state.manifest.photos, photos[-1].id if photos else 0)
    manifest = Manifest(FORMAT_VERSION, names, settings, photo_count)
    writer.stage_file(MANIFEST_NAME, encode_manifest(manifest), is_tracked=True)
    if file_moves.moves or file_moves.unclaimed:
        number = max(history.list_commits(state.root), default=0) + 1
        replaced_files, moves = sorted(file_moves.unclaimed), file_moves.moves
        effects = history.CommitEffects(
            added=[target for origin, target in moves if origin.startswith(stage.directory)],
            moved=[move for move in moves if not move[0].startswith(stage.directory)],
            kept=replaced_files,
            indexes=dict(writer.digests),
            renumbered=names[: len(state.names)] != state.names,
        )
        timestamp = datetime.now().astimezone().replace(microsecond=0)
        entry = history.Commit(number, timestamp, command, _append_side_effects(summary, state))
        writer.stage_file(history.get_effects_path(number), msgspec.json.encode(effects), is_tracked=False)
        writer.stage_file(history.get_commit_path(number), msgspec.json.encode(entry), is_tracked=False)
        writer.flush_files()
        backup_moves = [
            (file, history.get_backup_path(number, backup_index)) for backup_index, file in enumerate(replaced_files)
        ]
        journal.apply_moves(state.root, backup_moves + stage.merge_directory_moves(moves))
    # A shard's mtime is when its images were last verified: newer images are hashed again.
    unverified_shards = {get_shard_path(get_shard_index(photo.id)) for photo in photos if photo.aside and photo.path}
    for file in shards:
        with suppress(OSError):
            if verified_ns := _UNVERIFIED_MTIME_NS if file in unverified_shards else state.shard_mtimes.get(file):
                os.utime(state.root / file, ns=(verified_ns, verified_ns))
            else:
                os.utime(state.root / file)
    return photos


def _append_side_effects(summary: str, state: DatasetState) -> str:
    if state.edited_files:
        summary += f"; {pluralize(len(state.edited_files), 'file')} changed by hand"
    is_migrated = state.manifest.format_version < FORMAT_VERSION
    return summary + f"; stored as format {FORMAT_VERSION}" * is_migrated


class _MetadataWriter:
    """Stages the metadata files, which are fsynced to survive a power failure."""

    def __init__(self, state: DatasetState, stage: StagingArea, file_moves: FileMoves) -> None:
        self.root, self.stage, self.file_moves = state.root, stage, file_moves
        self.staged: list[str] = []
        self.digests: dict[str, str] = {}

    def stage_file(self, file: str, text: bytes, *, is_tracked: bool) -> None:
        self.digests[file] = hash_rows(text)
        if is_tracked and (self.root / file).exists():
            with suppress(FileError):
                if read_bytes(self.root / file, len(text)) == text:
                    return
            self.file_moves.unclaimed.add(file)
        name = f"{len(self.staged)}.new"
        self.stage.write_file(name, text)
        self.staged.append(f"{self.stage.directory}/{name}")
        self.file_moves.moves.append((self.staged[-1], file))

    def flush_files(self) -> None:
        for file in (*self.staged, self.stage.directory):
            sync_to_disk(self.root / file)
