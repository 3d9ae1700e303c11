"""Crop a photo's objects to a window."""

from functools import cache

import numpy as np
import shapely
from numpy.typing import NDArray

from datatools.core.geometry import Geometry, Region, build_region, region_to_outline, transform_outline
from datatools.core.objects import Objects
from datatools.core.outlines import Window

_MIN_VISIBLE_PIXELS = 0.5  # a shallower part covers no pixel centre


class ObjectCropper:
    """Crops to many windows. Each object's region is computed on demand and cached."""

    def __init__(self, objects: Objects) -> None:
        self._box_objects, self._shapes = objects.without_outlines(), objects.list_shapes()
        self._get_region = cache(self._compute_region)

    def crop_objects(self, window: Window) -> Objects:
        """Return all visible objects, however small, in window coordinates and with their ids."""
        x1, y1, _, _ = window
        offset = np.array([x1, y1, x1, y1], float)
        shift = np.array([[1, 0, -x1], [0, 1, -y1], [0, 0, 1]], float)
        shapes: dict[int, Geometry] = {row: self._shapes[row] for row in self.find_contained_rows(window)}
        for row, part in self.clip_partial_objects(window).items():
            is_box = self._shapes[row][1] is None or part.equals(part.envelope)
            shapes[row] = part.bounds, None if is_box else region_to_outline(part)
        rows = sorted(shapes)
        translated = [
            (tuple((box - offset).round(6).tolist()), outline and transform_outline(outline, shift))
            for box, outline in map(shapes.__getitem__, rows)
        ]
        return self._box_objects.take(rows).with_shapes(translated)

    def find_contained_rows(self, window: Window) -> list[int]:
        """Return the rows of the objects that lie entirely inside `window`."""
        return np.flatnonzero(self._is_contained(window)).tolist()

    def clip_partial_objects(self, window: Window) -> dict[int, Region]:
        """Map the row of each partly visible object to its visible region, in photo coordinates."""
        boxes, bounds = self._box_objects.xyxy, np.array(window)
        intersects = ((boxes[:, :2] < bounds[2:]) & (boxes[:, 2:] > bounds[:2])).all(axis=1)
        rows = np.flatnonzero(intersects & ~self._is_contained(window)).tolist()
        if not rows:
            return {}
        interior = shapely.box(*(bounds + np.array([1, 1, -1, -1]) * _MIN_VISIBLE_PIXELS))
        parts = shapely.intersection([self._get_region(row) for row in rows], shapely.box(*window))
        return {
            row: _drop_degenerate_parts(part)
            for row, part, is_visible in zip(rows, parts, shapely.intersects(parts, interior), strict=True)
            if is_visible
        }

    def _is_contained(self, window: Window) -> NDArray[np.bool_]:
        boxes = self._box_objects.xyxy
        return np.asarray(((boxes[:, :2] >= window[:2]) & (boxes[:, 2:] <= window[2:])).all(axis=1))

    def _compute_region(self, row: int) -> Region:
        geometry = build_region(*self._shapes[row])
        # A zero-area polygon falls back to its box.
        return geometry if geometry.area else build_region(self._shapes[row][0], None)


def _drop_degenerate_parts(part: Region) -> Region:
    """Drop the points and lines where an object only touches the window's edge."""
    if part.geom_type != "GeometryCollection":
        return part
    return shapely.union_all([piece for piece in shapely.get_parts(part) if piece.area])
