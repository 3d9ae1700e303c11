"""Register and compare two images under the transforms that hashes and keypoints suggest."""

from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from datatools.dedup import perceptual_hash, transforms
from datatools.dedup.alignment import estimate_transforms, refine_transform
from datatools.dedup.fingerprint import Fingerprint
from datatools.dedup.keypoints import FloatImage, normalize_contrast
from datatools.dedup.pair_classification import MIN_BASE_AREA, Relation, classify_partial_match, classify_residual
from datatools.dedup.partial_match import PartialMatch
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.residual import compute_residual, extract_detail, is_near_identical

_CHANCE_DISTANCE = 116  # unrelated hashes seldom differ in fewer bits
_MIN_EVIDENCE_BITS = 24
_FLAT_FRACTION, _MIN_AREA_IF_FLAT = 0.8, 0.11  # fractions of the frame
_MIN_REFINED_CORRELATION = 0.3
_MAX_REGIONS = 3
_MIN_OVERLAP, _MIN_FLIPPED_OVERLAP = 0.78, 0.6
_DIHEDRAL_BONUS = 1.2  # keeps a large flipped box from being taken for the whole image


@dataclass(frozen=True, slots=True)
class Match:
    relation: Relation
    transform: Transform  # from the first thumbnail to the second
    likeness: float = 1  # similarity, from 0 to about 1


def compare_framings(first: Fingerprint, second: Fingerprint) -> Match:
    """Compare under the dihedral transform with the smallest hash distance."""
    return _compare_dihedral(
        first.decode_thumbnail(), second.decode_thumbnail(), _compute_hash_distances(first, second)
    )


def compare_images(first: Fingerprint, second: Fingerprint, *keypoints: NDArray[np.void]) -> Match:
    """As `compare_framings`, then under the keypoint transform, then by region."""
    first_grey, second_grey, distances = (
        first.decode_thumbnail(),
        second.decode_thumbnail(),
        _compute_hash_distances(first, second),
    )
    framed = _compare_dihedral(first_grey, second_grey, distances)
    if framed.relation == Relation.SAME:
        return framed
    dihedral, is_close = framed.transform, distances.min() <= perceptual_hash.MAX_HASH_DISTANCE
    relation: Relation = framed.relation
    transform = next(estimate_transforms(*keypoints), None)
    if transform is not None and is_close and transforms.measure_shift(transform, dihedral) < transforms.ALIGNED_PIXELS:
        transform = None
    if transform is not None and not transforms.is_panned(transform):
        refined = refine_transform(
            normalize_contrast(extract_detail(first_grey)), normalize_contrast(extract_detail(second_grey)), transform
        )
        if refined is not None:
            residual = compute_residual(first_grey, second_grey, refined)
            relation = max(relation, classify_residual(residual, refined, Relation.REFRAMED))
            if relation == Relation.REFRAMED:
                if _is_flat(first_grey) and PartialMatch(first_grey, second_grey, refined).area < _MIN_AREA_IF_FLAT:
                    return Match(Relation.UNRELATED, refined, 0)
                return Match(relation, refined, residual.overlap * residual.correlation)
            if residual.correlation > _MIN_REFINED_CORRELATION:
                transform = refined

    hypotheses = _find_partial_dihedral(first, second, distances), transform
    candidates = [PartialMatch(first_grey, second_grey, t) for t in hypotheses if t is not None]
    if not candidates:
        return Match(relation, dihedral, 0)
    best = max(candidates, key=lambda t: t.area * (1 if t.transform is transform else _DIHEDRAL_BONUS))
    return Match(classify_partial_match(best, relation), best.transform, best.similarity)


def compare_regions(first: Fingerprint, second: Fingerprint, *keypoints: NDArray[np.void]) -> Match:
    """Compare leniently, for a dataset known to hold cropped or tilted duplicates with edited
    boxes: nearly identical views are duplicates if any region of their base texture matches."""
    hypotheses = list(islice(estimate_transforms(*keypoints), _MAX_REGIONS))
    if not hypotheses:
        return Match(Relation.UNRELATED, np.eye(3), 0)
    first_grey, second_grey = first.decode_thumbnail(), second.decode_thumbnail()
    regions = [PartialMatch(first_grey, second_grey, transform) for transform in hypotheses]
    matching = [region for region in regions if region.measure_base_area() >= MIN_BASE_AREA]
    widest = max(matching or regions, key=lambda region: region.overlap)
    inverse = np.linalg.inv(widest.transform)
    flipped = any(transforms.is_reoriented(inverse @ region.transform) for region in matching)
    is_edited = matching and widest.overlap >= (_MIN_FLIPPED_OVERLAP if flipped else _MIN_OVERLAP)
    similarity = sum(region.similarity for region in matching)
    return Match(Relation.EDITED if is_edited else Relation.UNRELATED, widest.transform, similarity)


def _compute_hash_distances(first: Fingerprint, second: Fingerprint) -> NDArray[np.int64]:
    """Return the Hamming distance with `first` under each of the 8 dihedral transforms."""
    variants = perceptual_hash.expand_dihedral(perceptual_hash.as_hash_rows(first.frame))[0]
    return perceptual_hash.count_differing_bits(variants, perceptual_hash.as_hash_rows(second.frame))


def _compare_dihedral(first_grey: FloatImage, second_grey: FloatImage, distances: NDArray[np.int64]) -> Match:
    transform_index = int(distances.argmin())
    dihedral = perceptual_hash.get_dihedral_matrix(transform_index)
    if distances[transform_index] > perceptual_hash.MAX_HASH_DISTANCE:
        return Match(Relation.UNRELATED, dihedral)
    if is_near_identical(perceptual_hash.apply_dihedral(first_grey, transform_index), second_grey):
        return Match(Relation.SAME, dihedral)
    return Match(
        classify_residual(compute_residual(first_grey, second_grey, dihedral), dihedral, Relation.SAME), dihedral
    )


def _is_flat(grey: FloatImage) -> bool:
    """Whether it is mostly one shade. On such a background, any two plain objects align."""
    return bool(np.mean(grey[:, 1:] == grey[:, :-1]) > _FLAT_FRACTION)


def _find_partial_dihedral(first: Fingerprint, second: Fingerprint, distances: NDArray[np.int64]) -> Transform | None:
    """Return the dihedral transform under which the frame or corner hashes match, if any."""
    corners = perceptual_hash.compare_corners(first.corners, second.corners)
    evidence = (_CHANCE_DISTANCE - corners).clip(0).sum(axis=1) + (_CHANCE_DISTANCE - distances).clip(0)
    transform_index = int(evidence.argmax())
    return (
        perceptual_hash.get_dihedral_matrix(transform_index)
        if evidence[transform_index] >= _MIN_EVIDENCE_BITS
        else None
    )
