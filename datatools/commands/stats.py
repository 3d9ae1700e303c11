"""The `stats` command."""

from dataclasses import dataclass
from pathlib import Path

from datatools.core.findings import Finding
from datatools.core.statistics import DatasetStatistics, compute_statistics
from datatools.ingest.loader import stream_dataset
from datatools.io.files import StrPath


@dataclass(frozen=True)
class StatsResult(DatasetStatistics):
    data: Path
    findings: list[Finding]


def stats(data: StrPath | None = None) -> StatsResult:
    """Count images and boxes by class and split, in a dataset or any source of `convert`."""
    with stream_dataset(data) as (opened, images):
        counts = compute_statistics(opened.dataset.names, images)
        return StatsResult(counts.splits, counts.total, counts.classes, opened.root, opened.findings)
