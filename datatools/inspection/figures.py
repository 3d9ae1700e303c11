"""Render a photo and its close-ups for the report, as JPEG images with SVG overlays."""

import base64
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import shapely

from datatools.core.boxes import compute_box_intersections
from datatools.core.errors import FileError, ImageError
from datatools.core.geometry import Region
from datatools.inspection.image_analysis import load_photo
from datatools.inspection.results import VERDICTS, AnalysedPhoto, Observation, Verdict
from datatools.inspection.schedule import TargetPosition
from datatools.io import images
from datatools.io.images import Pixels
from datatools.measurement.calibration import IDENTITY_CALIBRATION, Calibration
from datatools.measurement.sizes import Size

_OVERVIEW_SIZE, _CLOSE_UP_SIZE = 800, 250  # longer side, in SVG user units
_CLOSE_UP_SIDE_PX, _MAX_CLOSE_UPS = 320, 8
_MIN_CROP_RADIUS_PX = 40  # around a crack's widest point
_MAX_CAPTIONS = 20  # with more objects, only the highest-priority ones show their sizes
_CHAR_WIDTH, _LINE_HEIGHT = 6.7, 17  # of a caption, in SVG user units
_CLEARANCE = 5  # between a crack and its drawn outline
_JPEG_QUALITY = 80


@dataclass(frozen=True)
class OverlayPath:
    path: str  # SVG path data
    tone: str  # a verdict, or empty
    dashed: bool = False


@dataclass(frozen=True)
class Caption:
    x: float
    y: float
    width: float
    text: str
    tone: str


@dataclass(frozen=True)
class Figure:
    source: str  # a data URI
    width: float
    height: float
    marks: list[OverlayPath]
    tags: list[Caption]
    bar: tuple[float, str]  # length and label of the scale bar


@dataclass(frozen=True)
class FigureSpec:
    """What to draw for one photo."""

    photo: AnalysedPhoto
    tones: Mapping[int, Verdict]  # by object number, for objects that prevent a pass
    missing: Sequence[tuple[str, TargetPosition, Verdict]]
    side: int  # longer side of the JPEG, in pixels


@dataclass(frozen=True)
class _Viewport:
    """A crop of the photo, and the scale from its pixels to SVG user units."""

    box: tuple[int, int, int, int]
    scale: float

    def to_svg_path(self, shape: Region) -> str:
        parts = shapely.get_parts(shape)
        lines = shapely.get_rings(parts) if shape.area else parts
        paths = ((shapely.get_coordinates(line) - self.box[:2]) * self.scale for line in lines)
        return "".join("M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in p.tolist()) for p in paths)

    @property
    def size(self) -> tuple[float, float]:
        x1, y1, x2, y2 = self.box
        return round((x2 - x1) * self.scale, 1), round((y2 - y1) * self.scale, 1)


def format_size(value: float) -> str:
    """Format with two decimals below 10, one below 100, and none above."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.{1 if abs(value) >= 9.995 else 2}f}"


def format_dimensions(observation: Observation) -> str:
    measured = observation.measured
    size, unit = (measured.mm, "mm") if measured.mm else (measured.px, "px")
    if size.widest_at and size.max_width:
        return f"{format_size(size.length.value)} {unit}, max {format_size(size.max_width.value)} wide"
    if measured.is_crack or not size.width:
        return f"{format_size(size.length.value)} {unit} long"
    return f"{format_size(size.length.value)} × {format_size(size.width.value)} {unit}"


def render_figures(spec: FigureSpec) -> tuple[Figure, list[tuple[Figure, str, str]]] | None:
    """Return the overview and (figure, heading, caption) close-ups; None for a corrupt image."""
    photo, calibration = spec.photo, spec.photo.scale
    width, height = photo.size
    has_cracks = any(observation.measured.px.widest_at for observation in photo.observations)
    try:
        min_side = 0 if has_cracks else spec.side * min(width, height) // max(width, height)
        pixels = images.decode_image(load_photo(photo.photo).data, min_side=min_side)
    except (FileError, ImageError):
        return None

    def build_figure(viewport: _Viewport, side: int, marks: list[OverlayPath], tags: list[Caption]) -> Figure:
        source = _encode_crop(pixels, viewport, pixels.shape[1] / width, side)
        return Figure(source, *viewport.size, marks, tags, _compute_scale_bar(viewport, calibration))

    def build_close_up(shape: Region, context: Region, tone: str, dashed: bool) -> Figure:
        viewport = _build_crop_viewport(context, photo.size)
        return build_figure(viewport, _CLOSE_UP_SIDE_PX, [OverlayPath(viewport.to_svg_path(shape), tone, dashed)], [])

    overview = _Viewport((0, 0, width, height), _OVERVIEW_SIZE / max(width, height))
    close_ups: list[tuple[Figure, str, str]] = []
    marks, layout = [], _CaptionLayout(overview)
    for name, target, verdict in spec.missing:
        circle = _build_tolerance_circle(target, calibration or IDENTITY_CALIBRATION)
        if circle.intersects(shapely.box(*overview.box)):
            marks.append(OverlayPath(overview.to_svg_path(circle), verdict, dashed=True))
            layout.add_caption(circle.bounds, f"{name} belongs here", verdict)
            if len(close_ups) < _MAX_CLOSE_UPS // 2:
                surroundings = circle.buffer(2 * math.sqrt(circle.area))
                caption = f"belongs at ({target.x:g}, {target.y:g}) mm"
                close_ups.append((build_close_up(circle, surroundings, verdict, True), name, caption))

    def get_priority(observation: Observation) -> tuple[int, float, float]:
        size = observation.measured.px
        widest = size.max_width.value if size.widest_at and size.max_width else 0
        return (VERDICTS.index(spec.tones.get(observation.number, "pass")), -widest, -size.length.value)

    for rank, observation in enumerate(sorted(photo.observations, key=get_priority)):
        shape, size = shapely.from_wkb(observation.outline_wkb), observation.measured.px
        tone = spec.tones.get(observation.number, "")
        margin = _CLEARANCE / overview.scale if observation.measured.is_crack else 0
        outline = shape.buffer(margin, quad_segs=2).simplify(margin / 6) if margin else shape
        marks.append(OverlayPath(overview.to_svg_path(outline), tone, not observation.is_confident))
        has_size = len(photo.observations) <= _MAX_CAPTIONS or rank < _MAX_CLOSE_UPS
        text = f"{observation.number}" + f" · {format_dimensions(observation)}" * has_size
        anchor = shapely.Point(size.widest_at).buffer(2 * margin) if size.widest_at else outline
        layout.add_caption(anchor.bounds, text, tone)
        # Objects without a violation or a crack width fill only one row of close-ups.
        if len(close_ups) < (_MAX_CLOSE_UPS if tone or size.widest_at else _MAX_CLOSE_UPS // 2):
            regions = _mark_widest_point(size) if size.widest_at else (outline, outline)
            heading = f"{observation.number} · {observation.name}"
            close_ups.append(
                (build_close_up(*regions, tone, not observation.is_confident), heading, format_dimensions(observation))
            )
    return build_figure(overview, spec.side, marks[::-1], layout.tags[::-1]), close_ups


def _build_tolerance_circle(target: TargetPosition, calibration: Calibration) -> Region:
    circle = shapely.Point(target.x, target.y).buffer(target.tolerance)
    return shapely.transform(circle, calibration.to_pixels).convex_hull


def _mark_widest_point(size: Size) -> tuple[Region, Region]:
    """Return a circle around the crack's widest point, and the region to crop."""
    radius = max(_MIN_CROP_RADIUS_PX, 4 * size.max_width.value if size.max_width else 0)
    centre = shapely.Point(size.widest_at)
    return centre.buffer(radius / 3), centre.buffer(radius)


def _build_crop_viewport(shape: Region, size: tuple[int, int]) -> _Viewport:
    """Return a 4:3 viewport around `shape`, clipped to the image `size`."""
    x1, y1, x2, y2 = shape.bounds
    crop_width = 1.25 * max(x2 - x1, (y2 - y1) * 4 / 3, 32)
    width, height = min(round(crop_width), size[0]), min(round(crop_width * 3 / 4), size[1])
    left = int(np.clip((x1 + x2 - width) / 2, 0, size[0] - width))
    top = int(np.clip((y1 + y2 - height) / 2, 0, size[1] - height))
    return _Viewport((left, top, left + width, top + height), _CLOSE_UP_SIZE / max(width, height * 4 / 3))


def _encode_crop(pixels: Pixels, viewport: _Viewport, decode_scale: float, side: int) -> str:
    """Re-encode the crop as a data URI, which drops metadata such as the GPS position."""
    x1, y1, x2, y2 = (round(value * decode_scale) for value in viewport.box)
    crop = pixels[y1 : max(y2, y1 + 1), x1 : max(x2, x1 + 1)]
    while max(crop.shape) >= 3 * side and min(crop.shape[:2]) > 1:  # halving is far faster
        crop = np.asarray(cv2.resize(crop, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    if (scale := side / max(crop.shape)) < 1:
        size = [max(round(length * scale), 1) for length in crop.shape[1::-1]]
        crop = np.asarray(cv2.resize(crop, size, interpolation=cv2.INTER_AREA))
    # Browsers upscale small crops, which magnifies JPEG artefacts.
    data = images.encode_image(crop, ".jpg", 95 if scale > 1.5 else _JPEG_QUALITY)
    return f"data:image/jpeg;base64,{base64.b64encode(data).decode()}"


def _compute_scale_bar(viewport: _Viewport, calibration: Calibration | None) -> tuple[float, str]:
    """Return the bar's length and label: a round value, calibrated at the bottom left corner."""
    x1, _, x2, y2 = viewport.box
    ends = np.array([(x1, y2), (x1 + (x2 - x1) / 4, y2)], np.float64)
    effective = calibration if calibration and calibration.is_valid_at(ends) else IDENTITY_CALIBRATION
    quarter = math.dist(*effective.to_mm(ends))
    power = 10.0 ** math.floor(math.log10(quarter))
    length = max(step * power for step in (1, 2, 5) if step * power <= quarter * 1.001)
    label = f"{length:g} {'px' if effective is IDENTITY_CALIBRATION else 'mm'}"
    return round(viewport.size[0] / 4 * length / quarter, 1), label


class _CaptionLayout:
    """Greedily positions each caption next to its object, minimizing overlap with the others."""

    def __init__(self, viewport: _Viewport) -> None:
        self.viewport = viewport
        self.tags: list[Caption] = []
        width, height = viewport.size
        self.occupied = np.array([(0, height - 34, width / 4 + 16, height)])  # the scale bar

    def add_caption(self, bounds: Sequence[float], text: str, tone: str) -> None:
        x1, y1, x2, y2 = (value * self.viewport.scale for value in bounds)
        width = _CHAR_WIDTH * sum(1 if ord(char) < 0x2E80 else 1.9 for char in text) + 8
        above, below = y1 - _LINE_HEIGHT - 2, y2 + 2
        rows = (above, below, y1 + 2, above - _LINE_HEIGHT, below + _LINE_HEIGHT)
        positions = np.array([(x, y) for y in rows for x in (x1, x2 - width)])
        positions = positions.clip(0, np.subtract(self.viewport.size, (width, _LINE_HEIGHT)).clip(0))
        boxes = np.hstack((positions, np.add(positions, (width, _LINE_HEIGHT))))
        best = boxes[compute_box_intersections(boxes, self.occupied).sum(axis=1).argmin()]
        self.occupied = np.vstack((self.occupied, best))
        self.tags.append(Caption(round(best[0], 1), round(best[1], 1), round(width, 1), text, tone))
