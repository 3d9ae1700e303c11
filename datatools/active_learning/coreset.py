"""Coreset selection: repeatedly pick the photo that adds the most coverage of the pool.

This is lazy greedy maximization of the facility location objective, with a Gaussian kernel.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datatools.active_learning.features import Features

Weights = NDArray[np.floating]
Rows = NDArray[np.int64]

_MAX_TARGETS = 2000  # a larger pool is subsampled, so that the time is linear in its size
_BANDWIDTH_FRACTION = 0.25  # of the mean squared distance between two photos


@dataclass(frozen=True)
class _SimilarityKernel:
    """Similarity of a photo to each coverage target, from 0 to 1."""

    features: Features
    scenes: Rows
    target_features: Features
    target_scenes: Rows
    bandwidth: float

    def __call__(self, row: int) -> Weights:
        offsets = self.target_features - self.features[row]
        similarity = np.exp(-np.einsum("ij,ij->i", offsets, offsets) / self.bandwidth)
        return np.where(self.target_scenes == self.scenes[row], (1 + similarity) / 2, similarity)


def select_coreset(features: Features, scenes: Rows, utility: Weights, seed: int) -> Iterator[int]:
    """Yield pool rows, best first. The pool is the first `len(utility)`; the rest are labelled."""
    pool_size = len(utility)
    targets = np.random.default_rng(seed).permutation(pool_size)[:_MAX_TARGETS]
    bandwidth = _BANDWIDTH_FRACTION * 2 * float(features[:pool_size].var(axis=0).sum()) + 1e-6
    kernel = _SimilarityKernel(features, scenes, features[targets], scenes[targets], bandwidth)
    # Square-root density weighting: a large cluster counts for more, but sublinearly.
    densities = np.array([kernel(row).sum() for row in targets])
    weights = utility[targets] / np.sqrt(densities)
    covered = np.zeros(len(targets))
    for row in range(pool_size, len(features)):
        covered = np.maximum(covered, kernel(row))

    def compute_gain(row: int) -> float:
        return float(utility[row] * (weights @ (kernel(row) - covered).clip(0)))

    # Gains only decrease, so an entry that is still first after re-evaluation is the maximum.
    queue = [(-compute_gain(row), row) for row in range(pool_size)]
    heapq.heapify(queue)
    while queue:
        _, row = heapq.heappop(queue)
        if queue and (entry := (-compute_gain(row), row)) > queue[0]:
            heapq.heappush(queue, entry)
            continue
        covered = np.maximum(covered, kernel(row))
        yield row


def count_nearest(features: Features, pool_size: int, selected: list[int]) -> Rows:
    """For each row in `selected`, count the pool photos that are nearer to it than to any other
    selected or labelled photo."""
    pool_features = features[:pool_size]
    min_distance, owner = np.full(pool_size, np.inf), np.zeros(pool_size, int)
    centres = np.array([*selected, *range(pool_size, len(features))], int)
    for start in range(0, len(centres), 64):
        batch = features[centres[start : start + 64]]
        distances = (batch**2).sum(axis=1) - 2 * pool_features @ batch.T
        is_nearer = distances.min(axis=1) < min_distance
        min_distance[is_nearer], owner[is_nearer] = (
            distances.min(1)[is_nearer],
            start + distances.argmin(1)[is_nearer],
        )
    owner[selected] = range(len(selected))
    return np.bincount(owner, minlength=len(selected))[: len(selected)]
