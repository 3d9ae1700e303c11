"""Connected-component labelling on run-length encoded masks. Cost scales with the run count."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from datatools.core.outlines import Outline, RunLengths

LabelImage = NDArray[Any]  # (height, width)

MAX_COMPONENTS = 10_000
_Ints = NDArray[np.int64]


class Runs(NamedTuple):
    """Runs of equal pixels in column-major (COCO) order. No run crosses a column boundary."""

    starts: _Ints
    ends: _Ints
    values: LabelImage
    height: int

    def take(self, selection: NDArray[np.bool_]) -> "Runs":
        return Runs(self.starts[selection], self.ends[selection], self.values[selection], self.height)


def encode_runs(label_image: LabelImage) -> Runs:
    height, flat = len(label_image), cv2.transpose(label_image).ravel()
    is_start = np.empty(flat.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_start[1:])
    is_start[::height] = True
    starts = np.flatnonzero(is_start)
    return Runs(starts, np.append(starts[1:], flat.size), flat[starts], height)


def extract_components(runs: Runs, component_ids: _Ints | None = None) -> list[tuple[int, Outline]]:
    """Return (pixel value, mask outline) for each 8-connected component.

    If given, `component_ids` assigns each run to a component and sets the output order. Raises
    OverflowError for more than `MAX_COMPONENTS`.
    """
    if not len(runs.starts):
        return []
    roots = find_component_roots(runs) if component_ids is None else component_ids
    order = np.argsort(roots, kind="stable")
    first_runs = np.flatnonzero(np.diff(roots[order], prepend=-1))
    if len(first_runs) > MAX_COMPONENTS:
        raise OverflowError
    x, top = np.divmod(runs.starts[order], runs.height)
    lengths = (runs.ends - runs.starts)[order]
    x1, x2 = x[first_runs], np.maximum.reduceat(x, first_runs) + 1
    y1, y2 = np.minimum.reduceat(top, first_runs), np.maximum.reduceat(top + lengths, first_runs)
    run_counts = np.diff(first_runs, append=len(x))
    starts = (x - x1.repeat(run_counts)) * (y2 - y1).repeat(run_counts) + top - y1.repeat(run_counts)
    counts = _iter_rle_counts(starts, starts + lengths, first_runs, (x2 - x1) * (y2 - y1))
    boxes = np.stack([x1, y1, x2, y2], axis=1).tolist()
    raw_rles = [
        {"size": [lower - upper, right - left], "counts": rle_counts}
        for (left, upper, right, lower), rle_counts in zip(boxes, counts, strict=True)
    ]
    components = []
    values = runs.values[order[first_runs]].tolist()
    for value, box, rle in zip(values, boxes, coco.frPyObjects(raw_rles, 0, 0), strict=True):
        left, upper, right, lower = map(float, box)
        pixels = RunLengths(box[3] - box[1], box[2] - box[0], rle["counts"].decode())
        components.append((value, Outline("mask", [[(left, upper), (right, lower)]], pixels=pixels)))
    return components


def find_component_roots(runs: Runs) -> _Ints:
    """Return the index of the first run in each run's component (vectorized union-find)."""
    # A one-pixel gap between columns keeps a column's bottom from touching the next one's top.
    gaps = runs.starts // runs.height
    starts, ends, step = runs.starts + gaps, runs.ends + gaps, runs.height + 1
    first_neighbours = np.searchsorted(ends, starts + step)
    neighbour_counts = np.searchsorted(starts, ends + step, "right") - first_neighbours
    left = np.arange(len(starts)).repeat(neighbour_counts)
    right = np.arange(len(left)) + (first_neighbours - np.cumsum(neighbour_counts) + neighbour_counts).repeat(
        neighbour_counts
    )
    is_edge = runs.values[left] == runs.values[right]
    roots = np.arange(len(starts))
    while len(left := left[is_edge]):
        right = right[is_edge]
        np.minimum.at(roots, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(ancestors := roots[roots], roots):
            roots = ancestors
        left, right = roots[left], roots[right]
        is_edge = left != right
    return roots


def _iter_rle_counts(starts: _Ints, ends: _Ints, first_runs: _Ints, areas: _Ints) -> Iterator[list[int]]:
    """Yield each component's RLE counts, identical to those of `core.masks.encode_mask` so that
    equal masks have equal digests."""
    is_new = np.append(True, starts[1:] != ends[:-1])  # False: continues the previous column
    is_new[first_runs] = True
    starts, ends, first_runs = (starts[is_new], ends[np.roll(is_new, -1)], np.cumsum(is_new)[first_runs] - 1)
    counts = np.diff(np.stack([starts, ends], axis=1).ravel(), prepend=0)
    counts[2 * first_runs] = starts[first_runs]
    stops, count_list = np.append(first_runs[1:], len(starts)), counts.tolist()
    for first, stop, remainder in np.stack([2 * first_runs, 2 * stops, areas - ends[stops - 1]]).T.tolist():
        yield [*count_list[first:stop], remainder] if remainder else count_list[first:stop]
