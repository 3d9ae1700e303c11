"""Image decoding and encoding. Arrays are uint8, BGR or greyscale."""

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.errors import ImageError
from datatools.io import jpeg
from datatools.io.files import StrPath, read_bytes

Pixels = NDArray[np.uint8]

JPEG_QUALITY = 95


def _decode_with_opencv(data: bytes, flags: int) -> Pixels:
    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error as error:
        raise ImageError from error
    if pixels is None:
        raise ImageError
    return np.asarray(pixels)


def decode_image(data: bytes, *, grey: bool = False, min_side: int = 0) -> Pixels:
    """Decode an image that passed `prepare_image`. With `min_side`, a JPEG may be decoded faster at
    1/2, 1/4 or 1/8 scale, provided that both sides are still at least `min_side` pixels."""
    if data.startswith(jpeg.SOI_MARKER) and (pixels := jpeg.decode_jpeg(data, grey, min_side)) is not None:
        return pixels
    return _decode_with_opencv(data, cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR)


def read_image(path: StrPath, *, grey: bool = False, min_side: int = 0) -> Pixels:
    """Read a `Sample.image`. Any other file must pass through `prepare_image` first."""
    return decode_image(read_bytes(path), grey=grey, min_side=min_side)


def encode_image(pixels: Pixels, suffix: str, quality: int = JPEG_QUALITY) -> bytes:
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix in (".jpg", ".jpeg") else []
    return cv2.imencode(suffix, pixels, options)[1].tobytes()


def is_same_image(first: bytes, second: bytes, width: int, height: int) -> bool:
    """Return whether two prepared images of about this size differ only by compression noise."""
    if first == second:
        return True
    size = (min(max(width // 4, 8), 64), min(max(height // 4, 8), 64))
    # Reduced JPEG decoding rounds the size up, which would misalign it with any other format.
    min_side = 64 if first[:2] == second[:2] else 0
    thumbnails = [
        cv2.resize(decode_image(data, grey=True, min_side=min_side), size, interpolation=cv2.INTER_AREA)
        for data in (first, second)
    ]
    difference = cv2.absdiff(thumbnails[0], thumbnails[1])
    return bool(difference.mean() < 2 and difference.max() < 16)


def reduce_bit_depth(data: bytes, min_white_level: int = 0) -> tuple[Pixels, int]:
    """Return 8-bit pixels and the value that was scaled to 255. The scale follows the bits in use,
    because the high byte of 12-bit data is nearly black."""
    pixels = _decode_with_opencv(data, cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR)
    peak = max(float(pixels.max()), min_white_level)
    white_level = next((2**bits - 1 for bits in (1, 8, 10, 12, 14, 16) if peak < 2**bits), int(min(2**62, peak)))
    return np.asarray(cv2.convertScaleAbs(pixels, alpha=255 / white_level)), white_level
