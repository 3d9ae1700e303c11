"""Find the duplicates among a dataset's images."""

from collections import defaultdict
from collections.abc import Sequence, Sized
from contextlib import AbstractContextManager
from dataclasses import dataclass

import msgspec
import numpy as np

from datatools.core.dataset import Sample
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.scene_links import Link
from datatools.dedup.search import Grouping, group_images
from datatools.io.files import get_content_hash, hash_bytes
from datatools.runtime.cache import open_cache
from datatools.runtime.parallel import reuse_process_pool

_IMAGES_PER_PROCESS = 75


@dataclass(frozen=True)
class Duplicates:
    """Duplicate groups and scene links, as sorted indices into the input samples."""

    groups: list[list[int]]  # each holds all the images of one photo
    links: list[Link]  # between images that show the same surface
    fixed_cameras: list[list[int]]  # each holds the shots of a fixed camera
    poses: dict[int, list[float]]  # see `Grouping`

    def get_transform(self, source: int, target: int) -> Transform:
        """Return the transform between two images of a group, in normalized coordinates."""
        if source not in self.poses:  # the group is byte-identical
            return np.eye(3)
        start, end = (np.reshape([*self.poses[i], 0, 0, 1], (3, 3)) for i in (source, target))
        return np.linalg.inv(end) @ start


def open_search_pool(images: Sized) -> AbstractContextManager[None]:
    """Use worker processes: pair matching is many small NumPy calls, which hold the GIL."""
    return reuse_process_pool(len(images), _IMAGES_PER_PROCESS)


def find_duplicates(samples: Sequence[Sample]) -> Duplicates:
    """Find the images that derive from the same photo, by their pixels alone.

    The result does not depend on names, order or worker count. Unreadable images are skipped.
    """
    by_content = defaultdict(list)
    for index, sample in enumerate(samples):
        if content := get_content_hash(sample):
            by_content[content].append(index)
    contents = sorted(by_content)
    identical = [by_content[content] for content in contents]
    key = f"grouping {hash_bytes(' '.join(contents).encode())}"
    with open_cache() as cache, open_search_pool(contents):
        if cached := cache.get(key):
            grouping = msgspec.msgpack.decode(cached, type=Grouping)
        else:
            grouping, is_complete = group_images([samples[indices[0]] for indices in identical], cache)
            if is_complete:
                cache.put([(key, msgspec.msgpack.encode(grouping))])

    def expand_groups(sets: list[list[int]]) -> list[list[int]]:
        return sorted(sorted(i for image in image_set for i in identical[image]) for image_set in sets)

    exact_only = [[p] for p, indices in enumerate(identical) if len(indices) > 1 and p not in grouping.poses]
    poses = {i: pose for image, pose in grouping.poses.items() for i in identical[image]}
    links = [(identical[first][0], identical[second][0], similarity) for first, second, similarity in grouping.links]
    return Duplicates(expand_groups(grouping.groups + exact_only), links, expand_groups(grouping.fixed), poses)
