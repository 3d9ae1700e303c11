"""Decoding of mask files to one integer per pixel: a grey level, palette index or packed colour."""

import io
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from datatools.core.connected_components import LabelImage
from datatools.core.errors import FileError, ImageError
from datatools.formats.masks.label_map import COLOUR_FLAG
from datatools.io.files import read_bytes
from datatools.io.image_repair import open_image

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP")
_MAX_SAMPLED_ROWS = 128


class MaskImage(NamedTuple):
    values: LabelImage
    palette: tuple[int, ...] = ()  # packed colour of each index, if `values` are palette indices
    lossy: bool = False

    def to_colours(self) -> LabelImage:
        if not self.palette:
            return self.values
        table = np.array(self.palette)
        return table.astype(np.uint8 if table.max() < 256 else np.int32)[self.values]


def load_mask(path: str) -> MaskImage:
    """Raise FileError if `path` cannot be read or decoded."""
    try:
        data = read_bytes(path)
        image = open_image(io.BytesIO(data), _FORMATS)
        lossy = image.format in ("JPEG", "MPO") or data[8:16] == b"WEBPVP8 "
        if "exif" in image.info:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            colours = np.array([*(image.getpalette() or ()), *[0] * 768][:768], np.uint8)
            return MaskImage(np.asarray(image), tuple(pack_colours(colours.reshape(1, 256, 3))[0].tolist()))
        return MaskImage(_decode_pixels(image), (), lossy)
    except ImageError as error:
        raise FileError(path, error.reason) from error
    except (OSError, SyntaxError, ValueError, TypeError, Image.DecompressionBombError) as error:
        reason = "is corrupt or not an image. Copy it again, or save the mask as PNG."
        raise FileError(path, reason) from error


def _decode_pixels(image: Image.Image) -> LabelImage:
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L") if image.mode == "1" else image)
    if image.mode[0] in "IF":
        raw_values = np.nan_to_num(np.asarray(image)).clip(0, 65_535)
        scale = 255 if image.mode == "F" and raw_values.max() <= 1 else 1 / 257 if raw_values.max() == 65_535 else 1
        return np.rint(raw_values * float(scale)).astype(np.int32 if scale == 1 else np.uint8)
    pixels = np.asarray(image.convert("RGBA" if "A" in image.mode else "RGB"))
    colours, alpha = pixels[..., :3], pixels[..., 3:]
    if alpha.size and alpha.min() < alpha.max():  # transparent pixels are background
        premultiplied = (colours.astype(np.uint16) * alpha // 255).astype(np.uint8)
        return pack_colours(premultiplied) if premultiplied.any() else np.ascontiguousarray(alpha[..., 0])
    return pack_colours(colours)


def pack_colours(colours: NDArray[np.uint8]) -> LabelImage:
    """Pack (H, W, 3) RGB into (H, W) values. A grey pixel keeps its grey level."""
    red, green, blue = np.moveaxis(colours, 2, 0)
    is_grey = (red == green) & (green == blue)
    if is_grey.all():
        return np.ascontiguousarray(red)
    return np.where(is_grey, red, COLOUR_FLAG | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue)


def unpack_channels(values: LabelImage) -> NDArray[np.int16]:
    """Return shape (..., 1) for uint8 grey levels, else (..., 3) RGB."""
    if values.dtype == np.uint8:
        return values[..., None].astype(np.int16)
    parts = [np.where(values < COLOUR_FLAG, values.clip(0, 255), values >> n & 255) for n in (16, 8, 0)]
    return np.stack(parts, axis=-1).astype(np.int16)


def is_plausible_mask(path: str) -> bool | None:
    """Apply a lenient content test to a file named like a mask. Return None if it is unreadable."""
    rows = _sample_rows(path)
    return None if rows is None else _compute_flat_fraction(rows) > 0.5 or _is_near_binary(rows)


def has_mask_content(path: str) -> bool | None:
    rows = _sample_rows(path)
    if rows is None:
        return None
    has_background = np.isin(rows, (0, 255)).mean() > 0.3
    return bool(has_background and (_compute_flat_fraction(rows) > 0.8 or _is_near_binary(rows)))


def _sample_rows(path: str) -> LabelImage | None:
    try:
        values = load_mask(path).values
    except FileError:
        return None
    return values[:: len(values) // _MAX_SAMPLED_ROWS + 1]


def _compute_flat_fraction(rows: LabelImage) -> float:
    return float(np.count_nonzero(rows[:, 1:] == rows[:, :-1]) / rows.size)


def _is_near_binary(rows: LabelImage) -> bool:
    brightness = unpack_channels(rows).max(axis=2)
    return bool(((brightness < 24) | (brightness > 231)).mean() > 0.9)
