"""Cut a scene that is too large for the ratio, at its weakest links in capture order."""

import heapq
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from datatools.dedup import Scenes
from datatools.dedup.scene_links import Link
from datatools.splitting.stratify import Ints

# A scene is cut for a part whose deficit exceeds either fraction: of its target, or of all photos.
_MAX_PART_DEFICIT, _MAX_TOTAL_DEFICIT = 1 / 3, 0.1
_SIZE_TOLERANCE = 0.25  # fraction of a segment's size within which to search for a weak link
_SIZE_ERROR_COST = 0.5  # in similarity units; large enough to outweigh noise in the link weights


def cut_oversized_scenes(
    parts: Ints, targets: Ints, units: Ints, atoms: Ints, movable: NDArray[np.bool_], scenes: Scenes
) -> tuple[Ints, Ints]:
    """Return the updated `parts` and `units`. Each segment that was cut off gets a new unit id.

    All arrays but `targets` have one value per photo. Each unit lies in one part, and `atoms`,
    such as the duplicates of one photo, are never cut.
    """
    parts, units = parts.copy(), units.copy()
    tolerance = np.minimum(_MAX_PART_DEFICIT * targets, _MAX_TOTAL_DEFICIT * targets.sum())
    for _ in range(2 * len(targets)):
        deficit = (targets - np.bincount(parts, minlength=len(targets))) * (targets > 0)
        # Smallest part first, so that it borders on the next smallest and not on train.
        underfilled = sorted(np.flatnonzero(deficit > tolerance), key=lambda part: targets[part])
        donor = int(deficit.argmin())
        unit_sizes = np.bincount(units[movable & (parts == donor)], minlength=1)
        indices = np.flatnonzero(units == unit_sizes.argmax())
        if not underfilled or unit_sizes.max() <= min(targets[underfilled[0]], targets[donor]):
            break
        target_size = int(min(deficit[underfilled[0]], -deficit[donor]))
        cuts = _iter_cuts(indices, target_size, atoms, movable, scenes)
        if (best := min(cuts, key=lambda cut: cut[0], default=None)) is None:
            break
        parts[best[1]], units[best[1]] = underfilled[0], units.max() + 1
    return parts, units


def _iter_cuts(
    indices: Ints, target_size: int, atoms: Ints, movable: NDArray[np.bool_], scenes: Scenes
) -> Iterator[tuple[tuple[float, float], Ints]]:
    """Yield the cost and photo indices of the best segment from each end of each order."""
    photos = set(indices.tolist())
    links = [(atoms[a], atoms[b], w) for a, b, w in scenes.links if a in photos and b in photos]
    orders = [[atoms[photo] for photo in order if photo in photos] for order in scenes.orders]
    # File names may carry no order, so also derive one from the links.
    orders.append(_order_by_links(links, _order_by_links(links, orders[0])[::-1]))
    for order in (direction for forwards in orders for direction in (forwards[::-1], forwards)):
        rank = {atom: position for position, atom in enumerate(dict.fromkeys(order))}
        ranks = np.array([rank[atom] for atom in atoms[indices]])
        crossing = np.zeros(len(rank))
        for first, second, similarity in links:
            start, end = sorted((rank[first], rank[second]))
            crossing[start] += similarity
            crossing[end] -= similarity
        last = ranks[~movable[indices]].min(initial=len(rank) - 1)
        sizes = np.bincount(ranks).cumsum()[:last]
        error = np.abs(sizes - target_size) / target_size
        costs = (np.maximum(error, _SIZE_TOLERANCE), crossing.cumsum()[:last].round(6) + _SIZE_ERROR_COST * error)
        if last and error[position := np.lexsort(costs[::-1])[0]] < 1:
            yield (costs[0][position], costs[1][position]), indices[ranks <= position]


def _order_by_links(links: list[Link], starts: list[int]) -> list[int]:
    """Order atoms as Prim's algorithm visits them: from `starts[0]`, strongest link first."""
    neighbours = defaultdict(list)
    for first, second, similarity in links:
        neighbours[first].append((-similarity, second))
        neighbours[second].append((-similarity, first))
    order: dict[int, None] = {}
    heap = [(float(position + 1), atom) for position, atom in enumerate(starts)]
    while heap:
        _, atom = heapq.heappop(heap)
        if atom not in order:
            order[atom] = None
            for neighbour in neighbours[atom]:
                heapq.heappush(heap, neighbour)
    return list(order)
