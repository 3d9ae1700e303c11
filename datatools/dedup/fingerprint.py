"""The cached fingerprint of an image: hashes, thumbnail, quality metrics and capture time."""

from collections.abc import Iterator, Sequence

import cv2
import msgspec
import numpy as np

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.dedup.capture_order import read_capture_time
from datatools.dedup.keypoints import THUMB_SIZE, FloatImage
from datatools.dedup.perceptual_hash import hash_corners, hash_frame
from datatools.imaging.appearance import Appearance, measure_appearance
from datatools.io import images
from datatools.io.files import build_image_cache_key, read_bytes
from datatools.runtime.cache import Cache

_MIN_DECODED_SIDE = 256  # a smaller decode would hide blur
_BAR_TOLERANCE = 6  # grey levels
_NOISY_SHARPNESS = 2.5  # noise reaches this sharpness, and few photos do
_DENOISE_SIDE = 700  # at twice this side, downscaling averages impulse noise away

Window = tuple[float, float, float, float]


class Fingerprint(msgspec.Struct, frozen=True, array_like=True, gc=False):
    appearance: Appearance
    window: Window  # the image inside its letterbox bars, in normalized coordinates
    frame: bytes  # perceptual hash of the whole frame
    corners: bytes  # perceptual hashes of the four corners
    miniature: bytes  # JPEG thumbnail of `window`
    taken: float | None  # capture time in seconds

    def decode_thumbnail(self) -> FloatImage:
        return images.decode_image(self.miniature, grey=True).astype(np.float32)


def iter_fingerprints(samples: Sequence[Sample], cache: Cache) -> Iterator[Fingerprint | None]:
    """Yield one fingerprint per sample, or None if its image cannot be decoded."""
    keys = [build_image_cache_key("fingerprint", sample) for sample in samples]
    for encoded in cache.map(_compute_fingerprint, [sample.path for sample in samples], keys, "Reading images"):
        yield msgspec.msgpack.decode(encoded, type=Fingerprint) if encoded else None


def _compute_fingerprint(path: str) -> bytes:
    try:
        data = read_bytes(path)
        grey, window = _crop_letterbox(images.decode_image(data, grey=True, min_side=_MIN_DECODED_SIDE))
        appearance = measure_appearance(grey)
        if appearance.sharpness > _NOISY_SHARPNESS:
            large = images.decode_image(data, grey=True, min_side=_DENOISE_SIDE)
            grey, window = _crop_letterbox(_remove_impulse_noise(large))
    except DatatoolsError:
        return b""
    thumbnail = np.asarray(cv2.resize(grey, (THUMB_SIZE, THUMB_SIZE), interpolation=cv2.INTER_AREA), np.uint8)
    hashes = hash_frame(thumbnail), hash_corners(thumbnail)
    encoded = images.encode_image(thumbnail, ".jpg", 92)
    return msgspec.msgpack.encode(Fingerprint(appearance, window, *hashes, encoded, read_capture_time(data)))


def _remove_impulse_noise(grey: images.Pixels) -> images.Pixels:
    """Remove salt-and-pepper noise, which downscaling would turn into a false texture."""
    median = np.asarray(cv2.medianBlur(grey, 3), np.uint8)
    difference = cv2.absdiff(grey, median)
    # A real texture has far fewer strong outliers than weak ones.
    strong, weak = (np.count_nonzero(difference > level) for level in (60, 30))
    return median if strong > max(0.3 * weak, 5e-4 * grey.size) else grey


def _crop_letterbox(grey: images.Pixels) -> tuple[images.Pixels, Window]:
    (top, bottom), (left, right) = _find_content_rows(grey), _find_content_rows(grey.T)
    window = (left / grey.shape[1], top / len(grey), right / grey.shape[1], bottom / len(grey))
    return np.ascontiguousarray(grey[top:bottom, left:right]), window


def _find_content_rows(grey: images.Pixels) -> tuple[int, int]:
    """Return the row range between letterbox bars: two flat bands of equal shade and height."""
    shade = np.int16(grey[0, 0])
    if np.abs(grey[[0, -1]] - shade).max() > _BAR_TOLERANCE:
        return 0, len(grey)
    content = np.flatnonzero(np.abs(grey - shade).mean(axis=1) > _BAR_TOLERANCE / 2)
    if len(content) < len(grey) / 4 or abs(content[0] - (len(grey) - 1 - content[-1])) > 2:
        return 0, len(grey)
    return int(content[0]), int(content[-1]) + 1
