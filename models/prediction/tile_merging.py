"""Merges the boxes predicted in overlapping tiles into boxes of the whole image.

The fragments of a long crack intersect only where their tiles overlap, so their IoU is too low
for NMS or IoU merging. Boxes are therefore compared only inside the tiles' overlap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from numpy.typing import NDArray

from datatools.core.boxes import Boxes, compute_box_areas, compute_box_intersections
from datatools.core.dataset import Sample
from datatools.core.objects import NO_OBJECTS, Objects

Indices = NDArray[np.int64]

# A box joins an object only if it has this fraction of the object's highest score. Evaluation
# keeps boxes down to 0.001, and those must neither extend a confident box nor connect two.
MIN_SCORE_RATIO = 0.25
_EDGE_MARGIN = 0.03  # of the tile side: a box that ends this near an edge may be truncated
_MATCH_IOU, _MIN_CONTAINMENT = 0.5, 0.8  # fractions of area
_VOTE_RADIUS = 0.4  # of an object's size: box sides this close estimate the same side
_UNCONFIRMED_PENALTY = 0.5  # scales the score of a truncated box that no other tile continues
_OUTWARDS = np.array([-1, -1, 1, 1])


@dataclass(frozen=True)
class _TileBoxes:
    """The boxes of all tiles, in image coordinates."""

    boxes: Boxes
    class_ids: Indices
    scores: NDArray[np.float64]
    tile_ids: Indices  # ascending
    is_truncated: NDArray[np.bool_]  # (boxes, 4): whether each side lies at a seam

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """Weight of each box in its merged object: `score * sqrt(area)`."""
        return self.scores * np.sqrt(compute_box_areas(self.boxes)) + 1e-12


def merge_tiles(
    photo: Sample, windows: Indices, tile_objects: Sequence[Objects], overview: Objects = NO_OBJECTS
) -> Sample:
    """Return one box per object, by descending score. `tile_objects` are in window coordinates.

    `overview` holds predictions on the whole image, and adds the objects that no tile found.
    """
    fragments = _collect_boxes(photo, windows, tile_objects)
    roots, group = np.unique(_group_boxes(fragments, _find_links(fragments, windows)), return_inverse=True)
    boxes, is_complete = _merge_groups(fragments, group, windows)
    class_ids, weights = fragments.class_ids[roots], fragments.weights
    scores = np.bincount(group, weights * fragments.scores) / np.bincount(group, weights)
    scores[~is_complete & (np.bincount(group) == 1)] *= _UNCONFIRMED_PENALTY
    if overview.scores is not None:
        boxes, is_complete = np.r_[boxes, overview.xyxy], np.pad(is_complete, (0, len(overview)))
        class_ids, scores = np.r_[class_ids, overview.class_ids], np.r_[scores, overview.scores]
    order = np.argsort(-scores, kind="stable")
    kept = order[~_flag_duplicates(boxes[order], class_ids[order], is_complete[order])]
    return photo.with_objects(Objects.from_boxes(boxes[kept], class_ids[kept], scores=scores[kept]))


def _get_tile_side(windows: Indices) -> float:
    return float((windows[0, 2:] - windows[0, :2]).max())


def _collect_boxes(photo: Sample, windows: Indices, tile_objects: Sequence[Objects]) -> _TileBoxes:
    tile_ids = np.repeat(np.arange(len(windows)), list(map(len, tile_objects)))
    bounds = windows[tile_ids].astype(np.float64)
    boxes = np.concatenate([objects.xyxy for objects in tile_objects]) + bounds[:, [0, 1, 0, 1]]
    at_edge = np.abs(boxes - bounds) <= _EDGE_MARGIN * _get_tile_side(windows)
    return _TileBoxes(
        boxes,
        np.concatenate([objects.class_ids for objects in tile_objects]),
        np.concatenate([[], *(objects.scores for objects in tile_objects if objects.scores is not None)]),
        tile_ids,
        at_edge & (bounds != (0, 0, photo.width, photo.height)),
    )


def _find_links(fragments: _TileBoxes, windows: Indices) -> Indices:
    """Return (2, links): index pairs of boxes that belong to the same object."""
    starts = np.searchsorted(fragments.tile_ids, np.arange(len(windows) + 1))
    nonempty = np.flatnonzero(np.diff(starts))
    bounds = shapely.box(*windows[nonempty].T)
    links = [np.empty((2, 0), np.int64)]
    for first, second in nonempty[shapely.STRtree(bounds).query(bounds)].T:
        if first < second:
            rows = [np.arange(starts[tile], starts[tile + 1]) for tile in (first, second)]
            links.append(_match_across_seam(fragments, windows[[first, second]], rows))
    return np.concatenate(links, axis=1)


def _match_across_seam(fragments: _TileBoxes, bounds: Indices, rows: Sequence[Indices]) -> Indices:
    """Return the one-to-one links between the boxes of two tiles, as (2, links)."""
    sides = []
    for tile, other_tile, indices in zip(bounds, bounds[::-1], rows, strict=True):
        areas = compute_box_intersections(fragments.boxes[indices], other_tile[None].astype(np.float64))[:, 0]
        # Only an edge that lies within the other tile can be a seam between these two.
        is_cut = (fragments.is_truncated[indices] & ((other_tile - tile) * _OUTWARDS > 0)).any(axis=1)
        sides.append((indices[areas > 0], areas[areas > 0], is_cut[areas > 0]))
    (first, first_area, first_cut), (second, second_area, second_cut) = sides
    overlap = compute_box_intersections(fragments.boxes[first], fragments.boxes[second])
    a, b = np.nonzero(overlap * (fragments.class_ids[first, None] == fragments.class_ids[second]))
    ious = overlap[a, b] / (first_area[a] + second_area[b] - overlap[a, b])
    containment = overlap[a, b] / np.minimum(first_area[a], second_area[b])
    pairs = np.array([first[a], second[b]])
    min_scores, max_scores = np.sort(fragments.scores[pairs], axis=0)
    # A diagonal crack's boxes meet only at their corners, but then both are truncated.
    cuts = first_cut[a].astype(int) + second_cut[b]
    evidence = np.select([cuts == 2, cuts == 1], [1.0, containment], ious)
    candidates = np.flatnonzero((evidence >= _MATCH_IOU) & (min_scores >= MIN_SCORE_RATIO * max_scores))
    return _match_greedily(pairs[:, candidates[np.argsort(-(ious * min_scores)[candidates], kind="stable")]])


def _match_greedily(pairs: Indices) -> Indices:
    """Greedy one-to-one matching in the order of `pairs`, vectorized to accept many per round."""
    matched = [pairs[:, :0]]
    while pairs.size:
        first_rows, second_rows = (np.unique(ends, return_index=True)[1] for ends in pairs)
        best = np.intersect1d(first_rows, second_rows)
        matched.append(pairs[:, best])
        pairs = pairs[:, ~np.isin(pairs, matched[-1]).any(axis=0)]
    return np.concatenate(matched, axis=1)


def _group_boxes(fragments: _TileBoxes, links: Indices) -> Indices:
    """Union-find with one box per tile in a group. Return each box's root, its top-scoring box."""
    parent, scores = list(range(len(fragments.scores))), fragments.scores.tolist()
    tiles = [{tile} for tile in fragments.tile_ids.tolist()]

    def find_root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    min_scores = fragments.scores[links].min(axis=0)
    order = np.argsort(-min_scores, kind="stable")
    for ends, score in zip(links.T[order].tolist(), min_scores[order].tolist(), strict=True):
        child, root = sorted(map(find_root, ends), key=scores.__getitem__)
        if score >= MIN_SCORE_RATIO * scores[root] and tiles[child].isdisjoint(tiles[root]):
            parent[child] = root
            tiles[root] |= tiles[child]
    return np.array([find_root(row) for row in range(len(parent))], np.int64)


def _merge_groups(fragments: _TileBoxes, group: Indices, windows: Indices) -> tuple[Boxes, NDArray[np.bool_]]:
    """Return each group's box, and whether each of its sides was detected away from a seam.

    A side is the weighted mean of those near the outermost one, which alone is biased outwards.
    """
    starts = np.searchsorted(np.sort(group), np.unique(group))
    outermost = np.column_stack([np.lexsort((-sides, group))[starts] for sides in (fragments.boxes * _OUTWARDS).T])
    boxes = fragments.boxes[outermost, range(4)]
    sizes = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
    radius = (_VOTE_RADIUS * sizes).clip(
        _EDGE_MARGIN * _get_tile_side(windows), _VOTE_RADIUS / 2 * _get_tile_side(windows)
    )
    bounds = windows[fragments.tile_ids]
    # Distant tiles show another part of a crack, which may be offset sideways, so they do not vote.
    tile_distance = np.abs(bounds[outermost[group]] - bounds[:, None]).max(axis=2)
    is_near = (np.abs(fragments.boxes - boxes[group]) <= radius[group]) & (tile_distance < _get_tile_side(windows))
    votes = (is_near & ~fragments.is_truncated) * fragments.weights[:, None]
    totals, shifts = np.zeros((2, *boxes.shape))
    np.add.at(totals, group, votes)
    np.add.at(shifts, group, votes * (fragments.boxes - boxes[group]))
    return boxes + shifts / np.where(totals, totals, 1), totals.all(axis=1)


def _flag_duplicates(boxes: Boxes, class_ids: Indices, is_complete: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Flag boxes that match an earlier box by IoU, or are incomplete and contained in one."""
    # In both cases, the duplicate's centre lies in the earlier box.
    centres = shapely.points((boxes[:, :2] + boxes[:, 2:]) / 2)
    later, earlier = shapely.STRtree(shapely.box(*boxes.T)).query(centres)
    is_candidate = (earlier < later) & (class_ids[earlier] == class_ids[later])
    later, earlier, sizes = later[is_candidate], earlier[is_candidate], compute_box_areas(boxes)
    overlap = compute_box_areas(_intersect_boxes(boxes[later], boxes[earlier]))
    is_match = overlap >= _MATCH_IOU * (sizes[later] + sizes[earlier] - overlap)
    is_match |= ~is_complete[later] & (overlap >= _MIN_CONTAINMENT * sizes[later])
    later, earlier = (later[is_match], earlier[is_match])  # sorted by `later`, so `earlier` is resolved first
    is_duplicate = [False] * len(boxes)
    for row, original in zip(later.tolist(), earlier.tolist(), strict=True):
        is_duplicate[row] = is_duplicate[row] or not is_duplicate[original]
    return np.array(is_duplicate, bool)


def _intersect_boxes(first: Boxes, second: Boxes | Indices) -> Boxes:
    """Return the row-wise intersections of two arrays of boxes."""
    return np.c_[np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:])]
