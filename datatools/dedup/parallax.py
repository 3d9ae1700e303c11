"""Link views of one surface whose parallax is too large for `pair_matching` to align them."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from datatools.dedup.candidates import UPRIGHT_SEARCH, find_keypoint_candidates
from datatools.dedup.fingerprint import Fingerprint
from datatools.dedup.pair_executor import Pair, PairExecutor
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.scene_links import Link
from datatools.dedup.texture import extract_base_texture
from datatools.dedup.union_find import UnionFind
from datatools.dedup.view_overlap import STRONG_EVIDENCE, WEAK_EVIDENCE, estimate_motions, score_overlap

_TITLE = "Comparing views"
_ROUNDS = 4
_PARTNERS = 2  # per image and round
_MIN_VIDEO_VIEWS = 8


def find_parallax_links(executor: PairExecutor, keypoints: NDArray[np.void], scenes: UnionFind) -> Iterator[Link]:
    """Yield new links, and merge them into `scenes`. Only one image per framing has keypoints.

    Each image is tested against its best candidate. Two video segments get more rounds and a lower
    threshold, because one missed link would leak a run of frames into another split.
    """
    pending = find_keypoint_candidates(keypoints, scenes.roots, UPRIGHT_SEARCH)
    views = np.flatnonzero(keypoints["code"][:, 0]).tolist()
    roots = scenes.roots
    for round_index in range(_ROUNDS):
        sizes = Counter(roots[view] for view in views)
        pending = [(a, b) for a, b in pending if roots[a] != roots[b]]
        videos = {pair for pair in pending if _is_video_pair(*(sizes[roots[end]] for end in pair))}
        pending = [pair for pair in pending if pair in videos or not round_index]
        motions = {pair: estimate_motions(*keypoints[list(pair)]) for pair in _limit_per_image(pending, _PARTNERS)}
        ranked = sorted(filter(motions.get, motions), key=lambda pair: -motions[pair][0][0])
        arguments = {}
        for pair in _limit_per_image(ranked, 1):
            poses = [pose for _, pose in motions[pair]]
            arguments[pair] = (poses, WEAK_EVIDENCE) if pair in videos else (poses[:1], STRONG_EVIDENCE)
        pending = [pair for pair in pending if motions.get(pair, True) and pair not in arguments]
        for pair, similarity in executor.map_pairs(_score_view_pair, [*arguments], _TITLE, arguments.__getitem__):
            if similarity:
                scenes.merge_sets(*pair)
                yield *pair, similarity


def _is_video_pair(views: int, other_views: int) -> bool:
    return min(views, other_views) > 1 and views + other_views >= _MIN_VIDEO_VIEWS


def _limit_per_image(pairs: list[Pair], limit: int) -> list[Pair]:
    """Select the pairs that are among the first `limit` of either image."""
    counts: Counter[int] = Counter()
    selected = []
    for first, second in pairs:
        if min(counts[first], counts[second]) < limit:
            selected.append((first, second))
        counts.update((first, second))
    return selected


def _score_view_pair(first: Fingerprint, second: Fingerprint, poses: list[Transform], min_evidence: float) -> float:
    first_texture, second_texture = (
        extract_base_texture(first.decode_thumbnail()),
        extract_base_texture(second.decode_thumbnail()),
    )
    return max(score_overlap(first_texture, second_texture, pose, min_evidence) for pose in poses)
