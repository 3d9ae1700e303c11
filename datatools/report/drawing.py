"""Draw predictions on an image, with class names in any script."""

from collections.abc import Sequence
from functools import cache, lru_cache

import cv2
import numpy as np
import shapely
from PIL import Image, ImageColor, ImageDraw, ImageFont

from datatools.core.dataset import Sample
from datatools.core.geometry import build_region
from datatools.core.outlines import Outline
from datatools.io.images import Pixels
from datatools.report.charts import get_colour

# Limits of the longer side. A small image is upscaled, so that captions do not cover it.
_MIN_SIDE, _MAX_SIDE = 640, 6000


def draw_predictions(pixels: Pixels, sample: Sample, names: Sequence[str]) -> Pixels:
    """Return a resized, annotated copy of `pixels`, the image of `sample` at any scale."""
    side = max(pixels.shape[:2])
    scale = min(max(side, _MIN_SIDE), _MAX_SIDE) / side
    size = [max(round(length * scale), 1) for length in pixels.shape[1::-1]]
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    canvas = np.asarray(cv2.resize(pixels, size, interpolation=interpolation), np.uint8)
    height, width = canvas.shape[:2]
    thickness, font_size = max(max(size) // 1000, 2), min(max(max(size) // 90, 12), 32)
    boxes = (sample.xyxy * (width / sample.width)).round().astype(int).tolist()
    rows = list(zip(boxes, sample.class_ids.tolist(), np.asarray(sample.scores).tolist(), strict=True))
    for ((x1, y1, x2, y2), class_id, _), outline in zip(rows, sample.outlines(), strict=True):
        if outline is None:
            cv2.rectangle(canvas, (x1, y1), (x2, y2), _get_class_rgb(class_id)[::-1], thickness)
        else:
            rings = _compute_rings(outline, width / sample.width, thickness)
            cv2.polylines(canvas, rings, True, _get_class_rgb(class_id)[::-1], thickness // 2, cv2.LINE_AA)
    for (x1, y1, _, _), class_id, score in reversed(rows):
        words = (names[class_id], f"{score:.2f}")
        caption = np.hstack([_render_caption(word, class_id, font_size) for word in words])[:height, :width]
        left, top = min(x1, width - caption.shape[1]), max(y1 - caption.shape[0], 0)
        canvas[top : top + caption.shape[0], left : left + caption.shape[1]] = caption
    return canvas


def _compute_rings(outline: Outline, scale: float, gap: int) -> list[np.ndarray]:
    """Return the outline's rings offset by `gap` pixels, so that a thin crack stays visible."""
    geometry = build_region(outline.bounds(), outline).simplify(0.7 / scale)
    rings = shapely.get_rings(shapely.get_parts(geometry.buffer(gap / scale, quad_segs=2)))
    return [np.rint(shapely.get_coordinates(ring) * scale).astype(np.int32) for ring in rings]


def _get_class_rgb(class_id: int) -> tuple[int, ...]:
    return ImageColor.getrgb(get_colour(class_id))


@lru_cache(4096)
def _render_caption(text: str, class_id: int, font_size: int) -> Pixels:
    text = " ".join(text.split())
    if not text.isascii() and (file := _find_font_file(text)):
        font: ImageFont.FreeTypeFont | ImageFont.ImageFont = ImageFont.truetype(file, font_size)
    else:
        font = ImageFont.load_default(font_size)
        text = text if text.isascii() else f"class {class_id}"
    size = round(font.getlength(text)) + 4, round(font_size * 1.3)
    image = Image.new("RGB", size, _get_class_rgb(class_id))
    text_colour = "black" if np.asarray(image.convert("L"))[0, 0] > 140 else "white"
    ImageDraw.Draw(image).text((2, font_size), text, text_colour, font, anchor="ls")
    return np.ascontiguousarray(np.asarray(image)[..., ::-1])


@cache
def _find_font_file(text: str) -> str | None:
    """Return an installed font with every character of `text`, preferring a regular sans-serif."""
    from matplotlib import font_manager, ft2font

    fonts = sorted(
        font_manager.fontManager.ttflist,
        key=lambda f: ("Sans" not in f.name, f.style != "normal", f.weight != 400, f.name),
    )
    for font in fonts:
        # Last Resort claims every character, but draws only placeholders.
        if "Last Resort" not in font.name:
            face = ft2font.FT2Font(font.fname)
            if all(face.get_char_index(ord(character)) for character in text):
                return font.fname
    return None
