"""Mask dataset reader. Each connected component of a class is one object."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from datatools.core.connected_components import MAX_COMPONENTS, LabelImage, Runs, encode_runs, extract_components
from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.formats import shape_builders
from datatools.formats.masks import paths
from datatools.formats.masks.class_directories import infer_path_classes
from datatools.formats.masks.class_names import map_values_to_names, report_mask_findings
from datatools.formats.masks.decoding import MaskImage, load_mask
from datatools.formats.masks.label_map import format_mask_value, read_label_map
from datatools.formats.masks.pairing import MaskPair, find_mask_pairs
from datatools.formats.masks.quantization import NOISE_THRESHOLD, compute_distance
from datatools.formats.masks.statistics import MaskStatistics, compute_mask_statistics
from datatools.formats.source import Annotation, Problem, Shape, Source
from datatools.formats.splits import parse_split_name, resolve_split_overlaps, resolve_splits
from datatools.io.file_index import FileIndex, get_stem
from datatools.io.files import read_text

_INSTANCE_WORD = re.compile(r"(?<![a-z])(objects?|instances?)(?![a-z])")


class _Layer(NamedTuple):
    """One mask file of an image."""

    values: LabelImage
    runs: Runs
    names: dict[int, str]

    def is_recolouring_of(self, other: "_Layer") -> bool:
        """Many datasets store each mask twice: as class ids, and in colour for visualization."""
        is_unnamed = all(name == format_mask_value(value) for value, name in self.names.items())
        return is_unnamed and all(map(np.array_equal, self.runs[:2], other.runs[:2]))


def read_masks(tree: FileIndex) -> Source:
    root, label_map = str(tree.root), read_label_map(tree)
    mask_pairs, instance_masks = _separate_instance_masks(find_mask_pairs(tree))
    paired = [pair for pair in mask_pairs if len(pair.images) == 1]
    stats = compute_mask_statistics(root, [pair.mask for pair in paired], label_map)
    path_classes, may_be_sites = infer_path_classes(paired, label_map.list_classes())
    # Directories that may be sites do not override distinct mask values.
    if not stats.is_binary or (may_be_sites and len(stats.hard - {1}) > 1):
        path_classes = {}

    masks_by_image: dict[str, dict[str, str]] = defaultdict(dict)
    for pair in paired:
        masks_by_image[pair.images[0]][pair.mask] = path_classes.get(pair.mask, "")
    list_paths = [file for file in tree.list_by_suffix(".txt", ".lst") if parse_split_name(get_stem(file)) != UNSPLIT]
    splits, findings = _assign_splits(tree, masks_by_image, list_paths)
    readers: list[Callable[[], Annotation]] = [
        partial(_read_annotation, root, stats, image, masks, splits[image])
        for image, masks in sorted(masks_by_image.items())
    ]
    readers += (partial(_report_unpaired_mask, pair) for pair in mask_pairs if len(pair.images) != 1)
    findings += report_mask_findings(stats, len(path_classes) < len(paired))
    if may_be_sites and path_classes:
        message = (
            "Each directory of images and masks is read as a class. If they all show one class,"
            " write its name in a classes.txt."
        )
        findings.append(Finding("classes-from-folders", "warning", (), message))
    if instance_masks:
        message = "these are instance masks, so they are skipped and the class masks are read."
        findings.append(Finding("instance-masks", "note", tuple(instance_masks), message))
    support_files = [*list_paths, *filter(None, [label_map.file]), *instance_masks]
    support_files += (mask for masks in masks_by_image.values() for mask in list(masks)[1:])
    return Source("masks", readers, label_map.list_classes(), findings, support_files)


def _separate_instance_masks(mask_pairs: list[MaskPair]) -> tuple[list[MaskPair], list[str]]:
    directories = {posixpath.dirname(pair.mask) for pair in mask_pairs}
    instance_directories = {f for f in directories if _INSTANCE_WORD.search(paths.insert_word_breaks(f).lower())}
    instance_masks = [
        p.mask
        for p in mask_pairs
        if posixpath.dirname(p.mask) in instance_directories and instance_directories != directories
    ]
    return [
        pair for pair in mask_pairs if not instance_masks or posixpath.dirname(pair.mask) not in instance_directories
    ], instance_masks


def _assign_splits(
    tree: FileIndex, masks_by_image: dict[str, dict[str, str]], list_paths: list[str]
) -> tuple[dict[str, str], list[Finding]]:
    """Assign splits from list files, else from the directory of the image or of its mask."""
    images_by_stem = defaultdict(list)
    for image in masks_by_image if list_paths else ():
        images_by_stem[paths.normalize_stem(image)].append(image)
    members: dict[str, set[str]] = defaultdict(set)
    for file in list_paths:
        for line in read_text(tree.root / file).replace("\\", "/").splitlines():
            for name in (line.strip(), *line.split()[:1]):
                matches = images_by_stem.get(paths.normalize_stem(f"{name}.png"), [])
                members[parse_split_name(get_stem(file))].update(matches if len(matches) == 1 else ())
    declared_splits, findings = resolve_split_overlaps(members, tuple(list_paths))
    for image, masks in masks_by_image.items():
        directory_splits = (paths.parse_directory(posixpath.dirname(file))[0] for file in (image, *masks))
        declared_splits.setdefault(image, next((s for s in directory_splits if s != UNSPLIT), UNSPLIT))
    return resolve_splits(masks_by_image, declared_splits), findings


def _report_unpaired_mask(pair: MaskPair) -> Annotation:
    if pair.images:
        message = f"could be the mask of {' or '.join(pair.images[:3])}. Remove or rename one."
        return Annotation(pair.mask, problem=Problem("ambiguous-image", message), related=pair.images)
    message = "is a mask with no image of the same name. Restore the image, or remove the mask."
    return Annotation(pair.mask, problem=Problem("label-without-image", message, is_warning=True))


def _read_annotation(root: str, stats: MaskStatistics, image: str, masks: dict[str, str], split: str) -> Annotation:
    """`masks` maps each mask file to the class given by its path, or to an empty string."""
    first = next(iter(masks))
    annotation = Annotation(first, image=image, split=split, related=list(masks))
    layers = []
    try:
        for file, path_class in masks.items():
            annotation.file = file  # so that an error names this file
            mask_image = load_mask(f"{root}/{file}")
            _validate_mask(mask_image, stats, annotation)
            values, runs = stats.extract_foreground(mask_image, bool(path_class))
            names = map_values_to_names(stats, np.unique(runs.values).tolist(), path_class)
            layers.append(_Layer(values, runs, names))
        annotation.file = first
        annotation.shapes = sorted(_extract_shapes(layers), key=lambda s: (s.box[1], s.box[0], s.label))
    except FileError as error:
        annotation.problem = Problem("unreadable-file", error.reason)
    except OverflowError:
        message = f"has over {MAX_COMPONENTS:,} separate regions. If it is a mask, remove its noise."
        annotation.problem = Problem("unreadable-file", message)
    return annotation


def _extract_shapes(layers: list[_Layer]) -> Iterator[Shape]:
    _, runs, names = layers[0]
    if len(layers) == 1 and len(set(names.values())) == len(names):
        if "" in names.values():
            runs = runs.take(np.isin(runs.values, [value for value in names if names[value]]))
        yield from (
            shape_builders.build_outline_shape(names[value], outline) for value, outline in extract_components(runs)
        )
        return
    classes: dict[str, LabelImage] = {}
    for index, layer in enumerate(layers):
        if not any(layer.is_recolouring_of(earlier) for earlier in layers[:index]):
            for value, name in layer.names.items():
                classes[name] = classes.get(name, False) | (layer.values == value)
    for name in filter(None, classes):
        runs = encode_runs(classes[name].view(np.uint8))
        yield from (
            shape_builders.build_outline_shape(name, component)
            for _, component in extract_components(runs.take(runs.values > 0))
        )


def _validate_mask(mask_image: MaskImage, stats: MaskStatistics, annotation: Annotation) -> None:
    height, width = mask_image.values.shape
    if annotation.size not in (None, (width, height)):
        reason = "differs in size from the other masks of its image. Save it at the image's size."
        raise FileError(annotation.file, reason)
    annotation.size = width, height
    if mask_image.lossy and 0 < compute_distance(mask_image.values, stats.background).max() <= NOISE_THRESHOLD:
        reason = "is a JPEG whose values are within compression noise. Save the mask as PNG."
        raise FileError(annotation.file, reason)
