"""Class list files of labelImg, Darknet and Label Studio: one name per line."""

import posixpath
from collections.abc import Iterable
from pathlib import Path

from datatools.core.errors import FileError
from datatools.formats.yolo.data_yaml import clean_class_names
from datatools.formats.yolo.labels import parse_yolo_rows
from datatools.io.file_index import FileIndex, build_file_index, get_base_name
from datatools.io.files import read_text

ClassNames = tuple[str, ...]

_CLASS_LIST_FILES = ("classes.txt", "labels.txt", "predefined_classes.txt", "_darknet.labels")


def find_class_lists(tree: FileIndex) -> list[str]:
    """Return the class list files, excluding the label file of an image named classes.jpg."""
    candidates = (f for f in tree.list_by_suffix(*_CLASS_LIST_FILES) if get_base_name(f).lower() in _CLASS_LIST_FILES)
    return [f for f in candidates if not has_label_rows(tree.root / f)] + tree.list_by_suffix(".names")


def has_label_rows(path: Path) -> bool:
    try:
        return any(not shape.problem for shape in parse_yolo_rows(read_text(path), None))
    except FileError:
        return False


def read_class_lists(tree: FileIndex) -> dict[str, ClassNames]:
    """Return class names by directory: labelImg saves a list in each, and they may differ."""
    class_lists: dict[str, ClassNames] = {}
    for file in find_class_lists(tree):
        lines = filter(str.strip, read_text(tree.root / file).splitlines())
        if names := clean_class_names(list(lines), tree.root / file):
            class_lists.setdefault(posixpath.dirname(file), names)
    return class_lists


def merge_class_lists(class_lists: dict[str, ClassNames]) -> ClassNames:
    return tuple(dict.fromkeys(name for names in class_lists.values() for name in names))


def find_nearest_class_list(class_lists: dict[str, ClassNames], file: str) -> ClassNames | None:
    if len(class_lists) < 2:
        return next(iter(class_lists.values()), None)
    file_parts = file.split("/")[:-1]

    def score_proximity(directory: str) -> tuple[int, int]:
        parts = directory.split("/") if directory else []
        common_depth = len(posixpath.commonprefix([parts, file_parts]))
        return common_depth, common_depth - len(parts)

    return class_lists[max(class_lists, key=score_proximity)]


def add_class_list(directory: Path, names: Iterable[str]) -> None:
    """Write classes.txt unless `directory` has a class list. Names in data.yaml take precedence."""
    if not find_class_lists(build_file_index(directory)):
        (directory / _CLASS_LIST_FILES[0]).write_text("\n".join(names), encoding="utf-8")
