"""Inference of a mask's class from its directory or file name."""

import posixpath
import re

from datatools.formats.masks.pairing import MaskPair
from datatools.formats.masks.paths import parse_directory
from datatools.io.file_index import normalize_file_name


def infer_path_classes(pairs: list[MaskPair], listed_classes: tuple[str, ...]) -> tuple[dict[str, str], bool]:
    """Return {mask: class} where the path gives one, and whether the directories may be sites.

    A name in the mask's path but not the image's is a class, as in masks/crack/. A name in both is
    a class if it is in `listed_classes` or, if that is empty, has differently named siblings.
    """
    classes_by_key = {normalize_file_name(name): name for name in listed_classes}
    classes: dict[str, str] = {}
    shared_names: dict[str, tuple[str, ...]] = {}
    for pair in pairs:
        names, image_names = (parse_directory(posixpath.dirname(f))[1] for f in (pair.mask, pair.images[0]))
        names = (*names, pair.name_suffix) if pair.name_suffix else names
        mask_only_names = [
            name for name in names if normalize_file_name(name) not in map(normalize_file_name, image_names)
        ]
        if listed_names := [
            classes_by_key[normalize_file_name(name)] for name in names if normalize_file_name(name) in classes_by_key
        ]:
            classes[pair.mask] = listed_names[-1]
        elif mask_only_names:
            classes[pair.mask] = mask_only_names[-1]
        elif names:
            shared_names[pair.mask] = names
    unclassified_images = {pair.images[0] for pair in pairs if pair.mask not in classes}
    if any(pair.images[0] in unclassified_images for pair in pairs if pair.mask in classes) or (
        listed_classes and len(set(classes.values())) == 1
    ):  # a second copy of the masks, or the only mask directory, under an arbitrary name
        classes = {mask: name for mask, name in classes.items() if name in listed_classes}
    # Directories that differ only in a number are batches, unless their names contain "class".
    base_names = {
        names[-1] if "class" in names[-1].lower() else re.sub(r"[\W\d_]+|(?<=[\W_])[a-zA-Z]$", "", names[-1])
        for names in shared_names.values()
    }
    if listed_classes or len(base_names) < 2:
        return classes, False
    return classes | {mask: names[-1] for mask, names in shared_names.items()}, True
