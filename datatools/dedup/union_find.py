"""Union-find over images, tracking each member's transform to its root."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from datatools.dedup.perceptual_hash import Transform


class UnionFind:
    def __init__(self, size: int) -> None:
        self.roots = list(range(size))
        self._members: dict[int, list[int]] = {}
        self._poses: dict[int, Transform] = {}

    def get_members(self, root: int) -> list[int]:
        return self._members.get(root, [root])

    def get_pose(self, index: int) -> Transform:
        """Return the transform from image `index` to its root."""
        return self._poses.get(index, np.eye(3))

    def list_sets(self) -> list[list[int]]:
        """Return the sets with two or more members, each with its root first."""
        return list(self._members.values())

    def merge_sets(self, first: int, second: int, transform: Transform | None = None) -> None:
        """`transform` maps image `first` to image `second`."""
        if self.roots[first] == self.roots[second]:
            return
        if len(self.get_members(self.roots[first])) < len(self.get_members(self.roots[second])):
            first, second = second, first
            transform = None if transform is None else np.linalg.inv(transform)
        new_root, old_root = self.roots[first], self.roots[second]
        moved = self._members.pop(old_root, [old_root])
        if transform is not None:
            shift = self.get_pose(first) @ np.linalg.inv(self.get_pose(second) @ transform)
            self._poses.update({index: shift @ self.get_pose(index) for index in moved})
        for index in moved:
            self.roots[index] = new_root
        self._members.setdefault(new_root, [new_root]).extend(moved)


def label_components(size: int, sets: Iterable[Sequence[int]]) -> list[int]:
    """Label the connected components of `range(size)` under `sets`, in order of first index."""
    clusters = UnionFind(size)
    for first, *others in sets:
        for other in others:
            clusters.merge_sets(first, other)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(root, len(numbers)) for root in clusters.roots]


def group_indices(labels: Iterable[Hashable]) -> list[list[int]]:
    """Return the indices of each label that occurs more than once. None is ignored."""
    by_label = defaultdict(list)
    for index, label in enumerate(labels):
        if label is not None:
            by_label[label].append(index)
    return [indices for indices in by_label.values() if len(indices) > 1]
