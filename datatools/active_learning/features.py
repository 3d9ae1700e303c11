"""A few dozen texture and colour features of a photo, computed without a neural network."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.dedup.fingerprint import iter_fingerprints
from datatools.io import images
from datatools.io.files import build_image_cache_key
from datatools.runtime.cache import open_cache

Features = NDArray[np.float32]  # (photos, features)

_SCALES, _COLOUR_FEATURES = 4, 6
_BATCH_SIZE = 8192  # thumbnails
_MIN_COLOUR_STD = 2  # in Lab units; less is white balance and compression
_MAX_Z_SCORE = 3  # one outlying feature must not dominate a photo's distances


def extract_features(photos: Sequence[Sample]) -> Features:
    """Return features standardized over `photos`, all of which must be readable."""
    rows: list[bytes] = []
    with open_cache() as cache:
        for start in range(0, len(photos), _BATCH_SIZE):
            batch = photos[start : start + _BATCH_SIZE]
            pairs = zip(batch, iter_fingerprints(batch, cache), strict=True)
            inputs = [(photo.path, fingerprint.miniature) for photo, fingerprint in pairs if fingerprint]
            keys = [build_image_cache_key("look", photo) for photo in batch]
            rows += cache.map(_encode_features, inputs, keys, "Extracting features")
    values = np.frombuffer(b"".join(rows), "<f4").reshape(len(photos), -1)
    features, colours = values[:, :-_COLOUR_FEATURES], values[:, -_COLOUR_FEATURES:]
    return np.hstack(
        [_standardize_columns(features, 1e-3), _standardize_columns(colours, _MIN_COLOUR_STD)], dtype=np.float32
    )


def _standardize_columns(values: NDArray, min_std: float) -> NDArray:
    std = values.std(axis=0) + min_std
    return ((values - values.mean(axis=0)) / std).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)


def _encode_features(item: tuple[str, bytes]) -> bytes:
    path, thumbnail = item
    features = _compute_texture_features(images.decode_image(thumbnail, grey=True))
    return np.array([*features, *_compute_colour_features(path)], "<f4").tobytes()


def _compute_colour_features(path: str) -> NDArray[np.float64]:
    """Return the median and extreme quantiles of Lab a and b. Rust shows in the extremes."""
    small = cv2.resize(images.read_image(path, min_side=64), (32, 32), interpolation=cv2.INTER_AREA)
    chroma = cv2.cvtColor(small, cv2.COLOR_BGR2LAB)[..., 1:].reshape(-1, 2)
    return np.quantile(chroma, (0.02, 0.5, 0.98), axis=0).ravel()


def _compute_texture_features(grey: images.Pixels) -> list[float]:
    """Return brightness, contrast, and per scale the detail's spread, tails and anisotropy."""
    level: NDArray = grey.astype(np.float32) / 255
    features = [float(level.mean()), float(np.log(level.std() + 0.01))]
    for _ in range(_SCALES):
        detail = level - cv2.GaussianBlur(level, (0, 0), 1.5)
        darkest, dark, light, lightest = np.sort(detail, axis=None)[
            (np.array([0.005, 0.2, 0.8, 0.995]) * detail.size).astype(int)
        ].tolist()
        spread = light - dark + 0.002
        dx, dy = cv2.Sobel(level, -1, 1, 0), cv2.Sobel(level, -1, 0, 1)
        xx, yy, xy = (cv2.blur(a * b, (5, 5)) for a, b in ((dx,) * 2, (dy,) * 2, (dx, dy)))
        energy = (xx + yy).sum() + 1e-6
        features += (
            np.log(spread),
            np.log1p(abs(darkest) / spread),
            np.log1p(abs(lightest) / spread),
            (xx - yy).sum() / energy,
            np.hypot(xx - yy, 2 * xy).sum() / energy,
        )
        level = cv2.pyrDown(level)
    return features
