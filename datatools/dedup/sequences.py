"""Link photos that were captured consecutively.

The duplicate search misses frames whose view changed a lot. Pairs adjacent by number or by time
are few, so they can be cross-correlated at every shift, with lower thresholds.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

import cv2
import msgspec
import numpy as np

from datatools.core.dataset import Sample
from datatools.dedup import capture_order, perceptual_hash
from datatools.dedup.duplicates import Duplicates
from datatools.dedup.fingerprint import Fingerprint, iter_fingerprints
from datatools.dedup.keypoints import FloatImage
from datatools.dedup.pair_executor import PairExecutor, Pairs
from datatools.dedup.scene_links import BACKGROUND_MARGIN, Link
from datatools.dedup.texture import extract_texture
from datatools.dedup.union_find import label_components
from datatools.runtime.cache import Cache

# Similarities. Unrelated textures reach 0.09 by chance, and slabs with common components 0.15.
_HIGH_THRESHOLD, _MID_THRESHOLD, _LOW_THRESHOLD = 0.2, 0.12, 0.04
_MIN_BACKGROUND_SIMILARITY = 0.14
_DISTANT_OFFSET = 12  # photos this far apart share only a fixed camera's background
_CONTEXT_PAIRS = 8  # pairs on either side that decide whether this is a video
_LIKELY_VIDEO, _CERTAIN_VIDEO = 0.5, 0.9  # linked fractions of those pairs
_BURST_SECONDS, _SHORT_GAP_SECONDS, _PAUSE_SECONDS = 1, 30, 300


class Sequences(msgspec.Struct):
    links: list[Link]
    orders: list[list[int]]  # capture orders: by name, and by time if any photo has one


def find_sequences(samples: Sequence[Sample], duplicates: Duplicates, cache: Cache) -> Sequences:
    name_order = capture_order.sort_by_name(samples)
    times = [fingerprint.taken if fingerprint else None for fingerprint in iter_fingerprints(samples, cache)]
    time_order = sorted((i for i in name_order if times[i] is not None), key=lambda i: times[i] or 0)
    series = [capture_order.get_series_key(sample) for sample in samples]

    def get_time_gap(pair: tuple[int, int]) -> float:
        first, second = times[pair[0]], times[pair[1]]
        return np.nan if first is None or second is None else abs(first - second)

    def get_threshold(pair: tuple[int, int], linked_fraction: float) -> float:
        if get_time_gap(pair) > _PAUSE_SECONDS or not capture_order.is_same_sequence(*(samples[end] for end in pair)):
            linked_fraction = 0
        if get_time_gap(pair) <= _BURST_SECONDS or linked_fraction >= _CERTAIN_VIDEO:
            return _LOW_THRESHOLD
        return (
            _MID_THRESHOLD
            if get_time_gap(pair) <= _SHORT_GAP_SECONDS or linked_fraction >= _LIKELY_VIDEO
            else _HIGH_THRESHOLD
        )

    similarity = _SimilarityCache(samples, duplicates, cache)
    runs = _split_runs(name_order, [series[a] == series[b] for a, b in pairwise(name_order)])
    runs += _split_runs(time_order, [get_time_gap(pair) <= _PAUSE_SECONDS for pair in pairwise(time_order)])
    fixed = {shot for shots in duplicates.fixed_cameras for shot in shots}  # already decided by pixels
    links = []
    for run, scores in zip(runs, similarity.score_runs(runs), strict=True):
        # Duplicates are no evidence of continuous capture.
        steps = [(pair, score) for pair, score in zip(pairwise(run), scores, strict=True) if score < np.inf]
        linked = [score >= _MID_THRESHOLD for _, score in steps]
        for position, (pair, score) in enumerate(steps):
            context = (
                linked[max(position - _CONTEXT_PAIRS, 0) : position]
                + linked[position + 1 : position + 1 + _CONTEXT_PAIRS]
            )
            linked_fraction = sum(context) / max(len(context), _CONTEXT_PAIRS)
            if score >= get_threshold(pair, linked_fraction) and not fixed.issuperset(pair):
                links.append((*pair, score))
    untimed = [index for index in name_order if times[index] is None]
    return Sequences(links, [name_order, time_order + untimed] if time_order else [name_order])


def _split_runs(order: list[int], continues: list[bool]) -> list[list[int]]:
    starts = [0, *(position + 1 for position, is_continued in enumerate(continues) if not is_continued), len(order)]
    return [order[start:end] for start, end in pairwise(starts) if end - start > 1]


class _SimilarityCache:
    """Memoized similarity of photo pairs. All duplicates of a photo share one entry."""

    def __init__(self, samples: Sequence[Sample], duplicates: Duplicates, cache: Cache) -> None:
        self.executor = PairExecutor(samples, cache)
        self.photo_ids = list(range(len(samples)))
        for group in duplicates.groups:
            for index in group:
                self.photo_ids[index] = group[0]
        self.view_ids = label_components(len(samples), [*duplicates.groups, *(link[:2] for link in duplicates.links)])
        self.scores: dict[frozenset[int], float] = {}

    def score_runs(self, runs: list[list[int]]) -> list[list[float]]:
        """Score adjacent pairs: inf for duplicates, 0 if a distant pair is about as similar."""
        steps = [pair for run in runs for pair in pairwise(run)]
        linked = (self._make_key(pair) for pair in steps if self.view_ids[pair[0]] == self.view_ids[pair[1]])
        self.scores.update((key, _MID_THRESHOLD) for key in linked if len(key) == 2)  # already linked by pixels
        self._score_pairs(steps)
        distant = [
            [
                self._find_distant_pair(run, position) if self[pair] >= _MID_THRESHOLD else []
                for position, pair in enumerate(pairwise(run))
            ]
            for run in runs
        ]
        self._score_pairs([pair for run in distant for pairs in run for pair in pairs])
        return [
            [
                0 if any(self._is_background(other, pair) for other in others) else self[pair]
                for pair, others in zip(pairwise(run), distant_pairs, strict=True)
            ]
            for run, distant_pairs in zip(runs, distant, strict=True)
        ]

    def _is_background(self, distant: tuple[int, int], pair: tuple[int, int]) -> bool:
        return self[distant] > max(_MIN_BACKGROUND_SIMILARITY, self[pair] / BACKGROUND_MARGIN)

    def _find_distant_pair(self, run: list[int], position: int) -> Pairs:
        if self.view_ids[run[position]] == self.view_ids[run[position + 1]]:
            return []
        ends = (
            (position, max(position - _DISTANT_OFFSET, 0)),
            (position + 1, min(position + 1 + _DISTANT_OFFSET, len(run) - 1)),
        )
        source, target = max(ends, key=lambda end: abs(end[0] - end[1]))
        near = self.photo_ids[run[position]], self.photo_ids[run[position + 1]]
        return [] if self.photo_ids[run[target]] in near else [(run[source], run[target])]

    def __getitem__(self, pair: tuple[int, int]) -> float:
        return self.scores.get(self._make_key(pair), np.inf)

    def _make_key(self, pair: tuple[int, int]) -> frozenset[int]:
        return frozenset(self.photo_ids[end] for end in pair)

    def _score_pairs(self, pairs: Pairs) -> None:
        new = {self._make_key(pair): pair for pair in pairs}
        pairs = [pair for key, pair in new.items() if len(key) == 2 and key not in self.scores]
        results = self.executor.map_pairs(_correlate_textures, pairs, "Linking sequences")
        self.scores.update(dict.fromkeys(map(self._make_key, pairs), 0.0))
        self.scores.update((self._make_key(pair), similarity) for pair, similarity in results)


def _correlate_textures(first: Fingerprint, second: Fingerprint) -> float:
    return perceptual_hash.find_best_shift(_compute_spectrum(first), _compute_spectrum(second))[0]


@lru_cache(maxsize=32)  # an image occurs in several nearby pairs
def _compute_spectrum(fingerprint: Fingerprint) -> FloatImage:
    return np.asarray(cv2.dft(extract_texture(fingerprint.decode_thumbnail())))
