"""Thumbnails for reports. Boxes and labels are SVG overlays: see `templates/parts.html`."""

import base64
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.core.outlines import Box
from datatools.io import images
from datatools.io.files import build_image_cache_key
from datatools.report.charts import get_colour
from datatools.runtime.cache import open_cache

THUMBNAIL_SIDE = 240  # pixels; about 10 kB in a page
_JPEG_QUALITIES = (72, 50, 30, 15)
_MAX_BYTES_PER_PIXEL = 0.3  # bounds the page size for highly textured images
_MAX_MARKS = 60


@dataclass(frozen=True, slots=True)
class BoxOverlay:
    """A box to draw, in the pixel coordinates of the full image."""

    box: Box
    colour: str
    label: str = ""
    dashed: bool = False
    faint: bool = False  # context only; the label appears on hover
    lit: bool = False  # highlighted by dimming the rest of the image


@dataclass(frozen=True, slots=True)
class ThumbnailSpec:
    """The specification of a thumbnail."""

    sample: Sample
    marks: Sequence[BoxOverlay] = ()
    region: Box | None = None  # default: the whole image
    side: int = THUMBNAIL_SIDE


@dataclass(frozen=True, slots=True)
class Thumbnail:
    file: str
    source: str  # a data URL; empty if the image is unreadable
    width: int
    height: int
    marks: list[BoxOverlay]  # in pixels of the thumbnail


def build_box_overlays(sample: Sample, names: Sequence[str], *, faint: bool = False) -> list[BoxOverlay]:
    """Return the sample's boxes in their class colours, with scores if it has any."""
    overlays = []
    for row, class_id in enumerate(sample.class_ids[:_MAX_MARKS].tolist()):
        score = "" if sample.scores is None else f" {sample.scores[row]:.2f}"
        box = tuple(sample.xyxy[row].tolist())
        overlays.append(BoxOverlay(box, get_colour(class_id), names[class_id] + score, faint=faint))
    return overlays


def compute_context_region(box: Iterable[float], sample: Sample) -> Box:
    """Return a square region around `box` with context, clipped to the image size."""
    x1, y1, x2, y2 = box
    side = max(1.5 * max(x2 - x1, y2 - y1), 64)
    return _compute_centred_region((x1, y1, x2, y2), side, side, sample)


def compute_tight_region(box: Box, sample: Sample) -> Box:
    """Return a tighter region than `compute_context_region`. It is wide for a wide box."""
    width, height = box[2] - box[0], box[3] - box[1]
    region_width = max(1.2 * width, 1.2 * height, 48)
    return _compute_centred_region(box, region_width, max(1.2 * height, region_width * 2 / 3), sample)


def _compute_centred_region(box: Box, width: float, height: float, sample: Sample) -> Box:
    x1, y1, x2, y2 = box
    width, height = min(width, sample.width), min(height, sample.height)
    left = min(max((x1 + x2 - width) / 2, 0), sample.width - width)
    top = min(max((y1 + y2 - height) / 2, 0), sample.height - height)
    return left, top, left + width, top + height


def render_thumbnails(specs: Sequence[ThumbnailSpec]) -> list[Thumbnail]:
    keys = [build_image_cache_key(f"thumbnail {spec.region} {spec.side}", spec.sample) for spec in specs]
    with open_cache() as cache:
        jpegs = list(cache.map(_encode_thumbnail, specs, keys, "Drawing thumbnails"))
    return [_build_thumbnail(spec, jpeg) for spec, jpeg in zip(specs, jpegs, strict=True)]


def _compute_crop(spec: ThumbnailSpec) -> tuple[Box, float, tuple[int, int]]:
    """Return the source region, the scale factor and the thumbnail's (width, height)."""
    left, top, right, bottom = region = spec.region or (0, 0, spec.sample.width, spec.sample.height)
    scale = spec.side / max(right - left, bottom - top)
    width, height = (max(round(side * scale), 1) for side in (right - left, bottom - top))
    return region, scale, (width, height)


def _encode_thumbnail(spec: ThumbnailSpec) -> bytes:
    sample = spec.sample
    (left, top, right, bottom), scale, size = _compute_crop(spec)
    try:
        min_side = math.ceil(min(sample.width, sample.height) * scale)
        pixels = images.read_image(sample.image, min_side=min_side)
    except DatatoolsError:
        return b""
    decode_scale = pixels.shape[1] / sample.width
    rows = slice(int(top * decode_scale), math.ceil(bottom * decode_scale))
    crop = pixels[rows, int(left * decode_scale) : math.ceil(right * decode_scale)]
    if crop.shape[1] > size[0]:
        crop = np.asarray(cv2.resize(crop, size, interpolation=cv2.INTER_AREA))
    for quality in _JPEG_QUALITIES:
        jpeg = images.encode_image(crop, ".jpg", quality)
        if len(jpeg) <= _MAX_BYTES_PER_PIXEL * spec.side**2:
            break
    return jpeg


def _build_thumbnail(spec: ThumbnailSpec, jpeg: bytes) -> Thumbnail:
    (left, top, _, _), scale, (width, height) = _compute_crop(spec)
    overlays = []
    for overlay in spec.marks:
        origin = (left, top, left, top)
        x1, y1, x2, y2 = (round((v - o) * scale, 1) for v, o in zip(overlay.box, origin, strict=True))
        if overlay.lit:  # Pad the box, or its line would cover a thin object.
            x1, y1, x2, y2 = (round(v, 1) for v in (x1 - 3, y1 - 3, x2 + 3, y2 + 3))
        if min(x2, y2, width - x1, height - y1) >= 0:
            overlays.append(replace(overlay, box=(x1, y1, x2, y2)))
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}" if jpeg else ""
    return Thumbnail(spec.sample.file, source, width, height, overlays)
