"""Splits from directory names, for a format with no split field and no standard layout."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from datatools.core.dataset import UNSPLIT
from datatools.formats.source import Annotation, Source
from datatools.formats.splits import find_directory_split


def assign_directory_splits(source: Source, files: list[str]) -> Source:
    """Assign splits only if train and val or test exist and no file is in another directory."""
    unassigned = (f for f in files if find_directory_split(f) == UNSPLIT and not f.startswith(f"{UNSPLIT}/"))
    splits = set(map(find_directory_split, {file.rpartition("/")[0] + "/" for file in files}))
    if "train" not in splits or not splits & {"val", "test"} or any(unassigned):
        return source
    return replace(source, readers=[partial(_read_with_directory_split, reader) for reader in source.readers])


def _read_with_directory_split(reader: Callable[[], Annotation]) -> Annotation:
    annotation = reader()
    annotation.split = find_directory_split(annotation.file)
    return annotation
