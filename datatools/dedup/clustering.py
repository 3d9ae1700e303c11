"""Cluster matched pairs into duplicate groups, without chaining a video into one group."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from datatools.dedup.keypoints import THUMB_SIZE
from datatools.dedup.pair_classification import Relation
from datatools.dedup.pair_matching import Match
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.transforms import is_dihedral, is_reoriented, measure_tilt
from datatools.dedup.union_find import UnionFind

Matches = dict[tuple[int, int], Match]

# A cluster above this size is a sequence if it also exceeds one of these fractions of the dataset.
MAX_DUPLICATES, _MAX_FRAMING_FRACTION, _MAX_IMAGE_FRACTION = 16, 0.05, 0.2
_MAX_SPREAD_PIXELS = 0.45 * THUMB_SIZE  # between the centres of duplicates
_MAX_ROTATED_FRAMINGS = 4
_MIN_TILT_RADIANS = 0.004
_AMBIGUITY_RATIO = 0.85  # of a match's similarity
_MIN_EDITED_MATCHES, _MIN_EDITED_FRACTION = 5, 0.02


def cluster_duplicates(related: Matches, image_count: int) -> list[dict[int, Transform]]:
    """Return each duplicate group as a map from image index to its transform into a common frame.

    A sequence is split into its framings, and a static camera's shots into single images.
    """
    same = {pair: match for pair, match in related.items() if match.relation == Relation.SAME}
    framing = _union_matches(same.items(), image_count).roots
    accepted = _select_matches(related, image_count)
    exact = {pair: match for pair, match in accepted.items() if is_dihedral(match.transform)}
    groups: list[dict[int, Transform]] = []
    assigned: set[int] = set()
    for matches in (accepted, exact, same):
        clusters = _union_matches((item for item in matches.items() if item[0][0] not in assigned), image_count)
        for members in clusters.list_sets():
            poses = {member: clusters.get_pose(member) for member in members}
            if _is_one_photo(poses, len({framing[member] for member in members}), image_count):
                groups.append(poses)
                assigned.update(members)
    return groups


def _union_matches(matches: Iterable[tuple[tuple[int, int], Match]], image_count: int) -> UnionFind:
    clusters = UnionFind(image_count)
    for pair, match in matches:
        clusters.merge_sets(*pair, match.transform)
    return clusters


def _select_matches(related: Matches, image_count: int) -> Matches:
    """Return the certain matches, then the unambiguous partial matches, best first."""
    accepted = {pair: m for pair, m in related.items() if m.relation >= Relation.REFRAMED}
    photos = _union_matches(accepted.items(), image_count)
    roots, certain_count = photos.roots, len(accepted)
    competitors = defaultdict(list)
    for pair, match in related.items():
        if match.relation < Relation.EDITED and roots[pair[0]] != roots[pair[1]]:
            for end in pair:
                competitors[end].append(match)

    def accept_matches(matches: Matches) -> None:
        for pair, match in sorted(matches.items(), key=_rank_match):
            # A match is ambiguous if other photos match about as well, as a fixed camera's do.
            threshold = _AMBIGUITY_RATIO * match.likeness
            conflicts = max(sum(m is not match and m.likeness > threshold for m in competitors[e]) for e in pair)
            # A second shot is tilted too, so a tilted match must not merge two existing groups.
            merges = measure_tilt(match.transform) > _MIN_TILT_RADIANS and all(
                len(photos.get_members(roots[end])) > 1 for end in pair
            )
            if conflicts < 2 and not merges:
                photos.merge_sets(*pair)
                accepted[pair] = match

    accept_matches({pair: m for pair, m in related.items() if m.relation == Relation.EDITED})
    # If many photos have edited boxes, a local change without motion is probably an edit too.
    if len(accepted) - certain_count >= max(_MIN_EDITED_MATCHES, _MIN_EDITED_FRACTION * image_count):
        static = {pair: m for pair, m in related.items() if m.relation == Relation.STATIC}
        accept_matches({pair: match for pair, match in static.items() if is_dihedral(match.transform)})
    return accepted


def _rank_match(item: tuple[tuple[int, int], Match]) -> tuple[bool, float]:
    return not is_dihedral(item[1].transform), -item[1].likeness


def _is_one_photo(poses: dict[int, Transform], framing_count: int, image_count: int) -> bool:
    centres = np.array([pose @ (THUMB_SIZE / 2, THUMB_SIZE / 2, 1) for pose in poses.values()])
    is_rotated = any(map(is_reoriented, poses.values()))  # rules out a camera pan
    return (
        framing_count <= max(MAX_DUPLICATES, _MAX_FRAMING_FRACTION * image_count)
        and len(poses) <= max(MAX_DUPLICATES, _MAX_IMAGE_FRACTION * image_count)
        and (
            np.ptp(centres, axis=0).max() <= _MAX_SPREAD_PIXELS
            or (is_rotated and framing_count <= _MAX_ROTATED_FRAMINGS)
        )
    )
