"""Separate matches that show one surface from those sharing only a fixed camera's background."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import cv2
import numpy as np

from datatools.dedup import perceptual_hash
from datatools.dedup.clustering import Matches
from datatools.dedup.fingerprint import Fingerprint
from datatools.dedup.keypoints import THUMB_SIZE
from datatools.dedup.pair_classification import MIN_BASE_AREA, Relation
from datatools.dedup.pair_executor import Pair, PairExecutor, Pairs
from datatools.dedup.pair_matching import Match
from datatools.dedup.partial_match import Mask, PartialMatch
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.texture import extract_texture
from datatools.dedup.transforms import VIBRATION_PIXELS, is_reoriented, measure_reframing
from datatools.dedup.union_find import UnionFind

Link = tuple[int, int, float]  # two image indices and their similarity, from 0 to about 1

MIN_FIXED_CAMERA_SHOTS = 4
BACKGROUND_MARGIN = 1.35  # times the similarity of distant shots

_TITLE = "Estimating the background"
_MIN_STATIC_FRACTION = 0.5  # in the other matches, similar components may appear to have shifted
_SAMPLED_PAIRS = 5
_MIN_BACKGROUND_AREA = 0.05  # fraction of the frame
_MIN_MATCHED_FRACTION = 0.7  # of the overlap
_BORDER_KERNEL = np.ones((9, 9), np.uint8)  # the background's border moves with camera shake


def find_scene_links(
    related: Matches, views: UnionFind, executor: PairExecutor, compare: Callable[[Pairs], Iterable[tuple[Pair, Match]]]
) -> tuple[list[Link], list[list[int]]]:
    """Return the links and each fixed camera's shots. `views` is the union of all `related` pairs.

    A slow video also has little motion. But its adjacent frames are more similar than random
    ones, while any two shots of a fixed camera are equally similar.
    """
    differing: dict[int, Matches] = defaultdict(dict)
    for pair, match in related.items():
        if match.relation < Relation.REFRAMED:
            differing[views.roots[pair[0]]][pair] = match
    background_only: set[Pair] = set()
    fixed_cameras = []
    for root, matches in differing.items():
        static_shots = {end for pair, m in matches.items() if m.relation == Relation.STATIC for end in pair}
        static_count = sum(map(_is_static, matches.values()))
        if len(static_shots) < MIN_FIXED_CAMERA_SHOTS or static_count < _MIN_STATIC_FRACTION * len(matches):
            continue
        rng = np.random.default_rng(0)
        shots = sorted(static_shots)
        draws = [rng.choice(len(shots), 2, replace=False) for _ in range(_SAMPLED_PAIRS)]
        sample = [(shots[first], shots[second]) for first, second in draws]
        limit = BACKGROUND_MARGIN * np.median([match.likeness for _, match in compare(sample)])
        strong = {pair: match for pair, match in matches.items() if match.likeness >= limit}
        weak = {*matches} - {*_filter_same_surface(strong, sample, executor)}
        if len(weak) > len(matches) / 2:
            background_only.update(weak)
            fixed_cameras.append(views.get_members(root))
    links = [(*pair, m.likeness) for pair, m in related.items() if pair not in background_only]
    return links, fixed_cameras


def _is_static(match: Match) -> bool:
    """A fixed camera's shots may have been flipped by augmentation."""
    flipped = is_reoriented(match.transform) and measure_reframing(match.transform) < VIBRATION_PIXELS
    return flipped or match.relation == Relation.STATIC


def _filter_same_surface(matches: Matches, sample: Pairs, executor: PairExecutor) -> Pairs:
    """Drop matches that add only common components, such as trusses, to `sample`'s background."""
    masks = [mask for _, mask in executor.map_pairs(_find_static_mask, sample * bool(matches), _TITLE)]
    if not masks or (background := np.mean(masks, axis=0) > 0.5).mean() < _MIN_BACKGROUND_AREA:
        return list(matches)
    foreground = cv2.dilate(background.view(np.uint8), _BORDER_KERNEL) == 0
    results = executor.map_pairs(_is_same_surface, [*matches], _TITLE, lambda p: (matches[p].transform, foreground))
    return [pair for pair, is_match in results if is_match]


def _find_static_mask(first: Fingerprint, second: Fingerprint) -> Mask:
    first_grey, second_grey = first.decode_thumbnail(), second.decode_thumbnail()
    _, (x, y) = perceptual_hash.find_best_shift(
        cv2.dft(extract_texture(first_grey)), cv2.dft(extract_texture(second_grey))
    )
    shake = np.eye(3)
    shake[:2, 2] = (np.array([x, y]) + THUMB_SIZE // 2) % THUMB_SIZE - THUMB_SIZE // 2
    return PartialMatch(
        first_grey, second_grey, shake if measure_reframing(shake) < VIBRATION_PIXELS else np.eye(3)
    ).match_mask


def _is_same_surface(first: Fingerprint, second: Fingerprint, transform: Transform, mask: Mask) -> bool:
    match = PartialMatch(first.decode_thumbnail(), second.decode_thumbnail(), transform)
    return match.matched >= _MIN_MATCHED_FRACTION or match.measure_base_area(mask) >= MIN_BASE_AREA
