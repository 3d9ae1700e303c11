"""Candidate pair generation by locality-sensitive hashing. Both searches sort and return a few
pairs per image, so their cost is about linear however many images are similar."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datatools.dedup import perceptual_hash
from datatools.dedup.alignment import KeypointMatches
from datatools.dedup.keypoints import THUMB_SIZE
from datatools.dedup.pair_executor import Pairs

_HASH_SORT_PASSES = 12
_HASH_PARTNERS = 2

_MAX_SHIFT_PIXELS = 0.62 * THUMB_SIZE
_ORIENTATION_BITS = 3  # key bits replaced by the orientation octant and the mirror flag
_NEIGHBOURS = 3  # matches of the same image pair that each match is checked against
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # spreads the sampled bits into the upper 32
_CHUNK_SIZE = 1 << 18
# A match packs the Hamming distance above the other keypoint's index, so lower is better.
_NO_MATCH, _INDEX_BITS = np.uint32(0xFFFFFFFF), 27


@dataclass(frozen=True)
class SearchConfig:
    sort_passes: int
    slots: int  # matches stored per keypoint
    max_distance: int
    min_votes: int  # geometrically consistent pairs of matches
    partners: int  # per image
    upright: bool = False  # assume no flips or rotations, so orientation can be part of the key


QUICK_SEARCH = SearchConfig(24, 3, 15, 2, 4)
THOROUGH_SEARCH = SearchConfig(120, 8, 16, 1, 4)
UPRIGHT_SEARCH = SearchConfig(20, 4, 18, 2, 16, upright=True)


def find_hash_candidates(hashes: NDArray[np.uint8]) -> Pairs:
    """Pair images with close hashes under any dihedral transform. A row may hold several hashes."""
    rows_per_image = 8 * hashes.shape[1] // perceptual_hash.HASH_BYTES
    variants = perceptual_hash.expand_dihedral(hashes.reshape(-1, perceptual_hash.HASH_BYTES)).reshape(
        -1, perceptual_hash.HASH_BYTES
    )
    rng = np.random.default_rng(0)
    candidates = []
    for _ in range(_HASH_SORT_PASSES):
        shuffled = np.ascontiguousarray(variants[:, rng.permutation(perceptual_hash.HASH_BYTES)])
        order = np.argsort(shuffled.view(f"S{perceptual_hash.HASH_BYTES}")[:, 0], kind="stable")
        upright = np.flatnonzero(order % 8 == 0)
        for step in (-2, -1, 1, 2):
            source, target = order[upright], order.take(upright + step, mode="clip")
            distances = perceptual_hash.count_differing_bits(variants[source], variants[target])
            close = distances <= perceptual_hash.MAX_HASH_DISTANCE
            candidates.append(
                np.array([source // rows_per_image, target // rows_per_image, distances], np.int32)[:, close]
            )
    return _select_partners(np.hstack(candidates), _HASH_PARTNERS)


def find_keypoint_candidates(keypoints: NDArray[np.void], set_ids: Sequence[int], config: SearchConfig) -> Pairs:
    """Pair images that share geometrically consistent keypoints and differ in `set_ids`.

    `keypoints` has one row per image, padded with descriptor 0.
    """
    width = keypoints.shape[1]
    flat, set_by_image = keypoints.ravel(), np.array(set_ids, np.uint32)
    valid = np.flatnonzero(flat["code"]).astype(np.uint32)
    if not len(valid):
        return []
    descriptors = flat["code"][valid]
    matches = np.full((config.slots, len(flat)), _NO_MATCH)
    rng = np.random.default_rng(0)
    for sort_pass in range(config.sort_passes):
        # A key's upper half is its bucket, and its lower half an index into `descriptors`.
        keys = _compute_bucket_keys(descriptors, flat, valid, config.upright, rng)
        halves = keys.view(np.uint32).reshape(-1, 2)
        halves[:, 0] = np.arange(len(keys), dtype=np.uint32)
        keys.sort()
        for start in range(0, len(keys), _CHUNK_SIZE):
            order, buckets = halves[start : start + _CHUNK_SIZE + 1].T
            indices = np.flatnonzero(buckets[:-1] == buckets[1:])
            first, second = order[indices], order[indices + 1]
            distances = np.bitwise_count(descriptors.take(first) ^ descriptors.take(second))
            close = np.flatnonzero(distances <= config.max_distance)
            source, target = valid.take(first[close]), valid.take(second[close])
            is_cross_set = set_by_image[source // width] != set_by_image[target // width]
            source, target = source[is_cross_set], target[is_cross_set]
            rank = distances[close[is_cross_set]].astype(np.uint32) << _INDEX_BITS
            slot = matches[sort_pass % config.slots]
            for query, match in ((source, target), (target, source)):
                slot[query] = np.minimum(slot[query], rank | match)
        del keys, halves, order, buckets  # otherwise two passes are in memory at once
    step = _CHUNK_SIZE // width // config.slots * width
    votes = np.hstack([_count_votes(matches[:, i : i + step], i, keypoints) for i in range(0, len(flat), step)])
    return _select_partners(votes[:, -votes[2] >= config.min_votes], config.partners)


def _compute_bucket_keys(
    descriptors: NDArray[np.uint64],
    keypoints: NDArray[np.void],
    valid: NDArray[np.uint32],
    upright: bool,
    rng: np.random.Generator,
) -> NDArray[np.uint64]:
    """Hash a random subset of bits into the upper half, enough to make most buckets singletons."""
    bit_count = math.ceil(math.log2(len(descriptors))) - upright * _ORIENTATION_BITS
    keys = descriptors & np.uint64(sum(1 << bit for bit in rng.permutation(64).tolist()[:bit_count]))
    if upright:
        octants = (keypoints["turn"] + rng.integers(256, dtype=np.uint8)) >> 5
        keys += (octants << 1 | keypoints["mirrored"]).take(valid) * _HASH_MULTIPLIER
    halves = keys.view(np.uint32).reshape(-1, 2)
    halves[:, 0] ^= halves[:, 1]
    keys *= _HASH_MULTIPLIER
    return keys


def _count_votes(matches: NDArray[np.uint32], offset: int, keypoints: NDArray[np.void]) -> NDArray[np.int64]:
    """Return rows of image, partner and negated count of consistent pairs of matches."""
    image_count, width = keypoints.shape
    slot, source = np.nonzero(matches != _NO_MATCH)
    target = matches[slot, source] % (1 << _INDEX_BITS)
    source += offset
    # Sort by image pair, and drop duplicate matches.
    pairs = source // width * image_count + target // width
    keys = np.sort((pairs * width + source % width) * width + target % width)
    pairs, columns = np.divmod(keys[np.diff(keys, prepend=-1) > 0], width**2)
    is_repeated = np.diff(pairs, prepend=-1, append=-1) == 0
    pairs, columns = (values[is_repeated[1:] | is_repeated[:-1]] for values in (pairs, columns))
    matched = KeypointMatches.from_keypoints(
        keypoints[pairs // image_count, columns // width], keypoints[pairs % image_count, columns % width]
    )
    centre = np.where(matched.mirrored, 1 - 1j, 1 + 1j) * THUMB_SIZE / 2
    shift = matched.end - matched.rotation * (matched.start - centre) - (1 + 1j) * THUMB_SIZE / 2
    is_near = np.abs(shift) < _MAX_SHIFT_PIXELS
    consistent = []
    for step in range(1, _NEIGHBOURS + 1):
        indices = np.flatnonzero((pairs[:-step] == pairs[step:]) & is_near[step:])
        consistent.append(pairs[indices[matched.is_consistent(indices, indices + step)]])
    pairs, counts = np.unique(np.concatenate(consistent), return_counts=True)
    return np.array([*np.divmod(pairs, image_count), -counts])


def _select_partners(table: NDArray[np.integer], max_partners: int) -> Pairs:
    """Select each image's `max_partners` cheapest pairs. `table` rows: image, partner, cost."""
    table = table[:, table[0] != table[1]]
    table = table[:, np.lexsort((table[1], table[2], table[0]))]
    table = table[:, (np.diff(table[:2], prepend=-1) != 0).any(axis=0)]
    rank = np.arange(table.shape[1]) - np.searchsorted(table[0], table[0])
    table = table[:, rank < max_partners]
    pairs = np.sort(table[:2, np.argsort(table[2], kind="stable")], axis=0)
    return list(dict.fromkeys(zip(*pairs.tolist(), strict=True)))
