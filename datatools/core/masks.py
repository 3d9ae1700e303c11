"""Lossless conversion between binary masks and outlines."""

import re
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from pycocotools import mask as coco

from datatools.core.outlines import Outline, Ring, RunLengths

Mask = NDArray[np.uint8]  # 0 or 1

# pycocotools reads past the end of a string whose last number is incomplete.
_RLE_PATTERN = re.compile(r"(?:[P-o]{0,6}[0-O])+")


def encode_mask(mask: Mask) -> RunLengths:
    counts = coco.encode(np.asfortranarray(mask, np.uint8))["counts"]
    return RunLengths(mask.shape[0], mask.shape[1], counts.decode())


def decode_mask(height: int, width: int, counts: str | Sequence[int]) -> Mask:
    """Decode COCO RLE. Raises ValueError if `counts` does not match `height` and `width`."""
    rle = {"size": [height, width], "counts": counts}
    if not isinstance(counts, str):
        if min(counts, default=-1) < 0 or sum(counts) != height * width:
            raise ValueError("the runs do not fill the mask")
        rle = coco.frPyObjects(rle, height, width)
    elif not _RLE_PATTERN.fullmatch(counts):
        raise ValueError("the runs are garbled")
    mask = np.asarray(coco.decode(rle))
    if isinstance(counts, str) and np.count_nonzero(mask) != coco.area(rle):
        raise ValueError("the runs do not fill the mask")
    return mask


def mask_to_outline(mask: Mask, left: float = 0, top: float = 0) -> Outline | None:
    """Return a mask outline at offset (`left`, `top`) in the image, or None if `mask` is empty."""
    rows, columns = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (1, 0))
    if not rows:
        return None
    x1, y1, x2, y2 = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
    corners = [(float(left + x1), float(top + y1)), (float(left + x2), float(top + y2))]
    return Outline("mask", [corners], pixels=encode_mask(mask[y1:y2, x1:x2]))


def decode_outline_mask(outline: Outline) -> Mask:
    assert outline.pixels
    return decode_mask(outline.pixels.height, outline.pixels.width, outline.pixels.counts)


def trace_mask_outline(outline: Outline) -> Outline:
    """Convert a mask outline to polygons with holes that follow the pixel edges."""
    mask = decode_outline_mask(outline)
    start, end = np.array(outline.parts[0])
    step = (end - start) / mask.shape[::-1]
    # OpenCV's contours follow pixel centres. At 2x size, each centre rounds to a pixel corner.
    doubled = cv2.resize(cv2.transpose(mask.T), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings: list[Ring] = []
    for contour in contours:
        points = (contour[:, 0] + 1) // 2
        points = points[(points != np.roll(points, 1, axis=0)).any(axis=1)]
        rings.append(list(map(tuple, (start + points * step).tolist())))
    parents = hierarchy[0, :, 3].tolist()
    holes: dict[int, list[Ring]] = {n: [] for n, parent in enumerate(parents) if parent < 0}
    for ring, parent in zip(rings, parents, strict=True):
        if parent >= 0:
            holes[parent].append(ring)
    has_holes = len(holes) < len(rings)
    return Outline("polygon", [rings[n] for n in holes], list(holes.values()) if has_holes else [])


def render_mask_outline(outline: Outline, width: int, height: int) -> Mask:
    """Render a mask outline into a (height, width) array, with nearest-neighbour sampling."""
    x1, y1, x2, y2 = outline.bounds()
    patch = decode_outline_mask(outline)
    columns = np.floor((np.arange(width) + 0.5 - x1) * patch.shape[1] / (x2 - x1)).astype(int)
    rows = np.floor((np.arange(height) + 0.5 - y1) * patch.shape[0] / (y2 - y1)).astype(int)
    valid_columns = np.flatnonzero((columns >= 0) & (columns < patch.shape[1]))
    valid_rows = np.flatnonzero((rows >= 0) & (rows < patch.shape[0]))
    mask = np.zeros((height, width), np.uint8, order="F")
    mask[np.ix_(valid_rows, valid_columns)] = patch[np.ix_(rows[valid_rows], columns[valid_columns])]
    return mask
