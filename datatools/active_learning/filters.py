"""Exclude pool photos that are not worth labelling, or would leak into val or test."""

from collections.abc import Sequence
from dataclasses import dataclass

from datatools.checks.image_quality import check_image_quality
from datatools.core.dataset import Sample
from datatools.core.findings import Finding, Severity
from datatools.dedup import find_scenes
from datatools.dedup.fingerprint import iter_fingerprints
from datatools.dedup.scenes import get_split_labels
from datatools.runtime.cache import open_cache

_EXCLUSION_REASONS: dict[str, tuple[Severity, str]] = {
    "unreadable-image": ("error", "is corrupt. Copy it again from the camera or a backup."),
    "in-dataset": ("note", "skipped: already in the dataset."),
    "held-out-scene": ("note", "skipped: shows a scene that is in val or test."),
    "blurred-image": ("note", "skipped: blurred."),
    "dark-image": ("note", "skipped: nearly black."),
    "bright-image": ("note", "skipped: overexposed."),
    "blank-image": ("note", "skipped: a single flat shade."),
    "copies": ("note", "skipped: a duplicate of another photo in this directory."),
}


@dataclass(frozen=True)
class FilteredPool:
    pool: list[Sample]  # eligible for selection
    labelled: list[Sample]  # training photos
    scenes: list[int]  # scene ids of `pool`, then of `labelled`
    findings: list[Finding]  # list each excluded photo once


def filter_pool(pool: Sequence[Sample], labelled: Sequence[Sample]) -> FilteredPool:
    photos, pool_size = [*pool, *labelled], len(pool)
    with open_cache() as cache:
        sharpness = [
            fingerprint and fingerprint.appearance.sharpness for fingerprint in iter_fingerprints(photos, cache)
        ]
    scenes = find_scenes(photos)
    segments = scenes.get_segment_ids(photos, get_split_labels(photos))
    held_out = {row for row, photo in enumerate(photos) if photo.split in ("val", "test")}
    held_out_segments = {segments[row] for row in held_out}
    # Where `split` has cut a long scene, a photo may be linked to both sides.
    adjacent = {end for *ends, _ in scenes.links if not held_out.isdisjoint(ends) for end in ends}

    excluded: dict[int, str] = {}
    for group in scenes.inseparable:
        excluded |= {row: "in-dataset" for row in group if row < pool_size <= max(group)}
    for row in range(pool_size):
        if segments[row] in held_out_segments or row in adjacent:
            excluded.setdefault(row, "held-out-scene")
    rows = {photo: row for row, photo in enumerate(pool)}
    for issue in check_image_quality(pool, []):
        if issue.finding.kind in _EXCLUSION_REASONS:
            excluded.setdefault(rows[issue.samples[0]], issue.finding.kind)

    def rank_quality(row: int) -> tuple[int, float]:
        return photos[row].width * photos[row].height, sharpness[row] or 0

    for group in scenes.inseparable:
        valid = sorted((row for row in group if row < pool_size and row not in excluded), key=rank_quality)
        excluded |= dict.fromkeys(valid[:-1], "copies")

    files: dict[str, list[str]] = {kind: [] for kind in _EXCLUSION_REASONS}
    for row in sorted(excluded):
        files[excluded[row]].append(pool[row].file)
    eligible = [row for row in range(pool_size) if row not in excluded]
    training = [r for r in range(pool_size, len(photos)) if r not in held_out and sharpness[r] is not None]
    return FilteredPool(
        [photos[row] for row in eligible],
        [photos[row] for row in training],
        [segments[row] for row in (*eligible, *training)],
        [
            Finding(kind, severity, tuple(files[kind]), message)
            for kind, (severity, message) in _EXCLUSION_REASONS.items()
            if files[kind]
        ],
    )
