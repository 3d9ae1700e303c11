"""Restore object ids and outlines after a round trip through a tool that stores neither."""

from collections import defaultdict
from itertools import count

import numpy as np
import shapely

from datatools.core.geometry import fit_outline_to_box, is_same_region
from datatools.core.objects import Objects
from datatools.core.outlines import BOX_TOLERANCE_PIXELS

_MARGIN_PIXELS = 3.0  # added around each box, so that a thin box overlaps itself after a small shift
_MIN_SAME_CLASS_IOU, _MIN_CROSS_CLASS_IOU = 0.3, 0.7  # IoU
_SIZE_DECIMALS = 1  # rounding of box sizes in pixels


def match_objects(old: Objects, new: Objects) -> dict[int, int]:
    """Map rows of `new` to rows of `old`, by greedy IoU matching."""
    old_boxes, new_boxes = (
        shapely.box(*(side.xyxy + np.array((-1, -1, 1, 1)) * _MARGIN_PIXELS).T) for side in (old, new)
    )
    rows, old_rows = shapely.STRtree(old_boxes).query(new_boxes)
    intersections = shapely.area(shapely.intersection(new_boxes[rows], old_boxes[old_rows]))
    ious = intersections / (shapely.area(new_boxes)[rows] + shapely.area(old_boxes)[old_rows] - intersections)
    same_class = new.class_ids[rows] == old.class_ids[old_rows]
    is_match = ious >= np.where(same_class, _MIN_SAME_CLASS_IOU, _MIN_CROSS_CLASS_IOU)
    pairs: dict[int, int] = {}
    matched_rows = set()
    for index in np.lexsort((~same_class, -ious.round(3))).tolist():
        row, old_row = int(rows[index]), int(old_rows[index])
        if is_match[index] and row not in pairs and old_row not in matched_rows:
            pairs[row] = old_row
            matched_rows.add(old_row)

    # A box that moved far still matches if its class and exact size are unique.
    rows_by_size: dict[tuple[float, ...], tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, (objects, used) in enumerate(((old, matched_rows), (new, pairs))):
        sizes = (objects.xyxy[:, 2:] - objects.xyxy[:, :2]).round(_SIZE_DECIMALS).tolist()
        for row, size in enumerate(sizes):
            if row not in used:
                rows_by_size[objects.classes[row], *size][side].append(row)
    return pairs | {added[0]: removed[0] for removed, added in rows_by_size.values() if len(removed) == len(added) == 1}


def reconcile_objects(old: Objects, new: Objects, *, boxes_only: bool) -> Objects:
    """Return `new` with the ids of `old`, and the geometry of `old` wherever it is unchanged.

    `boxes_only` means that the tool has no outlines, so each old outline is fitted to its new box.
    """
    pairs, old_shapes = match_objects(old, new), old.list_shapes()
    new_ids = count(max(old.ids, default=0) + 1)
    ids, shapes = [], new.list_shapes()
    for row, (box, outline) in enumerate(shapes):
        ids.append(old.ids[pairs[row]] if row in pairs else next(new_ids))
        if row not in pairs:
            continue
        old_box, old_outline = old_shape = old_shapes[pairs[row]]
        is_unmoved = np.abs(np.subtract(box, old_box)).max() <= BOX_TOLERANCE_PIXELS
        if outline is None and (boxes_only or old_outline is None):
            shapes[row] = (
                old_shape if is_unmoved else (box, old_outline and fit_outline_to_box(old_outline, old_box, box))
            )
        elif outline and is_same_region(old_shape, (box, outline)):
            shapes[row] = (old_box if is_unmoved else box, old_outline)
    return Objects.from_boxes(new.xyxy, new.class_ids, scores=new.scores, ids=ids).with_shapes(shapes)


def has_same_objects(old: Objects, reconciled: Objects) -> bool:
    """Return whether a result of `reconcile_objects` equals `old`, ignoring order."""
    first, second = (side.take(np.argsort(side.ids)) for side in (old, reconciled))
    return first.compute_digest() == second.compute_digest()
