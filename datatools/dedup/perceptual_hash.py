"""A 256-bit DCT perceptual hash, and the eight dihedral transforms of a square."""

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.dedup.keypoints import THUMB_SIZE, FloatImage
from datatools.io.images import Pixels

HASH_BYTES = 32
MAX_HASH_DISTANCE = 64  # bits; unrelated images differ in about 115 even under their best transform
_CORNER_SIZE = 40  # pixels
_CHANCE_STD = 0.022  # standard deviation of the correlation of two unrelated textures
Transform = NDArray[np.floating]  # 3 x 3, on (x, y, 1)

# Transform 4t + 2y + x flips horizontally if x and vertically if y, and then transposes if t.
_FLIPS = [np.diag([x, y]) for y in (1.0, -1.0) for x in (1.0, -1.0)]
DIHEDRAL_MATRICES = np.array([*_FLIPS, *(flip[::-1] for flip in _FLIPS)])
_CENTRE = np.full(2, (THUMB_SIZE - 1) / 2)
_TRANSFORMS = np.array([[*np.c_[matrix, _CENTRE - matrix @ _CENTRE], (0, 0, 1)] for matrix in DIHEDRAL_MATRICES])

_SQUARES = [np.arange(4).reshape(2, 2)[::y, ::x] for y in (1, -1) for x in (1, -1)]
_CORNER_PERMUTATIONS = np.array([*_SQUARES, *(square.T for square in _SQUARES)]).reshape(-1, 4)

# The first row and column of DCT coefficients reflect the lighting more than the subject.
_FREQUENCIES = np.arange(1, 17)
_ODD = np.tile(_FREQUENCIES % 2 == 1, (16, 1))
_FLIPPED_BITS = np.array([_ODD & False, _ODD, _ODD.T, _ODD ^ _ODD.T]).reshape(4, -1)
_FLIPPED_BYTES = np.packbits(_FLIPPED_BITS, axis=1)[[0, 1, 2, 3, 0, 2, 1, 3]]


def hash_frame(thumbnail: Pixels) -> bytes:
    """Return the packed signs of the low-frequency DCT coefficients."""
    small = cv2.resize(thumbnail.astype(np.float32), (64, 64), interpolation=cv2.INTER_AREA)
    return _pack_dct_signs(small)


def hash_corners(thumbnail: Pixels) -> bytes:
    """Hash each corner separately, since a duplicate's edited boxes seldom cover all four."""
    ends = (slice(_CORNER_SIZE), slice(-_CORNER_SIZE, None))
    return b"".join(_pack_dct_signs(thumbnail[y, x].astype(np.float32)) for y in ends for x in ends)


def _pack_dct_signs(image: np.ndarray) -> bytes:
    return np.packbits(cv2.dct(image)[1:17, 1:17] > 0).tobytes()


def as_hash_rows(hashes: bytes) -> NDArray[np.uint8]:
    return np.frombuffer(hashes, np.uint8).reshape(-1, HASH_BYTES)


def expand_dihedral(hashes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """(n, 32) to (n, 8, 32): the hash of each image under each dihedral transform."""
    bits = np.unpackbits(hashes, axis=1).reshape(-1, 16, 16)
    transposed = np.packbits(bits.transpose(0, 2, 1).reshape(-1, 256), axis=1)
    return np.concatenate([hashes[:, None], transposed[:, None]], 1).repeat(4, 1) ^ _FLIPPED_BYTES


def count_differing_bits(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> NDArray[np.int64]:
    differing = np.ascontiguousarray(first ^ second).view(np.uint64)
    return np.bitwise_count(differing).sum(axis=-1, dtype=np.int64)


def compare_corners(first: bytes, second: bytes) -> NDArray[np.int64]:
    """Return (8, 4) distances of corresponding corners, with `first` under each transform."""
    variants = expand_dihedral(as_hash_rows(first))
    return count_differing_bits(
        variants[_CORNER_PERMUTATIONS, np.arange(len(DIHEDRAL_MATRICES))[:, None]], as_hash_rows(second)
    )


def apply_dihedral(image: FloatImage, transform_index: int) -> FloatImage:
    flipped = image[:: -1 if transform_index & 2 else 1, :: -1 if transform_index & 1 else 1]
    return np.ascontiguousarray(flipped.T if transform_index & 4 else flipped)


def get_dihedral_matrix(transform_index: int) -> Transform:
    """Return the 3 x 3 matrix of a dihedral transform, in thumbnail pixels."""
    return np.asarray(_TRANSFORMS[transform_index])


def find_best_shift(first: np.ndarray, second: np.ndarray) -> tuple[float, tuple[int, int]]:
    """From two spectra, return the peak cross-correlation and the (x, y) roll of `first` to it.

    The peak is discounted for coarse or periodic textures, which correlate more by chance.
    """
    product = cv2.mulSpectrums(second, first, 0, conjB=True)
    correlation = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT)
    _, peak, _, (x, y) = cv2.minMaxLoc(correlation)
    chance = cv2.norm(correlation) / THUMB_SIZE / THUMB_SIZE**4
    return peak / THUMB_SIZE**4 / max(chance / _CHANCE_STD, 1) ** 1.5, (x, y)
