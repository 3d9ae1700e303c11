"""The duplicate search: hash matching, keypoint matching, and a second pass for augmented data."""

from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.dedup import perceptual_hash
from datatools.dedup.candidates import QUICK_SEARCH, THOROUGH_SEARCH, find_hash_candidates, find_keypoint_candidates
from datatools.dedup.clustering import Matches, cluster_duplicates
from datatools.dedup.fingerprint import iter_fingerprints
from datatools.dedup.keypoints import KEYPOINT_DTYPE, MAX_KEYPOINTS, THUMB_SIZE
from datatools.dedup.pair_classification import Relation
from datatools.dedup.pair_executor import Pair, PairExecutor, Pairs
from datatools.dedup.pair_matching import Match, compare_framings, compare_images, compare_regions
from datatools.dedup.parallax import find_parallax_links
from datatools.dedup.scene_links import Link, find_scene_links
from datatools.dedup.transforms import is_dihedral, is_reoriented
from datatools.dedup.union_find import UnionFind, label_components
from datatools.runtime.cache import Cache

_Compared = Iterator[tuple[Pair, Match]]

_TITLE = "Comparing images"
# A dataset counts as augmented from this many matches per image, and this many in total.
_MIN_ROTATED_FRACTION, _MIN_EDITED_FRACTION, _MIN_MATCH_COUNT = 0.1, 0.04, 3


class Grouping(msgspec.Struct):
    groups: list[list[int]]
    links: list[Link]  # between images that show the same surface
    fixed: list[list[int]]  # each holds the shots of a fixed camera
    # Per group member: a 2 x 3 affine from normalized coordinates to the group's common frame.
    poses: dict[int, list[float]]


def group_images(images: Sequence[Sample], cache: Cache) -> tuple[Grouping, bool]:
    """Group byte-distinct `images`. Also return whether all of them were readable."""
    search = _Search(images, cache)
    search.match_keypoints(search.match_frames())
    search.match_augmented()
    return search.build_grouping(), len(search.readable) == len(images)


class _Search:
    def __init__(self, images: Sequence[Sample], cache: Cache) -> None:
        self.executor = PairExecutor(images, cache)
        self.readable: list[int] = []
        self.hashes = np.zeros((len(images), perceptual_hash.HASH_BYTES), np.uint8)
        self.corners = np.zeros((len(images), 4 * perceptual_hash.HASH_BYTES), np.uint8)
        self.windows = np.zeros((len(images), 4))
        for index, fingerprint in enumerate(iter_fingerprints(images, cache)):
            if fingerprint:
                self.readable.append(index)
                self.hashes[index] = perceptual_hash.as_hash_rows(fingerprint.frame)[0]
                self.corners[index] = np.frombuffer(fingerprint.corners, np.uint8)
                self.windows[index] = fingerprint.window
        self.keypoints = np.zeros((len(images), MAX_KEYPOINTS), KEYPOINT_DTYPE)
        self.framings = UnionFind(len(images))
        self.photos = UnionFind(len(images))  # over the roots of `framings`
        self.scenes = UnionFind(len(images))
        self.compared: set[Pair] = set()  # by keypoints
        self.related: Matches = {}

    def match_frames(self) -> Pairs:
        """Merge identical framings, and return the candidate pairs for keypoint matching.
        Only roots are compared, so that a slow pan cannot chain from frame to frame."""
        indices, roots = self.readable, self.framings.roots
        pairs = [(indices[a], indices[b]) for a, b in find_hash_candidates(self.hashes[indices])]
        tried: set[Pair] = set()

        def to_roots(pair: Pair) -> Pair:
            first, second = sorted(roots[end] for end in pair)
            return first, second

        for batch in _iter_batches(pairs, self.framings, tried.__contains__, to_roots):
            tried.update(batch)
            for pair, match in self.executor.map_pairs(compare_framings, batch, _TITLE):
                if match.relation == Relation.SAME:
                    self._record_match(pair, match)
                    self.framings.merge_sets(*pair)
        return list(map(to_roots, pairs))

    def match_keypoints(self, hash_pairs: Pairs) -> None:
        """Match one image per framing, so that a hundred exposures cannot crowd out a crop."""
        indices = [index for index in self.readable if self.framings.roots[index] == index]
        for index, row in zip(indices, self.executor.iter_keypoints(indices), strict=True):
            self.keypoints[index] = row
        corner_pairs = [(indices[a], indices[b]) for a, b in find_hash_candidates(self.corners[indices])]
        keypoint_pairs = find_keypoint_candidates(self.keypoints, self.photos.roots, QUICK_SEARCH)
        self._merge_duplicates(list(dict.fromkeys(keypoint_pairs + hash_pairs + corner_pairs)))

    def match_augmented(self) -> None:
        """Search more thoroughly if many matches are flipped or rotated: a sign of augmentation."""
        if not self._has_many_matches(lambda match: is_reoriented(match.transform), _MIN_ROTATED_FRACTION):
            return
        pairs = find_keypoint_candidates(self.keypoints, self._label_likely_photos(), THOROUGH_SEARCH)
        self._merge_duplicates(pairs)
        if self._has_many_matches(_is_edited_and_reframed, _MIN_EDITED_FRACTION):
            labels = self._label_likely_photos()
            pairs = [(first, second) for first, second in pairs if labels[first] != labels[second]]
            for pair, match in self.executor.map_pairs(compare_regions, pairs, _TITLE, self._get_keypoints):
                if match.relation == Relation.EDITED:
                    self._record_match(pair, match)

    def build_grouping(self) -> Grouping:
        photos = cluster_duplicates(self.related, len(self.hashes))
        poses = {index: self._normalize_pose(index, pose) for photo in photos for index, pose in photo.items()}
        links, fixed_cameras = find_scene_links(self.related, self.scenes, self.executor, self._compare_pairs)
        links += find_parallax_links(self.executor, self.keypoints, self.scenes)
        return Grouping([list(photo) for photo in photos], links, fixed_cameras, poses)

    def _merge_duplicates(self, pairs: Pairs) -> None:
        for batch in _iter_batches(pairs, self.photos, self.compared.__contains__):
            self.compared.update(batch)
            for pair, match in self._compare_pairs(batch):
                if match.relation >= Relation.STATIC:
                    self._record_match(pair, match)
                if match.relation >= Relation.REFRAMED:
                    self.photos.merge_sets(*pair)

    def _compare_pairs(self, pairs: Pairs) -> _Compared:
        return self.executor.map_pairs(compare_images, pairs, _TITLE, self._get_keypoints)

    def _get_keypoints(self, pair: Pair) -> tuple[NDArray[np.void], NDArray[np.void]]:
        return self.keypoints[pair[0]], self.keypoints[pair[1]]

    def _record_match(self, pair: Pair, match: Match) -> None:
        self.related[pair] = match
        self.scenes.merge_sets(*pair)

    def _has_many_matches(self, predicate: Callable[[Match], bool], min_fraction: float) -> bool:
        match_count = sum(map(predicate, self.related.values()))
        return match_count >= max(_MIN_MATCH_COUNT, min_fraction * len(self.readable))

    def _label_likely_photos(self) -> list[int]:
        likely = (p for p, match in self.related.items() if match.relation >= Relation.EDITED)
        return label_components(len(self.hashes), likely)

    def _normalize_pose(self, index: int, pose: perceptual_hash.Transform) -> list[float]:
        left, top, right, bottom = self.windows[index]
        scale_x, scale_y = THUMB_SIZE / (right - left), THUMB_SIZE / (bottom - top)
        to_thumbnail = [[scale_x, 0, -left * scale_x - 0.5], [0, scale_y, -top * scale_y - 0.5], [0, 0, 1]]
        return (pose @ to_thumbnail)[:2].ravel().tolist()


def _iter_batches(
    pairs: Pairs,
    clusters: UnionFind,
    skip: Callable[[Pair], bool],
    map_pair: Callable[[Pair], Pair] = lambda pair: pair,
) -> Iterator[Pairs]:
    """Yield batches of pairs, without those that the caller has merged in `clusters` so far."""
    roots = clusters.roots
    while pairs:
        speculative = UnionFind(len(roots))  # assuming that every pair of this batch matches
        batch: Pairs = []
        deferred: Pairs = []
        for pair in map(map_pair, pairs):
            first, second = roots[pair[0]], roots[pair[1]]
            if first == second or skip(pair):
                continue
            (deferred if speculative.roots[first] == speculative.roots[second] else batch).append(pair)
            speculative.merge_sets(first, second)
        yield batch
        pairs = deferred


def _is_edited_and_reframed(match: Match) -> bool:
    return match.relation == Relation.EDITED and not is_dihedral(match.transform)
