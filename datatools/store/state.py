"""The state of a dataset on disk."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.core.settings import Settings
from datatools.store.layout import Layout
from datatools.store.manifest import Manifest


@dataclass
class DatasetState:
    """Everything except the photos. The findings and sets are complete once those are scanned."""

    root: Path
    layout: Layout
    manifest: Manifest = field(default_factory=Manifest)
    config: dict[str, Any] = field(default_factory=dict)  # data.yaml
    names: tuple[str, ...] = ()
    settings: Settings = field(default_factory=Settings)
    findings: list[Finding] = field(default_factory=list)
    edited_files: set[str] = field(default_factory=set)  # changed externally since the last commit
    untracked_files: set[str] = field(default_factory=set)  # images and label files without a record
    # For a partial load: the other records of the loaded shards, and each shard's mtime in ns.
    unscanned_records: list[Sample] = field(default_factory=list)
    shard_mtimes: dict[str, int] = field(default_factory=dict)
    obsolete_files: list[str] = field(default_factory=list)  # left by an earlier format version

    @property
    def is_fully_loaded(self) -> bool:
        return not self.shard_mtimes
