"""Choose which of several duplicate photos, or of two duplicate boxes, to keep."""

from collections.abc import Sequence
from statistics import median

from datatools.checks.issues import Issue
from datatools.core.dataset import SPLITS, Sample
from datatools.core.settings import Settings
from datatools.dedup.fingerprint import iter_fingerprints
from datatools.runtime.cache import open_cache

_NOISE_SHARPNESS, _NOISE_MEDIAN_RATIO = 2.5, 1.5  # sharpness above both indicates added noise
_SHARPNESS_SIDE_PX = 320  # larger images are downscaled to about this to measure sharpness
_DETAIL_TIE_FRACTION = 0.9  # of the best detail score; above it, the largest image wins
_SPLIT_RANKS = {split: rank for rank, split in enumerate(SPLITS)}


class DuplicateRanker:
    """Ranks duplicates by label completeness, then by sharpness."""

    def __init__(self, photos: Sequence[Sample], settings: Settings) -> None:
        """`photos` is the whole dataset, whose median sharpness sets the noise threshold."""
        with open_cache() as cache:
            pairs = zip(photos, iter_fingerprints(photos, cache), strict=True)
            self._sharpness = {p.id: entry.appearance.sharpness if entry else 0 for p, entry in pairs}
        self._noise_threshold = max(_NOISE_SHARPNESS, _NOISE_MEDIAN_RATIO * median(self._sharpness.values() or [0]))
        self._is_test_frozen = bool(settings.split and settings.split.frozen_test)

    def rank_duplicates(self, duplicates: Sequence[Sample]) -> list[Sample]:
        details = {photo: self._compute_detail(photo) for photo in duplicates}
        detail_cap = _DETAIL_TIE_FRACTION * max(details.values())

        def get_sort_key(photo: Sample) -> tuple[float, ...]:
            return (
                self._is_test_frozen and photo.split == "test",
                not photo.guessed,
                len(photo.objects),
                sum(outline is not None for outline in photo.outlines()),
                min(details[photo], detail_cap),
                photo.width * photo.height,
                details[photo],
                _SPLIT_RANKS.get(photo.split, 0),  # losing a photo costs val and test more
                -photo.id,
            )

        return sorted(duplicates, key=get_sort_key, reverse=True)

    def _compute_detail(self, photo: Sample) -> float:
        """Multiply sharpness by area, since downscaling raises the per-pixel sharpness."""
        sharpness = self._sharpness[photo.id]
        side = min(photo.width, photo.height, _SHARPNESS_SIDE_PX)
        return 0 if sharpness > self._noise_threshold else sharpness * side**2


def select_redundant_row(issue: Issue) -> int:
    """Of two boxes on one object, return the one without an outline, or else the later one."""
    outlines = issue.samples[0].outlines()
    return max(issue.rows, key=lambda row: (outlines[row] is None, row))
