"""Cluster photos into scenes: sets that show the same surface."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count

import msgspec
from msgspec.structs import replace

from datatools.core.dataset import UNSPLIT, Sample
from datatools.dedup import capture_order
from datatools.dedup.clustering import MAX_DUPLICATES
from datatools.dedup.duplicates import Duplicates, find_duplicates, open_search_pool
from datatools.dedup.scene_links import Link
from datatools.dedup.sequences import Sequences, find_sequences
from datatools.dedup.union_find import UnionFind, group_indices, label_components
from datatools.io.files import get_content_hash, hash_bytes
from datatools.runtime.cache import open_cache


@dataclass(frozen=True)
class Scenes:
    """The scene graph, with indices into the input photos."""

    duplicates: Duplicates
    inseparable: list[list[int]]  # the images of one photo, by pixels or by name
    links: list[Link]
    orders: list[list[int]]  # candidate capture orders

    def get_scene_ids(self) -> list[int]:
        """Return the scene id of each photo, ignoring cuts."""
        return label_components(len(self.orders[0]), [*self.inseparable, *(link[:2] for link in self.links)])

    def get_segment_ids(
        self, photos: Sequence[Sample], partitions: Sequence[Hashable], groups: Iterable[list[int]] = ()
    ) -> list[int]:
        """As `get_scene_ids`, but merge `groups` too, and apply the cuts that `photos` record.

        A cut holds while its segments differ in `partitions`, such as splits; None is unassigned.
        A new photo joins the most similar segment.
        """
        recorded = [photo.scene if photo.cut_from and photo.scene else None for photo in photos]
        votes: dict[int, Counter[Hashable]] = defaultdict(Counter)
        for segment, partition in zip(recorded, partitions, strict=True):
            if segment and partition is not None:
                votes[segment][partition] += 1
        # Use the segment's majority, so that a manually moved photo is not taken for a cut.
        constraints = {
            index: {photos[index].cut_from: votes[segment].most_common(1)[0][0]}
            for index, segment in enumerate(recorded)
            if segment in votes
        }
        clusters = UnionFind(len(photos))

        def try_union(first: int, second: int, force: bool) -> None:
            first_cuts, other = (constraints.get(clusters.roots[end], {}) for end in (first, second))
            if force or all(other.get(scene, partition) == partition for scene, partition in first_cuts.items()):
                clusters.merge_sets(first, second)
                constraints[clusters.roots[first]] = first_cuts | other

        for first, *others in (*self.inseparable, *groups, *group_indices(recorded)):
            for other in others:
                try_union(first, other, True)
        for first, second, _ in sorted(self.links, key=lambda link: -link[2]):
            try_union(first, second, False)
        return label_components(len(photos), clusters.list_sets())

    def record_scenes(self, photos: Sequence[Sample], segments: Sequence[Hashable]) -> list[Sample]:
        """Return `photos` with `scene` and `cut_from` set, reusing existing ids where possible."""
        scene_ids = self.get_scene_ids()
        keys = list(zip(scene_ids, segments, strict=True))
        known = {photo.scene: key for photo, key in zip(photos, keys, strict=True) if photo.scene}
        numbers = {key: number for number, key in sorted(known.items(), reverse=True)}
        unused = count(max(known, default=0) + 1)
        ids_by_scene: dict[int, list[int]] = {}
        for key in dict.fromkeys(keys):
            numbers[key] = numbers.get(key) or next(unused)
            ids_by_scene.setdefault(key[0], []).append(numbers[key])
        cut_from = {scene: min(ids) if len(ids) > 1 else 0 for scene, ids in ids_by_scene.items()}
        return [
            replace(photo, scene=numbers[key], cut_from=cut_from[key[0]])
            for photo, key in zip(photos, keys, strict=True)
        ]


def compute_scene_ids(photos: Sequence[Sample]) -> list[int]:
    """Return the scene id of each photo. Duplicates share an id.

    Stored scenes are used if every photo has one; otherwise they are computed from the pixels.
    The segments of a scene that `split` had to cut count as separate scenes.
    """
    if all(photo.scene for photo in photos):
        return label_components(len(photos), group_indices(photo.scene for photo in photos))
    return find_scenes(photos).get_segment_ids(photos, get_split_labels(photos))


def get_split_labels(photos: Sequence[Sample]) -> list[str | None]:
    return [None if photo.split == UNSPLIT else photo.split for photo in photos]


def find_scenes(photos: Sequence[Sample]) -> Scenes:
    """Link photos by pixels, then by capture times, frame numbers and Roboflow file names."""
    inputs = [(get_content_hash(p), p.source, p.origin, p.name, bool(p.path)) for p in photos]
    key = f"sequences {hash_bytes(msgspec.msgpack.encode(inputs))}"
    with open_cache() as cache, open_search_pool(photos):
        duplicates = find_duplicates(photos)
        if cached := cache.get(key):
            sequences = msgspec.msgpack.decode(cached, type=Sequences)
        else:
            sequences = find_sequences(photos, duplicates, cache)
            cache.put([(key, msgspec.msgpack.encode(sequences))])
    stems = map(capture_order.parse_roboflow_stem, photos)
    uploads = group_indices(stem and (p.source, stem) for p, stem in zip(photos, stems, strict=True))
    # A larger set is distinct uploads that share a name, such as image.jpg.
    max_size = max(MAX_DUPLICATES, len(photos) // 20)
    named = [indices for indices in uploads if len(indices) <= max_size]
    # A missing image cannot be compared, so its stored scene is used.
    missing = {photo.scene for photo in photos if photo.scene and not photo.path}
    recorded = group_indices(photo.scene if photo.scene in missing else None for photo in photos)
    inseparable = duplicates.groups + named + recorded
    return Scenes(duplicates, inseparable, duplicates.links + sequences.links, sequences.orders)
