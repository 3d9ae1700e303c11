"""A compact signature that identifies a photo and its scene when the file is unavailable.

A signature has four parts, none of which gives a usable image. Older model files, and those
trained on very many photos, hold only the leading parts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.dedup import perceptual_hash
from datatools.dedup.fingerprint import Fingerprint, iter_fingerprints
from datatools.dedup.keypoints import KEYPOINT_DTYPE, THUMB_SIZE, FloatImage
from datatools.dedup.pair_executor import PairExecutor
from datatools.dedup.texture import extract_texture
from datatools.imaging.appearance import BLANK_CONTRAST
from datatools.runtime.cache import open_cache

SIGNATURE_KEYPOINTS = 64

_GRID_SIZE, _SIGN_GRID_SIZE = 16, THUMB_SIZE // 2
_PART_ENDS = list(
    accumulate(
        (
            perceptual_hash.HASH_BYTES,
            _GRID_SIZE**2,
            _SIGN_GRID_SIZE**2 // 8,
            SIGNATURE_KEYPOINTS * KEYPOINT_DTYPE.itemsize,
        )
    )
)


@dataclass(frozen=True, slots=True)
class Signature:
    frame_hash: bytes
    cells: bytes  # mean grey level of each grid cell
    signs: bytes  # of the texture, at every second pixel
    keypoints: bytes

    @classmethod
    def from_bytes(cls, data: bytes) -> "Signature":
        """A part that is truncated or missing is empty."""
        spans = zip([0, *_PART_ENDS], _PART_ENDS, strict=False)
        return cls(*(data[start:end] if len(data) >= end else b"" for start, end in spans))

    def decode_grid(self) -> FloatImage:
        return np.frombuffer(self.cells, np.uint8).reshape(_GRID_SIZE, _GRID_SIZE).astype(np.float32)

    def decode_texture(self) -> FloatImage:
        """Return 1 or -1 at every second pixel, and 0 elsewhere."""
        bits = np.unpackbits(np.frombuffer(self.signs, np.uint8)).reshape(_SIGN_GRID_SIZE, _SIGN_GRID_SIZE)
        texture = np.zeros((THUMB_SIZE, THUMB_SIZE), np.float32)
        texture[::2, ::2] = 2.0 * bits - 1
        return texture

    def decode_keypoints(self) -> NDArray[np.void]:
        return np.frombuffer(self.keypoints or bytes(_PART_ENDS[3] - _PART_ENDS[2]), KEYPOINT_DTYPE)


def compute_signatures(samples: Sequence[Sample]) -> list[bytes]:
    """Return 1,568 bytes per image, or empty bytes if it is unreadable or blank."""
    with open_cache() as cache:
        rows = PairExecutor(samples, cache).iter_keypoints(range(len(samples)))
        keypoints = [row[:SIGNATURE_KEYPOINTS].tobytes() for row in rows]
        return list(map(_encode_signature, iter_fingerprints(samples, cache), keypoints))


def truncate_signatures(signatures: list[bytes], max_bytes: int) -> list[bytes]:
    """Keep as many leading parts as fit in `max_bytes` in total, but at least the hash."""
    end = max([_PART_ENDS[0], *(end for end in _PART_ENDS if end * len(signatures) <= max_bytes)])
    return [signature[:end] for signature in signatures]


def compute_cell_means(grey: FloatImage) -> FloatImage:
    return np.asarray(cv2.resize(grey, (_GRID_SIZE, _GRID_SIZE), interpolation=cv2.INTER_AREA).round())


def _encode_signature(fingerprint: Fingerprint | None, keypoints: bytes) -> bytes:
    if fingerprint is None or fingerprint.appearance.contrast < BLANK_CONTRAST:
        return b""
    grey = fingerprint.decode_thumbnail()
    signs = np.packbits(extract_texture(grey)[::2, ::2] > 0)
    return fingerprint.frame + compute_cell_means(grey).astype(np.uint8).tobytes() + signs.tobytes() + keypoints
