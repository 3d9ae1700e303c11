"""DOTA reader. A row has four corners in pixels, a class name and an optional difficulty."""

import re
from functools import partial

from datatools.core.errors import FileError
from datatools.formats import shape_builders
from datatools.formats.source import Annotation, Problem, Shape, Source
from datatools.formats.splits import resolve_splits
from datatools.formats.yolo.class_lists import find_class_lists, merge_class_lists, read_class_lists
from datatools.formats.yolo.data_yaml import find_data_yaml
from datatools.io.file_index import FileIndex, pair_by_name
from datatools.io.files import read_text

_HEADER = re.compile(r"#|(imagesource|gsd|acquisition dates?) *:", re.IGNORECASE)


def read_dota(tree: FileIndex, detected_files: list[str]) -> Source:
    data_yaml, class_files = find_data_yaml(tree, None), find_class_lists(tree)
    names = data_yaml.names if data_yaml and data_yaml.names else merge_class_lists(read_class_lists(tree))
    directories = {tuple(file.split("/")[-2:-1]) for file in detected_files}
    text_files = [
        f for f in tree.list_by_suffix(".txt") if f not in class_files and tuple(f.split("/")[-2:-1]) in directories
    ]
    images = pair_by_name(text_files, tree.list_images())
    files = [f for f in text_files if f in images or "labeltxt" in f.lower() or _has_rows(tree, f)]
    readers = [
        partial(_read_annotation, str(tree.root), file, images.get(file, []), split)
        for file, split in resolve_splits(files, {}).items()
    ]
    return Source("dota", readers, names, (), class_files + ([data_yaml.file] if data_yaml else []))


def _has_rows(tree: FileIndex, file: str) -> bool:
    shapes = _read_annotation(str(tree.root), file, [], "").shapes
    return any(not shape.problem for shape in shapes)


def _read_annotation(root: str, file: str, images: list[str], split: str) -> Annotation:
    annotation = Annotation(file, split=split, related=images)
    try:
        rows = read_text(f"{root}/{file}").splitlines()
    except FileError as error:
        annotation.problem = Problem("unreadable-file", error.reason)
        return annotation
    for line, row in enumerate(map(str.strip, rows), 1):
        if row and not _HEADER.match(row):
            annotation.shapes.append(_parse_row(row))
            annotation.shapes[-1].line = line
    annotation.assign_image(
        images,
        ambiguous_message=(f"could label any of {', '.join(images[:3])}. Give each image a unique name."),
        missing_message="has no image with the same stem. Pass a directory that contains both.",
    )
    return annotation


def _parse_row(row: str) -> Shape:
    fields = row.split()
    words = fields[8:-1] if len(fields) > 9 and fields[-1] in ("0", "1", "2") else fields[8:]
    try:
        x1, y1, x2, y2, x3, y3, x4, y4 = values = list(map(float, fields[:8]))
        if words and sum(map(abs, values)) < 1e12 and (len(words) == 1 or not _has_numeric_end(words)):
            return shape_builders.build_quadrilateral(" ".join(words), [(x1, y1), (x2, y2), (x3, y3), (x4, y4)])
    except ValueError:
        pass
    message = f"'{row[:60]}' is not eight numbers, a class name and 0 or 1. Correct it."
    return Shape("", problem=Problem("unreadable-row", message))


def _has_numeric_end(words: list[str]) -> bool:
    """A number at either end of a class name indicates an extra column."""
    return any(re.fullmatch(r"-?[\d.]+", word) for word in (words[0], words[-1]))
