"""Match photos against stored signatures, as duplicates or by scene. See `signature`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.dedup import perceptual_hash
from datatools.dedup.alignment import estimate_transforms
from datatools.dedup.candidates import THOROUGH_SEARCH, find_keypoint_candidates
from datatools.dedup.fingerprint import Fingerprint, iter_fingerprints
from datatools.dedup.keypoints import KEYPOINT_DTYPE, MAX_KEYPOINTS, FloatImage
from datatools.dedup.pair_classification import Relation
from datatools.dedup.pair_executor import PairExecutor
from datatools.dedup.scene_links import BACKGROUND_MARGIN, MIN_FIXED_CAMERA_SHOTS
from datatools.dedup.signature import SIGNATURE_KEYPOINTS, Signature, compute_cell_means
from datatools.dedup.texture import extract_base_texture, extract_fine_detail
from datatools.dedup.view_overlap import STRONG_EVIDENCE, estimate_motions, score_overlap
from datatools.imaging.appearance import BLANK_CONTRAST
from datatools.runtime.cache import open_cache

_HASH_CANDIDATES, _MAX_CANDIDATES = 32, 10  # candidate signatures, by hash and by keypoints
_MAX_DUPLICATE_DISTANCE = 16  # bits
_SIGN_WEIGHT = 4.5  # compensates for the pixels and the magnitudes that the signs omit
_CELL_TOLERANCE, _CELL_PEAK_RATIO = 1.5, 6  # grey levels; multiples of the median cell difference
_MAX_RESIDUAL_RATIO = 0.35  # a duplicate's residual, relative to that of other shots of the same view
_SIGN_TOLERANCE, _SIGN_PEAK_RATIO = (0.22, 12)  # the same two limits, for detail that contradicts the signs

_Neighbours = dict[int, tuple[float, int]]  # signature index -> (Hamming distance, dihedral transform), closest last


@dataclass(frozen=True)
class _SignatureMatch:
    is_duplicate: bool
    similarities: dict[Hashable, float]  # to each known scene that the photo overlaps
    views: set[Hashable]  # the known scenes with a photo in the same framing


def match_signatures(
    samples: Sequence[Sample], scenes: Sequence[Hashable], known: Iterable[tuple[bytes, Hashable]]
) -> list[Relation]:
    """Return SAME for a duplicate of a known photo, OVERLAPPING for another view of its scene, and
    STATIC for a fixed camera's shot of another subject. `known` holds (signature, scene) pairs."""
    references = [
        (Signature.from_bytes(signature), scene)
        for signature, scene in known
        if len(signature) >= perceptual_hash.HASH_BYTES
    ]
    if not references or not samples:
        return [Relation.UNRELATED] * len(samples)
    matches = list(_iter_matches(samples, *zip(*references, strict=True)))
    scenes_by_view = defaultdict(set)
    for scene, match in zip(scenes, matches, strict=True):
        for view in match.views:
            scenes_by_view[view].add(scene)

    def classify_match(match: _SignatureMatch) -> Relation:
        if match.is_duplicate:
            return Relation.SAME
        if not (scores := match.similarities):
            return Relation.UNRELATED
        # Content that several scenes, old or new, share equally is background.
        best = max(scores, key=scores.__getitem__)
        tie_count = sum(BACKGROUND_MARGIN * value >= scores[best] for value in scores.values())
        scene_count = tie_count + (len(scenes_by_view[best]) if best in match.views else 1)
        return Relation.STATIC if scene_count >= MIN_FIXED_CAMERA_SHOTS else Relation.OVERLAPPING

    return list(map(classify_match, matches))


def _iter_matches(
    samples: Sequence[Sample], signatures: Sequence[Signature], scenes: Sequence[Hashable]
) -> Iterator[_SignatureMatch]:
    hashes = perceptual_hash.as_hash_rows(b"".join(signature.frame_hash for signature in signatures))
    chunks = np.array_split(np.arange(len(signatures)), len(signatures) // 100_000 + 1)
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING)
    matcher.add([hashes[chunk] for chunk in chunks])  # BFMatcher limits the rows per matrix

    def find_neighbours(fingerprint: Fingerprint) -> _Neighbours:
        variants = perceptual_hash.expand_dihedral(perceptual_hash.as_hash_rows(fingerprint.frame))[0]
        matches = (
            match for transform_index in matcher.knnMatch(variants, _HASH_CANDIDATES) for match in transform_index
        )
        return {
            int(chunks[match.imgIdx][match.trainIdx]): (match.distance, match.queryIdx)
            for match in sorted(matches, key=lambda match: -match.distance)
            if match.distance <= perceptual_hash.MAX_HASH_DISTANCE
        }

    with open_cache() as cache:
        keypoints = np.array(list(PairExecutor(samples, cache).iter_keypoints(range(len(samples)))))
        candidates = _find_candidates(keypoints, signatures)
        for index, fingerprint in enumerate(iter_fingerprints(samples, cache)):
            if fingerprint is None or fingerprint.appearance.contrast < BLANK_CONTRAST:
                yield _SignatureMatch(False, {}, set())
                continue
            grey, neighbours = fingerprint.decode_thumbnail(), find_neighbours(fingerprint)
            texture, scores = extract_base_texture(grey), dict[Hashable, float]()
            for candidate in list(dict.fromkeys([*reversed(neighbours), *candidates[index]]))[:_MAX_CANDIDATES]:
                transform_index = neighbours[candidate][1] if candidate in neighbours else None
                if score := _compute_similarity(signatures[candidate], texture, keypoints[index], transform_index):
                    scores[scenes[candidate]] = max(score, scores.get(scenes[candidate], 0))
            yield _SignatureMatch(_is_duplicate(grey, signatures, neighbours), scores, {scenes[i] for i in neighbours})


def _find_candidates(keypoints: NDArray[np.void], signatures: Sequence[Signature]) -> list[list[int]]:
    """For each row of `keypoints`, return the signatures that share the most keypoints."""
    candidates: list[list[int]] = [[] for _ in keypoints]
    known = np.zeros((len(signatures), MAX_KEYPOINTS), KEYPOINT_DTYPE)
    known[:, :SIGNATURE_KEYPOINTS] = [signature.decode_keypoints() for signature in signatures]
    set_ids, config = ([0] * len(keypoints) + [1] * len(signatures), replace(THOROUGH_SEARCH, partners=_MAX_CANDIDATES))
    for query, reference in find_keypoint_candidates(np.vstack([keypoints, known]), set_ids, config):
        candidates[query].append(reference - len(keypoints))
    return candidates


def _compute_similarity(
    signature: Signature, texture: FloatImage, keypoints: NDArray[np.void], transform_index: int | None
) -> float:
    """`transform_index` maps the image onto the signature, or is None if their hashes differ."""
    if not signature.signs:
        return float(transform_index is not None)
    if transform_index is not None:
        poses = [np.linalg.inv(perceptual_hash.get_dihedral_matrix(transform_index))]
    else:
        poses = [*islice(estimate_transforms(signature.decode_keypoints(), keypoints), 1)]
        poses += [pose for _, pose in estimate_motions(signature.decode_keypoints(), keypoints)[:1]]
    signs = _SIGN_WEIGHT * signature.decode_texture()
    return max((score_overlap(signs, texture, pose, STRONG_EVIDENCE, include_static=True) for pose in poses), default=0)


def _is_duplicate(grey: FloatImage, signatures: Sequence[Signature], neighbours: _Neighbours) -> bool:
    close = np.array([bits <= _MAX_DUPLICATE_DISTANCE for bits, _ in neighbours.values()])
    if not close.any() or not all(signatures[index].cells for index in neighbours):
        return bool(close.any()) and len(neighbours) <= MIN_FIXED_CAMERA_SHOTS
    grid = compute_cell_means(grey)
    pairs = [
        (perceptual_hash.apply_dihedral(grid, transform_index), signatures[index].decode_grid())
        for index, (_, transform_index) in neighbours.items()
    ]
    residuals = np.array([_compute_tone_residual(*pair) for pair in pairs])
    peaks = residuals.max(axis=1)
    # Clipped highlights add a residual that grows with the exposure change.
    shifts = np.array([abs(query.mean() - reference.mean()) for query, reference in pairs])
    tolerance = _CELL_TOLERANCE + _CELL_PEAK_RATIO * np.median(residuals, axis=1) + shifts
    if len(neighbours) > MIN_FIXED_CAMERA_SHOTS:
        tolerance = tolerance.clip(max=_MAX_RESIDUAL_RATIO * np.median(peaks))
    detail = extract_fine_detail(grey)
    return any(
        _has_matching_signs(perceptual_hash.apply_dihedral(detail, transform_index), signatures[index])
        for (index, (_, transform_index)), is_match in zip(
            neighbours.items(), close & (peaks <= tolerance), strict=True
        )
        if is_match
    )


def _has_matching_signs(detail: FloatImage, signature: Signature) -> bool:
    """Noise contradicts the signs weakly everywhere; a different defect does so at one location."""
    if not signature.signs:
        return True
    mismatch = cv2.blur((-detail * signature.decode_texture())[::2, ::2].clip(0), (3, 3))
    return bool(mismatch.max() <= _SIGN_TOLERANCE + _SIGN_PEAK_RATIO * mismatch.mean())


def _compute_tone_residual(first: FloatImage, second: FloatImage) -> NDArray[np.float64]:
    """Return each cell's residual after fitting a smooth tone curve between the two grids.

    A duplicate may have clipped highlights, so the curve is fitted in both directions.
    """

    def fit_tone_curve(source: FloatImage, target: FloatImage) -> NDArray[np.float64]:
        # Clip the tones, or the polynomial would overfit the one cell with a defect.
        tones = source.ravel().astype(float)
        powers = np.vander(tones.clip(*np.quantile(tones, (0.1, 0.9))) / 255, 4)
        curve = np.c_[powers, tones]
        return np.abs(curve @ np.linalg.lstsq(curve, target.ravel())[0] - target.ravel())

    return min(fit_tone_curve(first, second), fit_tone_curve(second, first), key=np.max)
