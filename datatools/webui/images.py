"""Crop, downscale and encode a photo for the browser."""

import math
from functools import lru_cache
from typing import Annotated

import cv2
import msgspec
import numpy as np

from datatools.core.dataset import Sample
from datatools.io import images
from datatools.io.files import read_bytes

_MEDIA_TYPE_BY_SIGNATURE = {b"\xff\xd8": "image/jpeg", b"\x89P": "image/png"}
_JPEG_QUALITY = 88

_Pixel = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class ImageRequest(msgspec.Struct, frozen=True):
    side: Annotated[int, msgspec.Meta(ge=0, le=4096)] = 0  # max longer side; 0 for the original
    left: _Pixel = 0
    top: _Pixel = 0
    width: _Pixel = 0  # 0 extends to the image edge
    height: _Pixel = 0


def render_photo(photo: Sample, request: ImageRequest) -> tuple[bytes, str]:
    """Return the encoded image and its media type. Images are never upscaled."""
    if not request.side:
        data = read_bytes(photo.path)
        if media_type := _MEDIA_TYPE_BY_SIGNATURE.get(data[:2]):
            return data, media_type
        return images.encode_image(images.decode_image(data), ".jpg"), "image/jpeg"
    left, top = min(request.left, photo.width - 1), min(request.top, photo.height - 1)
    width, height = request.width or photo.width - left, request.height or photo.height - top
    scale = min(request.side / max(width, height), 1)
    reduction = next(factor for factor in (8, 4, 2, 1) if factor * scale <= 1)
    pixels = _read_cached(photo.path, photo.digest, min(photo.width, photo.height) // reduction)
    decoded_scale = pixels.shape[1] / photo.width
    rows = slice(int(top * decoded_scale), math.ceil((top + height) * decoded_scale))
    crop = pixels[rows, int(left * decoded_scale) : math.ceil((left + width) * decoded_scale)]
    if scale < decoded_scale:
        size = max(round(width * scale), 1), max(round(height * scale), 1)
        crop = np.asarray(cv2.resize(crop, size, interpolation=cv2.INTER_AREA))
    return images.encode_image(crop, ".jpg", _JPEG_QUALITY), "image/jpeg"


@lru_cache(maxsize=4)
def _read_cached(path: str, digest: str, min_side: int) -> images.Pixels:
    """Cached, since crops of one photo are requested consecutively. `digest` is a cache key."""
    return images.read_image(path, min_side=min_side)
