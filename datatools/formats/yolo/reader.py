"""Reader for the common YOLO dataset layouts."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from pathlib import Path

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.formats.source import Annotation, Problem, Source
from datatools.formats.splits import find_directory_split, parse_split_name, resolve_split_overlaps, resolve_splits
from datatools.formats.yolo.class_lists import (
    ClassNames,
    find_class_lists,
    find_nearest_class_list,
    has_label_rows,
    merge_class_lists,
    read_class_lists,
)
from datatools.formats.yolo.data_yaml import DataYaml, find_data_yaml
from datatools.formats.yolo.labels import find_ultralytics_incompatibility, parse_yolo_rows
from datatools.formats.yolo.splits import ListedSplits, add_external_paths, get_label_directory, read_yolo_splits
from datatools.io.file_index import FileIndex, get_stem, normalize_file_name, pair_by_name
from datatools.io.files import read_text

_SKIPPED_BY_ULTRALYTICS = re.compile(r"(^|/)\.[^/]*$|\.(jfif|jpe|gif)$", re.IGNORECASE)
_KEYPOINT_COLUMNS = re.compile(r"^([ \t]*\S+(?:[ \t]+\S+){4})[ \t].*", re.MULTILINE)
_NO_IMAGE = Problem("label-without-image", "has no image. Restore the image, or remove this file.", is_warning=True)


def read_yolo(tree: FileIndex, entry: str | None = None) -> Source:
    data_yaml = find_data_yaml(tree, entry)
    if data_yaml and entry:
        tree = add_external_paths(tree, data_yaml)
    listing = read_yolo_splits(tree, data_yaml)
    if data_yaml:
        _fix_misdirected_splits(listing, tree, data_yaml)
    split_files = (data_yaml.file,) if data_yaml and data_yaml.split_paths else tuple(listing.list_files)
    splits, findings = resolve_split_overlaps(listing.members, split_files)
    findings += listing.findings
    class_lists = _load_class_lists(tree, data_yaml)
    support_files = {*listing.list_files, *find_class_lists(tree), *([data_yaml.file] if data_yaml else [])}
    text_files = [file for file in tree.list_by_suffix(".txt") if file not in support_files]
    labels, extra_labels = _pair_labels(text_files, tree.list_images())
    images_by_label = defaultdict(list)
    for image, label in labels.items():
        for file in (label, *extra_labels.get(image, ())):
            images_by_label[file].append(image)

    readers: list[Callable[[], Annotation]] = []

    def add_reader(file: str, image: str | None, split: str, problem: Problem | None = None) -> None:
        names = find_nearest_class_list(class_lists, file)
        has_keypoints = bool(data_yaml and data_yaml.has_keypoints)
        template = Annotation(file, image=image, normalised=True, split=split, problem=problem)
        template.box_format = "cxcywh"
        template.related = images_by_label.get(file, [])[1:]
        readers.append(partial(_read_annotation, tree.root, template, names, has_keypoints))

    # Images in a directory or split without any label file are not assumed to be backgrounds.
    labelled = {splits.get(image) or posixpath.dirname(image) + "/" for image in labels}
    split_parents = set(map(_get_split_parent, {posixpath.dirname(image) + "/" for image in splits})) - {None}
    backgrounds = []
    for image, split in resolve_splits(tree.list_images(), splits).items():
        # A split that the YAML omits is read from a sibling of the directories that it lists.
        is_unlisted = bool(splits) and image not in splits
        is_unlisted = is_unlisted and (split in listing.members or _get_split_parent(image) not in split_parents)
        if image not in labels:
            if not is_unlisted and (splits.get(image) or posixpath.dirname(image) + "/") in labelled:
                backgrounds.append(image)
                add_reader(image, image, split)
        elif len(label_images := images_by_label[labels[image]]) > 1:
            message = f"could label any of {', '.join(label_images)}. Give each image a unique name."
            if image == label_images[0]:
                add_reader(labels[image], image, split, Problem("shared-label-file", message))
        elif is_unlisted:
            message = f"is in no split of {', '.join(split_files)}. List its image there to use it."
            add_reader(labels[image], image, split, Problem("in-no-split", message, is_warning=True))
        else:
            for file in (labels[image], *extra_labels.get(image, ())):
                add_reader(file, image, split)
    for file in text_files:
        if file not in images_by_label and ("/labels/" in f"/{file}" or has_label_rows(tree.root / file)):
            add_reader(file, None, UNSPLIT, _NO_IMAGE)

    findings += _report_layout_issues(labels, backgrounds, data_yaml)
    findings += _report_duplicate_names(class_lists, [data_yaml.file] if data_yaml else find_class_lists(tree))
    return Source("yolo", readers, merge_class_lists(class_lists), findings, sorted(support_files))


def _fix_misdirected_splits(listing: ListedSplits, tree: FileIndex, data_yaml: DataYaml) -> None:
    """Correct a split that the YAML points at another's directory while its own is unlisted."""
    members = listing.members
    for split, listed in members.items():
        directories = {image.rpartition("/")[0] + "/" for image in listed}
        if not directories or {split, UNSPLIT} & set(map(find_directory_split, directories)):
            continue
        split_parents, all_listed = (set(map(_get_split_parent, directories)), set().union(*members.values()))
        unlisted = [i for i in tree.list_images() if i not in all_listed and find_directory_split(i) == split]
        if not (unlisted := [image for image in unlisted if _get_split_parent(image) in split_parents]):
            continue
        other_images = set().union(*(images for other, images in members.items() if other != split))
        exclusive_images = {i for i in listed - other_images if find_directory_split(i) in members}
        members[split] = {*unlisted, *exclusive_images}
        directory = posixpath.dirname(unlisted[0])
        message = (
            f"gives `{split}: {', '.join(data_yaml.split_paths.get(split, ()))}`, which is"
            " another split's"
            f" directory, so the {pluralize(len(unlisted), 'photo')} in {directory}"
            f" are read as {split}. Correct the file before you train on it."
        )
        listing.findings.append(Finding("split-misdirected", "warning", (data_yaml.file,), message))


def _report_duplicate_names(class_lists: dict[str, ClassNames], files: list[str]) -> Iterator[Finding]:
    for names in class_lists.values():
        if duplicates := [name for name, name_count in Counter(names).items() if name_count > 1]:
            message = (
                f"has several classes called '{duplicates[0]}', read as one, so later classes get"
                " lower ids. Rename any that differ."
            )
            yield Finding("repeated-class-name", "warning", tuple(files), message)


def _report_layout_issues(
    labels: dict[str, str], backgrounds: list[str], data_yaml: DataYaml | None
) -> Iterator[Finding]:
    if backgrounds:
        message = (
            "no label file, so read as showing no object. If that is right, add an empty label"
            " file; if not, label or remove the image."
        )
        yield Finding("missing-label-file", "warning", tuple(backgrounds), message)
    if misplaced := [label for image, label in labels.items() if label != _get_expected_label_path(image)]:
        message = (
            "read here, but Ultralytics would not find these labels and would train on their images"
            " as backgrounds. Train on a converted copy."
        )
        yield Finding("misplaced-label-file", "warning", tuple(misplaced), message)
    if skipped := tuple(filter(_SKIPPED_BY_ULTRALYTICS.search, labels)):
        message = "read here, but Ultralytics skips images named so. Train on a converted copy."
        yield Finding("skipped-by-ultralytics", "warning", skipped, message)
    if data_yaml and data_yaml.has_keypoints:
        message = "describes a pose dataset. Its boxes are read, and its keypoints left out."
        yield Finding("keypoints-left-out", "warning", (data_yaml.file,), message)


def _get_expected_label_path(image: str) -> str:
    return posixpath.join(get_label_directory(posixpath.dirname(image)), get_stem(image) + ".txt")


def _pair_labels(text_files: list[str], images: list[str]) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return {image: label file}, and {image: other label files that match equally well}."""
    files_by_key = {normalize_file_name(file): file for file in text_files}
    text_file_set = set(text_files)
    labels = {}
    for image in images:
        for expected in (_get_expected_label_path(image), posixpath.splitext(image)[0] + ".txt"):
            if match := expected if expected in text_file_set else files_by_key.get(normalize_file_name(expected)):
                labels[image] = match
                break
    # Skip directories with a standard layout: the same name may occur in another split.
    paired_dirs = {posixpath.dirname(file) for pair in labels.items() for file in pair}
    unpaired = [[f for f in files if posixpath.dirname(f) not in paired_dirs] for files in (text_files, images)]
    extra_labels = defaultdict(list)
    for label, matched_images in pair_by_name(*unpaired).items():
        for image in matched_images:
            if labels.setdefault(image, label) != label:
                extra_labels[image].append(label)
    return labels, extra_labels


def _load_class_lists(tree: FileIndex, data_yaml: DataYaml | None) -> dict[str, ClassNames]:
    yaml_names = {"": data_yaml.names} if data_yaml and data_yaml.names else {}
    class_lists = read_class_lists(tree) if not data_yaml or all(map(str.isdecimal, data_yaml.names)) else {}
    if "__ignore__" in merge_class_lists(class_lists):
        reason = (
            "is labelme's class list, which does not tell what YOLO's ids mean. List only the"
            " classes, with that of id 0 first."
        )
        raise FileError(tree.root / find_class_lists(tree)[0], reason)
    return class_lists or yaml_names


def _get_split_parent(image: str) -> tuple[str, ...] | None:
    """Return the directories above the image's split directory, or None if it has none."""
    directories = image.split("/")[:-1]
    is_split = [directory == UNSPLIT or parse_split_name(directory) != UNSPLIT for directory in directories]
    return tuple(directories[: is_split.index(True)]) if any(is_split) else None


def _read_annotation(root: Path, template: Annotation, names: ClassNames | None, has_keypoints: bool) -> Annotation:
    annotation, file = copy(template), template.file
    if file == annotation.image:
        return annotation
    try:
        text = read_text(root / file)
    except FileError as error:
        annotation.problem = Problem("unreadable-file", error.reason)
        return annotation
    annotation.shapes = parse_yolo_rows(_KEYPOINT_COLUMNS.sub(r"\1", text) if has_keypoints else text, names)
    if any(shape.score is not None for shape in annotation.shapes):
        annotation.guessed = True
        for shape in annotation.shapes:  # rows without a score were added manually
            shape.score = 1.0 if shape.score is None else shape.score
    elif cause := find_ultralytics_incompatibility(text, annotation.shapes):
        message = f"{cause}. It is read here, but Ultralytics would drop its image. Convert first."
        annotation.findings = [Finding("dropped-by-ultralytics", "warning", (file,), message)]
    return annotation
