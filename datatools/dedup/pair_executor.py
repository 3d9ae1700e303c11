"""Cached parallel map over images and image pairs, with a bounded number of them in memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import methodcaller
from typing import TypeVar, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.dedup.fingerprint import Fingerprint, iter_fingerprints
from datatools.dedup.keypoints import KEYPOINT_DTYPE, MAX_KEYPOINTS, find_keypoints
from datatools.io.files import build_image_cache_key, hash_bytes
from datatools.runtime.cache import Cache

Pair = tuple[int, int]
Pairs = list[Pair]  # the most promising first
Result = TypeVar("Result")

_BATCH_SIZE = 8192  # images or pairs
_encode_arguments = msgspec.msgpack.Encoder(enc_hook=methodcaller("tobytes")).encode


class PairExecutor:
    def __init__(self, samples: Sequence[Sample], cache: Cache) -> None:
        self._samples, self._cache = samples, cache

    def iter_keypoints(self, indices: Sequence[int]) -> Iterator[NDArray[np.void]]:
        """Yield one keypoint row per index, padded with descriptor 0."""
        for start in range(0, len(indices), _BATCH_SIZE):
            batch = indices[start : start + _BATCH_SIZE]
            keys = [build_image_cache_key("keypoints", self._samples[index]) for index in batch]
            for row in self._cache.map(
                _compute_keypoint_row, self._load_fingerprints(batch), keys, "Finding keypoints"
            ):
                yield np.frombuffer(row, KEYPOINT_DTYPE)

    def map_pairs(
        self,
        function: Callable[..., Result],
        pairs: Pairs,
        title: str,
        get_arguments: Callable[[Pair], tuple[object, ...]] = lambda _: (),
    ) -> Iterator[tuple[Pair, Result]]:
        """Call `function` on each pair's two fingerprints and its `get_arguments(pair)`. Pairs
        with an unreadable image are skipped.

        Results are cached, so that adding a photo does not repeat the other comparisons.
        """
        result_type = get_type_hints(function)["return"]
        decode = msgspec.msgpack.Decoder(result_type, dec_hook=lambda _, values: np.array(values)).decode
        for start in range(0, len(pairs), _BATCH_SIZE):
            batch = pairs[start : start + _BATCH_SIZE]
            indices = sorted({index for pair in batch for index in pair})
            loaded = {i: f for i, f in zip(indices, self._load_fingerprints(indices), strict=True) if f}
            batch = [(a, b) for a, b in batch if a in loaded and b in loaded]
            items = [(loaded[a], loaded[b], *get_arguments((a, b))) for a, b in batch]
            keys = [f"{function.__name__} {hash_bytes(_encode_arguments(item))}" for item in items]
            results = self._cache.map(partial(_call_and_encode, function), items, keys, title)
            yield from zip(batch, map(decode, results), strict=True)

    def _load_fingerprints(self, indices: Sequence[int]) -> list[Fingerprint | None]:
        """An entry is None if its image has since been deleted from both cache and disk."""
        return list(iter_fingerprints([self._samples[index] for index in indices], self._cache))


def _compute_keypoint_row(fingerprint: Fingerprint | None) -> bytes:
    keypoints = find_keypoints(fingerprint.decode_thumbnail()).tobytes() if fingerprint else b""
    return keypoints.ljust(MAX_KEYPOINTS * KEYPOINT_DTYPE.itemsize, b"\0")


def _call_and_encode(function: Callable[..., object], arguments: tuple[object, ...]) -> bytes:
    return msgspec.msgpack.encode(function(*arguments), enc_hook=methodcaller("tolist"))
