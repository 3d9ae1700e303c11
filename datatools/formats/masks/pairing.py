"""Classification of files as masks or images, and matching of each mask to its image."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from datatools.core.dataset import UNSPLIT
from datatools.formats.masks import paths
from datatools.formats.sniffing import sample_files
from datatools.io.file_index import FileIndex

_LOSSLESS_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".gif")


class MaskPair(NamedTuple):
    mask: str
    images: list[str]  # one, unless the image is missing or several match equally
    name_suffix: str  # what the mask's name adds to the image's: "crack" in a_crack_mask.png


def find_mask_files(tree: FileIndex) -> list[str]:
    return [pair.mask for pair in find_mask_pairs(tree)]


def find_mask_pairs(tree: FileIndex) -> list[MaskPair]:
    """Identify masks by name or, failing that, by pixel content, and match them to images."""
    images = tree.list_images()
    stems = {image: paths.normalize_stem(image) for image in images}
    file_groups: dict[tuple[str, str, int], list[str]] = defaultdict(list)
    for image, name in stems.items():
        directory = re.sub(r"\d+", "0", posixpath.dirname(image))
        file_groups[directory, image.rpartition(".")[2].lower(), paths.count_mask_words(name)].append(image)
    mask_word_counts = {
        key: key[2] + paths.count_mask_words(paths.insert_word_breaks(key[0]).lower()) for key in file_groups
    }
    min_count = min(mask_word_counts.values(), default=0)
    named_masks = [files for key, files in file_groups.items() if mask_word_counts[key] > min_count]
    if not named_masks and len(set(map(paths.strip_role_words, stems.values()))) == len(images):
        return []
    from datatools.formats.masks.decoding import (
        has_mask_content,  # needs NumPy
        is_plausible_mask,
    )

    lossless = [files for files in file_groups.values() if files[0].lower().endswith(_LOSSLESS_SUFFIXES)]
    attempts: list[tuple[list[list[str]], Callable[[str], bool | None]]] = [
        (named_masks, is_plausible_mask),
        (lossless, has_mask_content),
        (list(file_groups.values()), has_mask_content),
    ]
    for groups, is_mask in attempts:
        masks: set[str] = set()
        for files in groups:
            votes = [is_mask(f"{tree.root}/{file}") for file in sample_files(files, 3)]
            if votes.count(True) > votes.count(False) or (groups is named_masks and False not in votes):
                masks.update(files)
        # The remaining files named like masks are visualization overlays, not source images.
        excluded = {file for files in named_masks for file in files} if groups is named_masks else masks
        mask_pairs = list(_pair_masks(sorted(masks), [i for i in images if i not in excluded], stems))
        if any(pair.images for pair in mask_pairs):
            return mask_pairs
    return []


def _pair_masks(masks: list[str], images: list[str], stems: dict[str, str]) -> Iterator[MaskPair]:
    index = _ImageIndex(images if masks else [], stems)
    for mask in masks:
        directory, name = posixpath.dirname(mask), stems[mask]
        yield MaskPair(mask, *next(index.iter_matches(directory, name), ([], "")))


class _ImageIndex:
    """Index of images by stem, then by directory."""

    def __init__(self, images: list[str], stems: dict[str, str]) -> None:
        self._by_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)
        self._by_stripped_stem: dict[str, dict[str, list[str]]] = defaultdict(dict)
        sites: set[str] = set()
        for image in images:
            directory, name = posixpath.dirname(image), stems[image]
            self._by_stem[name].setdefault(directory, []).append(image)
            self._by_stripped_stem[paths.strip_role_words(name)].setdefault(directory, []).append(image)
            sites.update(map(str.lower, paths.parse_directory(directory)[1]))
        self._score_match = cache(partial(_score_directory_match, sites))

    def iter_matches(self, directory: str, name: str) -> Iterator[tuple[list[str], str]]:
        """Yield (images, name suffix) candidates for a mask, most likely first."""
        for candidates, name_suffix in self._iter_name_matches(name):
            if directory in candidates:
                yield candidates[directory], name_suffix
            scores = {other: s for other in candidates if (s := self._score_match(directory, other))}
            if best := max(scores.values(), default=None):
                yield ([p for other in scores if scores[other] == best for p in candidates[other]], name_suffix)

    def _iter_name_matches(self, name: str) -> Iterator[tuple[dict[str, list[str]], str]]:
        yield self._by_stem.get(name, {}), ""
        yield self._by_stem.get(paths.strip_mask_words(name), {}), ""
        yield self._by_stripped_stem.get(paths.strip_role_words(name), {}), ""
        for separator in reversed([*re.finditer(r"[-_. ]", name)]):
            prefix, suffix = name[: separator.start()], name[separator.end() :]
            # In a_2.png, the number may belong to the name of a missing image.
            if not re.search(r"\d", suffix) or (paths.count_mask_words(suffix) and not suffix[0].isdigit()):
                yield (self._by_stem.get(prefix, {}), paths.strip_mask_words(suffix).strip("0123456789-_. "))


def _score_directory_match(sites: set[str], mask_directory: str, image_directory: str) -> tuple[int, ...]:
    """Return a sort key, or () if the splits or sites differ: cameras reuse file names."""
    (split, names), (image_split, image_names) = map(paths.parse_directory, (mask_directory, image_directory))
    mask_sites, image_sites = (sites.intersection(map(str.lower, path_names)) for path_names in (names, image_names))
    if (mask_sites - image_sites and image_sites - mask_sites) or len({split, image_split} - {UNSPLIT}) > 1:
        return ()
    common_prefix = posixpath.commonprefix([mask_directory.split("/"), image_directory.split("/")])
    return (len(mask_sites & image_sites), split == image_split, -len(image_sites - mask_sites), len(common_prefix))
