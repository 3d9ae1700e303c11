"""Image lookup and split assignment for formats in which one file annotates many images."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.formats.path_resolver import PathResolver
from datatools.formats.source import Annotation, Problem, Source
from datatools.formats.splits import (
    find_directory_split,
    find_split_in_name,
    parse_split_name,
    resolve_split_overlaps,
    resolve_splits,
)
from datatools.io.file_index import IMAGE_SUFFIXES, FileIndex, get_stem


class ImageEntry(NamedTuple):
    """One image's entry in an annotation file."""

    candidate_names: tuple[str, ...]  # candidate file names, most likely first
    fill_annotation: Callable[[Annotation], None]  # adds the labels; runs in a worker, so must pickle
    subset: str = ""  # split name as written in the file


class ParsedFile(NamedTuple):
    entries: list[ImageEntry]
    names: Iterable[str] = ()
    findings: Iterable[Finding] = ()


def read_annotation_files(format: str, tree: FileIndex, files: list[str], parse: Callable[[str], ParsedFile]) -> Source:
    """Build a `Source` from `files`. `parse` parses one file or raises FileError."""
    resolver = _ImageResolver(tree.list_images())
    findings: list[Finding] = []
    names: dict[str, None] = {}
    members: dict[str, set[str]] = defaultdict(set)
    resolved = []
    for file in files:
        try:
            parsed = parse(file)
        except FileError as error:
            findings.append(Finding("unreadable-file", "error", (file,), error.reason))
            continue
        names.update(dict.fromkeys(parsed.names))
        findings += parsed.findings
        directory, file_split = posixpath.dirname(file), find_split_in_name(get_stem(file))
        file_split = find_directory_split(file) if file_split == UNSPLIT else file_split
        for entry in parsed.entries:
            split = parse_split_name(entry.subset) if entry.subset else UNSPLIT
            split = file_split if split == UNSPLIT else split
            matches = resolver.find_images(entry.candidate_names, directory, split)
            if len(matches) == 1 and split != UNSPLIT:
                members[split].add(matches[0])
            resolved.append((file, entry, matches))
    declared_splits, overlaps = resolve_split_overlaps(members, tuple(files))
    splits = resolve_splits({matches[0] for _, _, matches in resolved if len(matches) == 1}, declared_splits)
    readers = [
        partial(_read_annotation, file, entry, matches, splits.get(matches[0], UNSPLIT) if matches else UNSPLIT)
        for file, entry, matches in resolved
    ]
    return Source(format, readers, tuple(names), findings + overlaps, files)


class _ImageResolver:
    """Finds images by name, or by stem: tables may omit the suffix, and video frames have none."""

    def __init__(self, images: list[str]) -> None:
        self._resolver = PathResolver(images)
        self._suffixes = sorted({posixpath.splitext(image)[1].lower() for image in images})

    def find_images(self, names: tuple[str, ...], directory: str, split: str) -> list[str]:
        for name in names:
            if matches := self._resolver.find_matches(name, directory, split):
                return matches
        if names[0].lower().endswith(IMAGE_SUFFIXES):
            return []
        full_names = (names[0] + suffix for suffix in self._suffixes)
        return [image for name in full_names for image in self._resolver.find_matches(name, directory, split)]


def _read_annotation(file: str, entry: ImageEntry, matches: list[str], split: str) -> Annotation:
    annotation, declared_name = Annotation(file, split=split), entry.candidate_names[0][-200:]
    entry.fill_annotation(annotation)
    if len(matches) == 1:
        annotation.image = annotation.name = matches[0]
        return annotation
    annotation.name, annotation.related = declared_name, matches
    if matches:
        message = f"'{declared_name}' could be {' or '.join(matches[:3])}. Add its directory to its name."
        annotation.problem = Problem("ambiguous-image", message)
    elif not annotation.problem:
        message = f"its image '{declared_name}' is missing. Pass a directory that contains both."
        annotation.problem = Problem("missing-image", message)
    return annotation
