"""Rasterization of an object to a binary mask."""

import math

import cv2
import numpy as np
import shapely
from msgspec.structs import replace

from datatools.core import masks
from datatools.core.geometry import Region, build_region
from datatools.core.outlines import Box, Outline


def rasterize_object(box: Box, outline: Outline | None, width: int, height: int) -> tuple[int, int, masks.Mask]:
    """Return (left, top, mask) of the pixels whose centres the object covers; never empty."""
    left, top = (min(math.floor(box[n]), side - 1) for n, side in enumerate((width, height)))
    patch_width = max(min(math.ceil(box[2]), width) - left, 1)
    patch_height = max(min(math.ceil(box[3]), height) - top, 1)
    if outline and outline.kind == "mask":
        local_corners = [(x - left, y - top) for x, y in outline.parts[0]]
        patch = masks.render_mask_outline(replace(outline, parts=[local_corners]), patch_width, patch_height)
    else:
        patch = _fill_region(build_region(box, outline), left, top, patch_width, patch_height)
    if not patch.any():  # the object is thinner than a pixel
        is_vector = outline and outline.kind != "mask"
        path = outline.parts[0] if outline and is_vector else [box[:2], box[2:]]
        points = (np.array(path) - (left, top)).clip(0, (patch_width - 1, patch_height - 1)).astype(np.int32)
        patch = np.ascontiguousarray(patch)
        cv2.polylines(patch, [points], True, (1,))
    return left, top, patch


def _fill_region(geometry: Region, left: int, top: int, patch_width: int, patch_height: int) -> masks.Mask:
    """Fill with OpenCV, which is accurate to one pixel, then test the boundary pixels exactly."""
    patch, edges = np.zeros((2, patch_height, patch_width), np.uint8)
    clipped = shapely.clip_by_rect(geometry, left - 2, top - 2, left + patch_width + 2, top + patch_height + 2)
    rings = [
        np.floor(shapely.get_coordinates(ring) - (left, top)).astype(np.int32)
        for ring in shapely.get_rings(shapely.get_parts(clipped))
    ]
    if rings:
        cv2.fillPoly(patch, rings, (1,))
        rows, columns = np.nonzero(cv2.polylines(edges, rings, True, (1,), 3))
        shapely.prepare(geometry)
        patch[rows, columns] = shapely.intersects_xy(geometry, left + columns + 0.5, top + rows + 0.5)
    return patch
