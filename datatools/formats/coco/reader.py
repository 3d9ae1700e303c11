"""COCO JSON reader, for a single file or one file per split."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.formats.coco.shapes import CocoId, CocoObject, clear_false_crowd_flags, normalize_id, parse_coco_shape
from datatools.formats.path_resolver import PathResolver
from datatools.formats.per_class_files import is_labelled_per_class
from datatools.formats.source import Annotation, Problem, Source
from datatools.formats.splits import find_directory_split, find_split_in_name, resolve_split_overlaps, resolve_splits
from datatools.io.file_index import FileIndex, get_stem
from datatools.io.files import read_json, read_json_keys


class _Identified(msgspec.Struct, gc=False):
    id: CocoId

    def __post_init__(self) -> None:
        self.id = normalize_id(self.id)


class _Image(_Identified):
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(_Identified):
    name: str | int
    supercategory: str | int | None = None


class _Document(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[CocoObject] | None = None  # absent in a test set with unpublished labels


_decode_objects = msgspec.json.Decoder(list[CocoObject]).decode


class _ImageRecord(NamedTuple):
    """One file's record of one image."""

    file: str
    image: _Image
    objects: bytes  # JSON, which is much faster to send to a worker than objects
    classes: dict[CocoId, str]
    used_classes: frozenset[str]  # classes with at least one object in the file
    problem: Problem | None


def read_coco(tree: FileIndex, entry: str | None = None) -> Source:
    resolver = PathResolver(tree.list_images())
    findings: list[Finding] = []
    names: dict[str, None] = {}
    records: dict[str, list[_ImageRecord]] = defaultdict(list)
    members: dict[str, set[str]] = defaultdict(set)
    readers: list[Callable[[], Annotation]] = []
    files = [entry] if entry else tree.list_by_suffix(".json")
    for file in files:
        try:
            document = read_json(tree.root / file, _Document)
        except FileError as error:
            if entry:
                raise
            findings.append(_report_unreadable(tree, file, error))
            continue
        clear_false_crowd_flags(document.annotations or [])
        classes = _get_classes(document)
        names.update(dict.fromkeys(classes.values()))
        findings += _check_ids(file, document, classes)
        for record in _iter_records(file, document, classes):
            declared_path = record.image.file_name
            split = find_split_in_name(get_stem(file))
            split = find_directory_split(file) if split == UNSPLIT else split
            matches = resolver.find_matches(declared_path, posixpath.dirname(file), split)
            if len(matches) == 1:
                records[matches[0]].append(record)
                members[split].add(matches[0])
            else:
                readers.append(
                    partial(
                        _read_annotation, [record._replace(problem=_describe_unresolved_image(declared_path, matches))]
                    )
                )
    splits, overlaps = resolve_split_overlaps(members, tuple(files))
    for image, split in resolve_splits(sorted(records), splits).items():
        readers.append(partial(_read_annotation, records[image], image, split))
    return Source("coco", readers, tuple(names), findings + overlaps, files)


def _report_unreadable(tree: FileIndex, file: str, error: FileError) -> Finding:
    keys = read_json_keys(tree.root / file)
    is_other = keys is not None and len(keys & {"images", "annotations", "categories"}) < 2
    if is_other or get_stem(file).startswith("captions"):
        return Finding("not-coco", "note", (file,), "holds no COCO boxes, so it is skipped.")
    return Finding("unreadable-file", "error", (file,), error.reason)


def _get_classes(document: _Document) -> dict[CocoId, str]:
    """Return class names in id order, without the id 0 placeholder of Roboflow and labelme."""
    used_ids = {obj.category_id for obj in document.annotations or ()}
    parents = {c.supercategory for c in document.categories if c.supercategory != c.name}
    parents |= {c.supercategory for c in document.categories[1:]}
    ordered = sorted(document.categories, key=lambda c: (isinstance(c.id, str), c.id))
    return {
        c.id: str(c.name).strip()
        for c in ordered
        if c.id in used_ids or c.id != 0 or c.name not in (*parents, "_background_", "__background__")
    }


def _check_ids(file: str, document: _Document, classes: dict[CocoId, str]) -> Iterator[Finding]:
    if len({c.id for c in document.categories}) < len({(c.id, c.name) for c in document.categories}):
        raise FileError(file, "has two categories with the same id. Give each a unique id.")
    if "" in classes.values():
        raise FileError(file, "has a category without a name. Give it one.")
    if duplicates := [name for name, name_count in Counter(classes.values()).items() if name_count > 1]:
        message = f"has several categories called '{duplicates[0]}', read as one. Rename any that differ."
        yield Finding("repeated-class-name", "warning", (file,), message)
    image_ids = {image.id for image in document.images}
    if orphans := [obj for obj in document.annotations or () if obj.image_id not in image_ids]:
        message = (
            f"has {pluralize(len(orphans), 'annotation')} whose image_id is not among"
            " its images (the"
            f" first: {orphans[0].image_id}). Add the images, or remove the annotations."
        )
        yield Finding("label-without-image", "error", (file,), message)


def _iter_records(file: str, document: _Document, classes: dict[CocoId, str]) -> Iterator[_ImageRecord]:
    objects = defaultdict(list)
    for obj in document.annotations or ():
        objects[obj.image_id].append(obj)
    ids = {obj.category_id for obj in document.annotations or ()}
    used_classes = frozenset(name for id, name in classes.items() if id in ids)
    id_counts = Counter(id for id, _ in {(image.id, image.file_name) for image in document.images})
    for image in document.images:
        problem = None
        if id_counts[image.id] > 1:
            message = f"gives {image.file_name} the id of another image. Give each a unique id."
            problem = Problem("ambiguous-image", message)
        elif document.annotations is None:
            message = f"lists {image.file_name} but has no annotations, so it is left out."
            problem = Problem("unlabelled-image", message, is_warning=True)
        yield _ImageRecord(file, image, msgspec.json.encode(objects[image.id]), classes, used_classes, problem)


def _describe_unresolved_image(declared_path: str, matches: list[str]) -> Problem:
    if matches:
        message = f"'{declared_path}' could be {' or '.join(matches[:3])}. Add its directory to file_name."
        return Problem("ambiguous-image", message)
    message = f"its image '{declared_path}' is missing. Pass a directory that contains both."
    return Problem("missing-image", message)


def _read_annotation(records: list[_ImageRecord], image: str | None = None, split: str = UNSPLIT) -> Annotation:
    records = [record for record in records if not (record.problem and record.problem.is_warning)] or records
    first = records[0]
    width, height = first.image.width or 0, first.image.height or 0
    size = (width, height) if width > 0 and height > 0 else None
    shapes, *others = ([parse_coco_shape(obj, c.classes, size) for obj in _decode_objects(c.objects)] for c in records)
    problem = next((record.problem for record in records if record.problem), None)
    boxes = Counter((shape.label, shape.box) for shape in shapes) if others else None
    has_differences = any(Counter((shape.label, shape.box) for shape in other) != boxes for other in others)
    boxes_per_file = ([shape.box for shape in file_shapes] for file_shapes in (shapes, *others))
    if (
        has_differences
        and all(c.used_classes for c in records)
        and is_labelled_per_class([c.used_classes for c in records], boxes_per_file)
    ):
        shapes += (shape for other in others for shape in other)
    elif has_differences:
        files = " and ".join(dict.fromkeys(record.file for record in records))
        message = f"{image} is labelled twice, differently, in {files}. Remove one, or name one file."
        problem = Problem("conflicting-labels", message)
    return Annotation(
        first.file,
        shapes,
        image,
        name=image or first.image.file_name,
        size=size,
        box_format="xywh",
        split=split,
        problem=problem,
    )
