"""Measure the position, length, width and area of one object."""

import math
import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import shapely

from datatools.core.geometry import Region, build_region
from datatools.core.outlines import Box, Outline
from datatools.io.images import Pixels
from datatools.measurement.calibration import IDENTITY_CALIBRATION, Calibration, Points
from datatools.measurement.crack_width import WidthReadings, compute_running_median, measure_crack_widths
from datatools.measurement.skeleton import Branch, extract_centre_line, resample_path

# The source of the sizes. A crack with no detectable dark line has a centre line but no width.
Basis = Literal["grey levels", "outline", "box", "centre line"]

_CRACK_NAME_PATTERN = re.compile("crack|fissur|fractur|riss|grieta|fisura|трещин|裂|ひび|균열", re.IGNORECASE)
_MIN_ASPECT, _MIN_CRACK_ASPECT = 8, 2.5  # length over width
_MAX_CURVED_FILL = 0.6  # a curved outline fills less of its bounding rectangle than this
_HAIRLINE_PX = 4  # a thinner outline cannot represent its width accurately
_MAX_INFERRED_CRACK_PX = 12  # for an outline classified as a crack by shape alone
_MIN_COVERAGE, _FULL_COVERAGE = 0.3, 0.6  # of the length with a dark line
_LINE_OFFSET_FRACTION = 0.003  # of the image's longer side: how far a drawn line may miss its crack
_LABEL_ERROR_PX = 1.0
_PREDICTION_ERROR_RANGE = (0.4, 0.04)  # relative error of a predicted size, at scores 0 and 1
_PATH_ERROR = 0.02  # relative error of a crack's length


class Quantity(NamedTuple):
    value: float
    error: float  # half-width of the 95% interval


@dataclass(frozen=True, slots=True)
class Size:
    """All fields have the same unit: pixels or millimetres."""

    x: float  # of the centroid
    y: float
    position_error: float
    length: Quantity
    width: Quantity | None  # the median, for a crack
    max_width: Quantity | None
    area: Quantity | None
    widest_at: tuple[float, float] | None = None  # of a crack


@dataclass(frozen=True, slots=True)
class Measurement:
    is_crack: bool
    basis: Basis
    is_partly_visible: bool  # much of the crack has no detectable dark line
    is_truncated: bool  # touches the image border, so the object may be larger
    px: Size
    mm: Size | None
    scale_error: float  # relative size error from the calibration


@dataclass(frozen=True)
class CalibratedImage:
    """A decoded photo with its calibration and blur sigma."""

    grey: Pixels
    scale: Calibration | None
    blur: float


def is_crack_name(name: str) -> bool:
    return bool(_CRACK_NAME_PATTERN.search(name))


def build_visible_shape(box: Box, outline: Outline | None, image: CalibratedImage) -> Region:
    """Return the object's geometry clipped to the image: a path for a line, otherwise polygons."""
    frame = shapely.box(0, 0, *image.grey.shape[::-1])
    if outline and outline.kind == "line":
        path = shapely.LineString(outline.parts[0])
        shape = shapely.clip_by_rect(path, *frame.buffer(0.01).bounds)
    else:
        if outline and outline.kind == "circle":  # with enough vertices to preserve its area
            centre, edge_point = outline.parts[0]
            polygon = shapely.Point(centre).buffer(math.dist(centre, edge_point), quad_segs=64)
        else:
            polygon = build_region(box, outline)
        polygon = polygon if frame.covers(polygon.envelope) else polygon & frame
        parts = shapely.get_parts(shapely.get_parts(polygon))
        shape = shapely.MultiPolygon([part for part in parts if part.area > 0])
    return shapely.box(*box) if shape.is_empty else shape


def measure_object(
    image: CalibratedImage, shape: Region, outline: Outline | None, *, is_crack_class: bool, score: float | None
) -> Measurement:
    """`shape` must come from `build_visible_shape`."""
    branches: list[Branch] = []
    is_crack = is_crack_class
    if outline and not shape.area:
        paths = map(shapely.get_coordinates, shapely.get_parts(shape))
        radius = max(outline.stroke_width / 2, _LINE_OFFSET_FRACTION * max(image.grey.shape))
        branches = [Branch(resample_path(path), radius) for path in paths]
        is_crack = True
    elif outline and _is_slender(shape, is_crack_class):
        shapely.prepare(shape)
        branches = extract_centre_line(shape)
        # A dark line in a wide outline is a shadow or a rib, unless the class is a crack.
        is_crack |= 2 * shape.area / shape.length <= _MAX_INFERRED_CRACK_PX

    readings = [measure_crack_widths(image.grey, branch, image.blur) for branch in branches if is_crack]
    lengths = [len(branch.points) for branch in branches]
    coverage = np.average([reading.coverage for reading in readings], weights=lengths) if readings else 0
    if coverage >= _MIN_COVERAGE:
        readings = [reading for reading in readings if len(reading.widths)]
        basis: Basis = "grey levels"
    elif branches and (is_crack_class or not shape.area):
        readings, basis = [], "centre line"
    else:
        readings, is_crack, basis = [], is_crack_class, "outline" if outline else "box"

    model_error = 0 if score is None else float(np.interp(score, (0, 1), _PREDICTION_ERROR_RANGE))

    def compute_size(calibration: Calibration) -> Size:
        size = _compute_size(shape, branches, readings, calibration, model_error)
        # A polygon drawn around a crack is far wider than the crack.
        return replace(size, width=None, max_width=None) if basis == "centre line" else size

    calibration = image.scale
    mm = compute_size(calibration) if calibration and calibration.is_valid_at(shapely.get_coordinates(shape)) else None
    (x1, y1, x2, y2), (height, width) = shape.bounds, image.grey.shape
    is_truncated = min(x1, y1, width - x2, height - y2) < 1
    scale_error = calibration.estimate_size_error(((x1 + x2) / 2, (y1 + y2) / 2)) if calibration and mm else 0
    return Measurement(
        is_crack,
        basis,
        bool(readings and coverage < _FULL_COVERAGE),
        is_truncated,
        compute_size(IDENTITY_CALIBRATION),
        mm,
        scale_error,
    )


def _is_slender(shape: Region, is_crack_class: bool) -> bool:
    """Return whether to measure along the centre line. A rectangle suits a straight bar better."""
    half_perimeter = shape.length / 2
    # Solve for the rectangle with the same area and perimeter.
    length = (half_perimeter + math.sqrt(max(half_perimeter**2 - 4 * shape.area, 0))) / 2
    width = shape.area / length
    if is_crack_class:
        return length >= _MIN_CRACK_ASPECT * width
    short, long = _compute_rectangle_sides(shape)
    is_curved = shape.area < _MAX_CURVED_FILL * short * long
    return long >= _MIN_ASPECT * width and (is_curved or width < _HAIRLINE_PX)


def _compute_rectangle_sides(shape: Region) -> list[float]:
    """Return the sides of the minimum rotated bounding rectangle, the shorter first."""
    vertices = shapely.get_coordinates(shapely.oriented_envelope(shape))
    return sorted(np.hypot(*np.diff(vertices[:3], axis=0).T).tolist())


def _compute_size(
    shape: Region, branches: list[Branch], readings: list[WidthReadings], calibration: Calibration, model_error: float
) -> Size:
    rectified = shapely.transform(shape, calibration.to_mm)
    centre = shapely.get_coordinates(shape.centroid)[0]
    pixel_size, scale_error = (calibration.compute_mm_per_px(centre), calibration.estimate_size_error(centre))

    def add_error(value: float, relative_error: float = model_error) -> Quantity:
        return Quantity(value, _LABEL_ERROR_PX * pixel_size + value * math.hypot(relative_error, scale_error))

    widest_at = None
    if not branches:
        short, long = _compute_rectangle_sides(rectified)
        length, width = add_error(long), add_error(short)
        median: Quantity | None = width
        widest: Quantity | None = width
    else:
        total = sum(_compute_path_length(calibration.to_mm(branch.points)) for branch in branches)
        length, median, widest = add_error(total, max(model_error, _PATH_ERROR)), None, None
        if readings:
            median, widest, widest_at = _summarize_widths(readings, calibration, scale_error)
        elif rectified.area:
            median = add_error(rectified.area / total)
            widest = add_error(max(2 * (max(b.radius for b in branches) - 1) * pixel_size, median.value))

    area = None
    if rectified.area:
        boundary_error = _LABEL_ERROR_PX * pixel_size * rectified.length / 2
        area = Quantity(rectified.area, boundary_error + 2 * rectified.area * math.hypot(model_error, scale_error))
    elif median:
        area = Quantity(length.value * median.value, length.value * median.error)
    x, y = shapely.get_coordinates(rectified.centroid)[0].tolist()
    position_error = math.hypot(calibration.estimate_position_error(centre), pixel_size, model_error / 4 * length.value)
    return Size(x, y, position_error, length, median, widest, area, widest_at)


def _compute_path_length(path: Points) -> float:
    return float(np.hypot(*np.diff(path, axis=0).T).sum())


def _summarize_widths(
    readings: list[WidthReadings], calibration: Calibration, scale_error: float
) -> tuple[Quantity, Quantity, tuple[float, float]]:
    """Return the median width, the robust maximum width, and the position of that maximum."""
    factors = [calibration.compute_width_factors(branch.points, branch.directions) for branch in readings]
    widths = [branch.widths * factor for branch, factor in zip(readings, factors, strict=True)]
    errors = [branch.errors * factor for branch, factor in zip(readings, factors, strict=True)]
    all_widths = np.concatenate(widths)
    median = float(np.median(all_widths))
    median_width = Quantity(median, float(np.median(np.concatenate(errors))) + scale_error * median)

    filtered, filtered_errors = (np.concatenate([*map(compute_running_median, branch)]) for branch in (widths, errors))
    # Skip short branches between junctions, whose profiles cross the other branches.
    long_enough = np.repeat([len(branch) >= 7 for branch in widths], list(map(len, widths)))
    index = int(np.where(long_enough | ~long_enough.any(), filtered, 0).argmax())
    max_width = max(float(filtered[index]), median)
    x, y = calibration.to_mm(np.concatenate([branch.points for branch in readings])[[index]])[0].tolist()
    return (median_width, Quantity(max_width, float(filtered_errors[index]) + scale_error * max_width), (x, y))
