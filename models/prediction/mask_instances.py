"""Converts segmentation probabilities to objects: one per connected component of a class.

A thin crack fades in and out and would fragment. So, as in hysteresis thresholding, components
that low-probability pixels connect form one instance, which does not include those pixels.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from datatools.core.connected_components import MAX_COMPONENTS, Runs, extract_components, find_component_roots
from datatools.core.objects import Objects
from datatools.models.prediction.preprocessing import Tensor
from datatools.models.prediction.sliding_window import Strip

PIXEL_THRESHOLD = 0.5  # until `eval` has chosen one
_LINK_THRESHOLD = 0.1


def extract_instances(
    strips: Iterable[Strip], thresholds: Sequence[float], min_areas: Sequence[float], max_count: int
) -> Objects:
    """Return up to `max_count` instances with exact masks, by descending mean probability.

    Strips are run-length encoded, so an instance may span any number of them.
    """
    runs_by_class: list[list[tuple[NDArray, ...]]] = [[] for _ in thresholds]
    for left, strip in strips:
        height = strip.shape[1]
        for class_runs, probabilities, threshold in zip(runs_by_class, strip, thresholds, strict=True):
            class_runs.append(_encode_runs(probabilities, threshold, left))
    instances = []
    for class_id, class_runs in enumerate(runs_by_class):
        link_starts, link_ends, starts, ends, sums = map(np.concatenate, zip(*class_runs, strict=True))
        link_runs, runs = (
            Runs(first, last, np.ones(len(first), np.uint8), height)
            for first, last in ((link_starts, link_ends), (starts, ends))
        )
        roots = find_component_roots(link_runs)[np.searchsorted(link_starts, starts, "right") - 1]
        _, region_ids = np.unique(roots, return_inverse=True)
        areas = np.bincount(region_ids, ends - starts)
        scores = (np.bincount(region_ids, sums) / areas).clip(thresholds[class_id], 1)
        large_ids = np.flatnonzero(areas >= min_areas[class_id])
        kept_ids = np.sort(large_ids[np.argsort(-scores[large_ids], kind="stable")[: min(max_count, MAX_COMPONENTS)]])
        is_kept = np.isin(region_ids, kept_ids)
        outlines = (outline for _, outline in extract_components(runs.take(is_kept), region_ids[is_kept]))
        instances += [(score, class_id, o) for score, o in zip(scores[kept_ids], outlines, strict=True)]
    instances = sorted(instances, key=lambda region: -region[0])[:max_count]
    return Objects.from_boxes(
        [outline.bounds() for _, _, outline in instances],
        [class_id for _, class_id, _ in instances],
        scores=[score for score, _, _ in instances],
        outlines=[outline for _, _, outline in instances],
    )


def _encode_runs(probabilities: Tensor, threshold: float, left: int) -> tuple[NDArray, ...]:
    """Return the starts and ends (column-major image offsets) of the runs above _LINK_THRESHOLD,
    then the starts, ends and probability sums of the runs that reach `threshold`."""
    height = len(probabilities)
    columns, rows = np.divmod(np.flatnonzero((probabilities >= min(threshold, _LINK_THRESHOLD)).T), height)
    offsets, values = (left + columns) * height + rows, probabilities[rows, columns]

    def find_runs(offsets: NDArray[np.int64]) -> tuple[NDArray, ...]:
        indices = np.flatnonzero((np.diff(offsets, prepend=-2) > 1) | (offsets % height == 0))
        return indices, offsets[indices], offsets[indices] + np.diff(indices, append=len(offsets))

    is_foreground = values >= threshold
    indices, *spans = find_runs(offsets[is_foreground])
    return (*find_runs(offsets)[1:], *spans, np.add.reduceat(values[is_foreground], indices, dtype=np.float64))
