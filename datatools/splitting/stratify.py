"""Assign groups of photos to parts of given sizes, stratified by class."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

UNASSIGNED = -1
_MAX_SWAPS = 50
_LARGE_GROUP_FRACTION = 0.04  # of all photos; such groups are assigned by size rather than by class


def compute_part_sizes(photo_count: int, weights: Sequence[int]) -> Ints:
    """Round each part's size down, but to at least 1. The last part gets the remainder."""
    total = sum(weights)
    sizes = np.array([photo_count * weight // total for weight in weights])
    nonempty = np.flatnonzero(weights)
    sizes[nonempty[-1]] += photo_count - sizes.sum()
    for part in nonempty[:photo_count]:
        if sizes[part] == 0:
            surplus = np.where(sizes > 1, sizes - np.array(weights) * photo_count / total, -np.inf)
            # With fewer photos than parts, the last part stays empty.
            sizes[surplus.argmax() if sizes.max() > 1 else np.flatnonzero(sizes)[-1]] -= 1
            sizes[part] = 1
    return sizes


def compute_fold_sizes(photo_count: int, fold_count: int) -> Ints:
    return photo_count // fold_count + (np.arange(fold_count) < photo_count % fold_count)


def assign_groups(sizes: Ints, classes: Ints, targets: Ints, fixed: Ints, seed: int) -> Ints:
    """Return the part index of each group, by iterative stratification.

    `sizes` (groups,) counts photos, and `classes` (groups, classes) the photos with each class.
    `fixed` (groups,) holds existing assignments, else UNASSIGNED. Rare classes go first, each to
    the part with the largest deficit of it.
    """
    # Background images are stratified as an extra class.
    classes = np.column_stack((classes, sizes * ~classes.any(axis=1)))
    totals = classes.sum(axis=0)
    by_rarity = np.argsort(totals, kind="stable")
    rarest = by_rarity[(classes[:, by_rarity] > 0).argmax(axis=1)]
    large = (sizes > 1) & (sizes > _LARGE_GROUP_FRACTION * sizes.sum())
    shuffled = np.random.default_rng(seed).permutation(len(sizes))
    # Single photos go last, so that they can make the sizes exact.
    order = np.lexsort((shuffled, totals[rarest], sizes == 1, -sizes * large))
    order = order[fixed[order] == UNASSIGNED]

    parts = fixed.copy()
    class_counts = np.array([classes[parts == part].sum(axis=0) for part in range(len(targets))])
    goal = targets.tolist()
    filled = [int(sizes[parts == part].sum()) for part in range(len(goal))]
    open_parts = [part for part, target in enumerate(goal) if target]
    for remaining, group in zip(range(len(order), 0, -1), order.tolist(), strict=True):
        size = int(sizes[group])
        empty = [part for part in open_parts if not filled[part]]
        options = empty[:remaining] if len(empty) >= remaining else open_parts
        feasible = [part for part in options if filled[part] + size <= goal[part]]
        if large[group] or not feasible:
            part = max(options, key=lambda p: goal[p] - filled[p])
        else:
            counts = class_counts[:, rarest[group]].tolist()
            part = min(feasible, key=lambda p: (counts[p] > 0, (counts[p] + size / 2) / goal[p], p))
        parts[group] = part
        class_counts[part] += classes[group]
        filled[part] += size
    _balance_sizes(parts, sizes, targets, fixed == UNASSIGNED)
    _cover_classes(parts, sizes, classes[:, :-1] > 0, fixed == UNASSIGNED, targets)
    return parts


def _balance_sizes(parts: Ints, sizes: Ints, targets: Ints, movable: NDArray[np.bool_]) -> None:
    """Move or swap groups while the size error falls, so that no scene is cut needlessly.
    Skipped if all groups are single photos, for which `assign_groups` gives exact sizes."""
    open_parts = np.flatnonzero(targets)
    for _ in range(_MAX_SWAPS if (sizes[movable] > 1).any() else 0):
        filled = np.bincount(parts, sizes, len(targets))
        candidates = np.flatnonzero(movable & (targets[parts] > 0))
        distinct = candidates[np.unique(sizes[candidates] * len(targets) + parts[candidates], return_index=True)[1]]
        # A move is a swap with an empty group.
        owners, weights = np.r_[parts[distinct], open_parts], np.r_[sizes[distinct], 0 * open_parts]
        transfer = weights[:, None] - weights
        surplus, goal = (filled - targets)[owners], targets[owners]
        change = ((surplus[:, None] - transfer) ** 2 - surplus[:, None] ** 2) / goal[:, None]
        change += change.T
        change[(owners[:, None] == owners) | (transfer <= 0) | (transfer >= filled[owners][:, None])] = 0
        first, second = np.unravel_index(change.argmin(), change.shape)
        if change[first, second] > -1e-9:
            return
        parts[distinct[first]] = owners[second]
        if second < len(distinct):
            parts[distinct[second]] = owners[first]


def _cover_classes(
    parts: Ints, sizes: Ints, has_class: NDArray[np.bool_], movable: NDArray[np.bool_], targets: Ints
) -> None:
    """Swap groups of similar size until no swap adds a class to a part that lacks it.

    A class missing from train cannot be learned, so one there outweighs all those in other parts.
    """
    part_count = max(len(targets), parts.max() + 1)
    counts = np.array([has_class[parts == part].sum(axis=0) for part in range(part_count)])
    weights = np.ones(part_count, int)
    weights[targets.argmax()] += has_class.shape[1] * (np.ptp(targets) > 1)  # folds have equal weights
    for part in np.flatnonzero(targets):
        for class_id in np.flatnonzero(has_class.any(axis=0)):
            if counts[part, class_id]:
                continue
            is_donor = movable & has_class[:, class_id] & ((counts[parts, class_id] > 1) | (weights[part] > 1))
            local = np.flatnonzero(movable & (parts == part))
            for donor in np.flatnonzero(is_donor)[:50]:
                other = parts[donor]
                change = has_class[donor].astype(int) - has_class[local]
                gain = sum(
                    weights[index] * ((counts[index] + delta > 0).sum(axis=1) - (counts[index] > 0).sum())
                    for index, delta in ((part, change), (other, -change))
                )
                gap = np.abs(sizes[local] - sizes[donor])
                feasible = np.flatnonzero((gain > 0) & (gap <= sizes[donor] // 2))
                if len(feasible):
                    best = feasible[gap[feasible].argmin()]
                    parts[donor], parts[local[best]] = part, other
                    counts[part] += change[best]
                    counts[other] -= change[best]
                    break
