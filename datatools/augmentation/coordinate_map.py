"""Propagate objects through an arbitrary image transform, treated as a black box.

A coordinate map is transformed along with the image, and gives the source of each output pixel.
If a homography fits the map, the geometry is transformed exactly. Otherwise, as after an elastic
warp or reflected borders, each object is rasterized and resampled through the map.
"""

from itertools import count

import cv2
import numpy as np
import shapely
from numpy.typing import NDArray

from datatools.core.geometry import Matrix, Region, build_region, project_points, region_to_outline
from datatools.core.masks import Mask, mask_to_outline
from datatools.core.objects import Objects
from datatools.core.outlines import Outline

CoordinateMap = NDArray[np.floating]  # (height, width, 3): x, y, and _VALID where the photo is visible

_VALID = 1.0
_SAMPLES = 48  # along each side
_MAX_ERROR_PIXELS = 0.75  # cropping and resizing round to whole pixels
_MAX_GRADIENT_RATIO = 4  # times the median gradient; more is a discontinuity
_SUBPIXEL_BITS = 4


def create_coordinate_map(width: int, height: int) -> CoordinateMap:
    row = np.full((1, width, 3), _VALID, np.float32)
    row[..., 0] = np.arange(width) + 0.5
    origins = row.repeat(height, axis=0)
    origins[..., 1] = np.arange(height, dtype=np.float32)[:, None] + 0.5
    return origins


def propagate_objects(
    objects: Objects, size: tuple[int, int], origins: CoordinateMap, min_visibility: float
) -> tuple[Objects, Matrix | None]:
    """`size` is the source photo's. Objects less visible than `min_visibility` are dropped."""
    valid = (origins[..., 2] > _VALID / 2).view(np.uint8)
    matrix = _fit_matrix(origins)
    if matrix is None:
        sources = origins[..., :2] / np.maximum(origins[..., 2:], _VALID / 2)
        return _resample_objects(objects, size, sources, valid, min_visibility), None
    frame = project_points(shapely.get_coordinates(shapely.box(0, 0, *size)), matrix)
    visible = shapely.box(0, 0, *valid.shape[::-1]) & shapely.make_valid(shapely.Polygon(frame))
    if np.count_nonzero(valid) < visible.area - visible.length / 2:  # cropped, then padded
        part = mask_to_outline(valid)
        visible &= build_region(part.bounds(), part) if part else shapely.Polygon()
    return objects.transform(matrix, visible, min_visibility), matrix


def _fit_matrix(origins: CoordinateMap) -> Matrix | None:
    """Fit the source-to-output matrix: affine if possible, else a homography, else None."""
    steps = (np.linspace(0, side - 1, min(side, _SAMPLES)).round().astype(int) for side in origins.shape[:2])
    rows, columns = np.meshgrid(*steps, indexing="ij")
    # At the border, the map is interpolated with the fill value.
    is_interior = np.abs(origins[rows, columns, 2] - _VALID) < 1e-4
    rows, columns = rows[is_interior], columns[is_interior]
    if len(rows) < 16:
        return None
    target, source = (np.column_stack((columns, rows)) + 0.5, origins[rows, columns, :2].astype(float))
    solution, _, rank, _ = np.linalg.lstsq(np.column_stack((target, np.ones(len(target)))), source)
    affine = np.vstack([solution.T, (0, 0, 1)])
    # Snap, so that a flip or crop moves a mask by whole pixels and keeps a box axis-aligned.
    affine[:2] = np.where(np.abs(affine[:2] - affine[:2].round()) < 1e-6, affine[:2].round(), affine[:2])
    affine[:2, :2] *= np.abs(affine[:2, :2]) * max(origins.shape[:2]) > 0.05
    for is_affine in (True, False):
        inverse = affine if is_affine else cv2.findHomography(target, source)[0]
        if rank == 3 and inverse is not None and abs(np.linalg.det(inverse)) > 1e-9:
            tolerance = _MAX_ERROR_PIXELS * max(1, np.abs(inverse[:2, :2]).max())
            if np.abs(project_points(target, inverse.astype(float)) - source).max() <= tolerance:
                matrix = np.linalg.inv(inverse)
                matrix[2, :2] *= not is_affine
                return matrix / matrix[2, 2]
    return None


def _resample_objects(
    objects: Objects, size: tuple[int, int], sources: CoordinateMap, valid: Mask, min_visibility: float
) -> Objects:
    """An object that appears several times, as in a reflected border, becomes several objects."""
    regions, areas = _label_regions(sources, valid)
    x, y = (np.clip(sources[..., axis], 0, size[axis] - 0.5).astype(np.int32) for axis in (0, 1))
    source_indices = y * size[0] + x
    rows, ids, outlines, new_ids = [], [], [], count(max(objects.ids, default=0) + 1)
    for row, shape in enumerate(objects.list_shapes()):
        covered = build_region(*shape)
        mask = _rasterize_region(covered if covered.area else build_region(shape[0], None), size)
        resampled = mask.take(source_indices) & valid
        indices = np.flatnonzero(resampled)
        region_ids = regions.take(indices)
        visibility = np.bincount(region_ids, areas.take(indices)) / max(cv2.countNonZero(mask), 1)
        for rank, region_id in enumerate(np.argsort(-visibility, kind="stable").tolist()):
            if visibility[region_id] > min_visibility and (
                outline := _trace_outline(indices[region_ids == region_id], valid)
            ):
                rows.append(row)
                ids.append(next(new_ids) if rank else objects.ids[row])
                outlines.append(outline)
    selected = objects.take(rows)
    boxes = [outline.bounds() for outline in outlines]
    return Objects.from_boxes(boxes, selected.class_ids, scores=selected.scores, outlines=outlines, ids=ids)


def _trace_outline(flat_indices: NDArray[np.int64], mask: Mask) -> Outline | None:
    rows, columns = np.divmod(flat_indices, mask.shape[1])
    top, left = int(rows.min()), int(columns.min())
    patch = np.zeros((rows.max() + 1 - top, columns.max() + 1 - left), np.uint8)
    patch[rows - top, columns - left] = 1
    return mask_to_outline(patch, left, top)


def _label_regions(sources: CoordinateMap, valid: Mask) -> tuple[NDArray[np.int32], CoordinateMap]:
    """Return each pixel's continuous, unfolded region id, and the source area that it covers."""
    (dx_dv, dx_du), (dy_dv, dy_du) = (np.gradient(sources[..., axis]) for axis in (0, 1))
    areas = dx_du * dy_dv - dx_dv * dy_du
    gradients = np.abs([dx_dv, dx_du, dy_dv, dy_du]).max(axis=0)
    inside = valid.view(bool)
    smooth = inside & (gradients < _MAX_GRADIENT_RATIO * np.median(gradients[inside] if inside.any() else 0))
    labels = np.zeros(valid.shape, np.int32)
    for orientation in (areas > 0, areas < 0):
        core = cv2.erode((smooth & orientation).view(np.uint8), np.ones((3, 3), np.uint8))
        components = cv2.connectedComponents(core, connectivity=4)[1]
        labels = np.where(components > 0, components + labels.max(), labels)
    # Pixels on a fold or a discontinuity join the nearest region.
    _, nearest = cv2.distanceTransformWithLabels(
        (labels == 0).view(np.uint8), cv2.DIST_L1, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    regions = np.append(0, labels[labels > 0])[nearest]
    return regions, np.where(smooth, np.abs(areas), 0) + 1e-6


def _rasterize_region(covered: Region, size: tuple[int, int]) -> Mask:
    """Mask the pixels whose centres `covered` contains; thin parts are at least 1 pixel wide."""
    mask = np.zeros(size[::-1], np.uint8)
    inner = region_to_outline(covered.buffer(-0.49))
    thin = region_to_outline(covered - covered.buffer(-0.49).buffer(1.5))
    for outline in filter(None, (inner, thin)):
        rings = [*outline.parts, *(hole for holes in outline.holes for hole in holes)]
        points = [np.rint((np.array(ring) - 0.5) * 2**_SUBPIXEL_BITS).astype(np.int32) for ring in rings]
        cv2.fillPoly(mask, points, 1, shift=_SUBPIXEL_BITS)
    return mask
