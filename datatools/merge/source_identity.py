"""Identify which of a dataset's sources a directory is.

Records contain no absolute paths, so that a dataset can be moved. A private file stores a digest of
each location that a source was read from. A new location is identified by its name and content.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import msgspec

from datatools.core.dataset import Sample
from datatools.core.errors import FileError
from datatools.core.settings import Settings
from datatools.ingest.pipeline import Ingestion
from datatools.io.files import hash_bytes_64, read_json, write_atomically
from datatools.io.journal import METADATA_DIRECTORY

_LOCATIONS_FILE = f"{METADATA_DIRECTORY}/places.json"


@dataclass(frozen=True)
class SourceIdentity:
    name: str
    location_index: int  # two copies of a directory are one source, but each has its own merge base
    settings_source: str  # the known source whose settings apply, if any


class SourceLocations:
    def __init__(self, root: Path, settings: Settings, location: str) -> None:
        self.file, self.sources = root / _LOCATIONS_FILE, settings.sources
        self.location_digest = hash_bytes_64(location.encode(errors="backslashreplace"))
        self.digests_by_source: dict[str, list[str]] = {}
        with suppress(FileError):
            stored = read_json(self.file, dict[str, list[str]])
            self.digests_by_source = {name: stored[name] for name in stored if name in self.sources}

    def find_by_location(self) -> SourceIdentity | None:
        names = (name for name, digests in self.digests_by_source.items() if self.location_digest in digests)
        return None if (name := next(names, None)) is None else self._build_identity(name)

    def find_by_content(self, label: str, ingestion: Ingestion, existing: Sequence[Sample]) -> SourceIdentity:
        """Match by shared photos. A new source is named `label`, or `label (2)` if taken."""
        photos = ingestion.list_photos()
        images = {photo.digest for _, photo in photos}
        # An export is a separate source, however similar it is to the original.
        labelled = {(photo.digest, r.digest) for r, photo in photos if not r.exported}
        located = {(photo.origin, photo.digest, r.digest) for r, photo in photos if not r.exported}
        sizes, image_matches, label_matches, path_matches = (Counter[str]() for _ in range(4))
        for provenance in (provenance for photo in existing for provenance in photo.seen):
            sizes[provenance.source] += 1
            image_matches[provenance.source] += provenance.image in images
            label_matches[provenance.source] += (provenance.image, provenance.labels) in labelled
            path_matches[provenance.source] += (provenance.origin, provenance.image, provenance.labels) in located
        for name, shared in image_matches.most_common():
            is_same_name = re.fullmatch(rf"{re.escape(label)}( \(\d+\))?", name)
            if is_same_name and shared and 2 * shared >= min(sizes[name], len(photos)):
                return self._build_identity(name)
        for name, shared in path_matches.most_common(1):
            if 2 * shared > sizes[name]:  # the directory was renamed
                return self._build_identity(name)
        supersets = (name for name, shared in label_matches.most_common(1) if 2 * shared > len(photos))
        names = (f"{label} ({number})" if number > 1 else label for number in count(1))
        return SourceIdentity(next(n for n in names if n not in self.sources), 0, next(supersets, ""))

    def _build_identity(self, name: str) -> SourceIdentity:
        return SourceIdentity(
            name, [*self.digests_by_source.get(name, ()), self.location_digest].index(self.location_digest), name
        )

    def save_location(self, identity: SourceIdentity) -> None:
        if self.location_digest not in (digests := self.digests_by_source.setdefault(identity.name, [])):
            digests.append(self.location_digest)
            write_atomically(self.file, msgspec.json.encode(self.digests_by_source))
