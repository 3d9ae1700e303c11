"""Split membership from a YOLO dataset's YAML file or image lists."""

import os
import posixpath
from dataclasses import dataclass, field
from pathlib import Path

from datatools.core.dataset import UNSPLIT
from datatools.core.findings import Finding
from datatools.formats.path_resolver import PathResolver, join_path
from datatools.formats.splits import find_directory_split, parse_split_name
from datatools.formats.yolo.data_yaml import DataYaml
from datatools.io.file_index import IMAGE_SUFFIXES, FileIndex, build_file_index, get_stem, normalize_file_name
from datatools.io.files import read_text


@dataclass
class ListedSplits:
    members: dict[str, set[str]] = field(default_factory=dict)  # split -> images
    list_files: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def read_yolo_splits(tree: FileIndex, data_yaml: DataYaml | None) -> ListedSplits:
    listing = ListedSplits()
    resolver = PathResolver(tree.list_images())
    if data_yaml is None or not data_yaml.split_paths:
        for file in tree.list_by_suffix(".txt"):
            if (split := parse_split_name(get_stem(file))) != UNSPLIT and _is_image_list(tree, file):
                _add_image_list(listing, tree, resolver, file, split)
        return listing
    for split, split_paths in data_yaml.split_paths.items():
        for split_path in split_paths:
            resolved = _resolve_split_path(tree, data_yaml, split_path)
            if resolved is None:
                message = (
                    f"gives `{split}: {split_path}`, which is not in this directory."
                    " Correct the path"
                    " or, if the images are elsewhere, name this file instead of the directory."
                )
                listing.findings.append(Finding("split-not-found", "warning", (data_yaml.file,), message))
            elif resolved.lower().endswith(".txt"):
                _add_image_list(listing, tree, resolver, resolved, split)
            else:
                split_images = (file for file in tree.list_images() if _is_within(file, resolved))
                listing.members.setdefault(split, set()).update(split_images)
    return listing


def add_external_paths(tree: FileIndex, data_yaml: DataYaml) -> FileIndex:
    """Return `tree` plus the external directories that the YAML lists, and their labels."""
    split_paths = [
        _join_declared_path(tree, data_yaml, split_path) for ps in data_yaml.split_paths.values() for split_path in ps
    ]
    files = set(tree.files)
    directories = set()
    for split_path in split_paths:
        if split_path.lower().endswith(".txt") and os.path.isfile(tree.root / split_path):
            files.add(split_path)
            listed = (join_path(posixpath.dirname(split_path), line) for line in _read_lines(tree, split_path))
            directories |= {_to_relative_path(tree, posixpath.dirname(image)) for image in listed}
        else:
            directories.add(split_path)
    for directory in directories | {get_label_directory(directory) for directory in directories}:
        if not _is_within(directory, ".") and os.path.isdir(tree.root / directory):
            files.update(f"{directory}/{file}" for file in build_file_index(tree.root / directory).files)
    return FileIndex(tree.root, tuple(sorted(files)))


def get_label_directory(image_directory: str) -> str:
    """Return the directory in which Ultralytics looks for the labels."""
    return "/labels/".join(f"/{image_directory}/".rsplit("/images/", 1))[1:-1]


def _join_declared_path(tree: FileIndex, data_yaml: DataYaml, split_path: str) -> str:
    return _to_relative_path(tree, join_path(join_path(posixpath.dirname(data_yaml.file), data_yaml.path), split_path))


def _to_relative_path(tree: FileIndex, path: str) -> str:
    try:
        return Path(os.path.relpath(tree.root / path, tree.root)).as_posix()
    except ValueError:  # on another drive
        return path


def _is_within(path: str, directory: str) -> bool:
    if directory == ".":
        return path.partition("/")[0] != ".." and not os.path.isabs(path)
    return path == directory or path.startswith(directory + "/")


def _resolve_split_path(tree: FileIndex, data_yaml: DataYaml, split_path: str) -> str | None:
    """Return the declared path if it exists, else its longest suffix that does: exports often
    contain `../` or the absolute paths of another machine."""
    is_list = split_path.lower().endswith(".txt")
    known_paths = set(tree.list_by_suffix(".txt") if is_list else map(posixpath.dirname, tree.list_images()))
    if not is_list:
        part_lists = [directory.split("/") for directory in known_paths if directory]
        known_paths = {"/".join(path_parts[:n]) for path_parts in part_lists for n in range(1, len(path_parts) + 1)}
        known_paths = {directory for directory in known_paths if not directory.endswith("..")}
        known_paths |= {"."} if any(_is_within(image, ".") for image in tree.list_images()) else set()
    yaml_directory = posixpath.dirname(data_yaml.file)
    for exact in (_join_declared_path(tree, data_yaml, split_path), join_path(yaml_directory, split_path)):
        if exact in known_paths:
            return exact
    parts = normalize_file_name(join_path(data_yaml.path, split_path)).split("/")
    split = find_directory_split(join_path("", split_path) + "/")
    for start in range(len(parts)):
        suffix = "/".join(parts[start:])
        if find_directory_split(suffix + "/") != split:
            break  # `images` alone must not match a missing `valid/images`
        matches = [path for path in known_paths if f"/{normalize_file_name(path)}".endswith(f"/{suffix}")]
        matches = [
            path
            for path in matches
            if normalize_file_name(path) == normalize_file_name(join_path(yaml_directory, suffix))
        ] or matches
        if len(matches) == 1:
            return matches[0]
    return None


def _read_lines(tree: FileIndex, file: str) -> list[str]:
    return list(filter(None, map(str.strip, read_text(tree.root / file).splitlines())))


def _is_image_list(tree: FileIndex, file: str) -> bool:
    return any(line.lower().endswith(IMAGE_SUFFIXES) for line in _read_lines(tree, file))


def _add_image_list(listing: ListedSplits, tree: FileIndex, resolver: PathResolver, file: str, split: str) -> None:
    listing.list_files.append(file)
    members = listing.members.setdefault(split, set())
    unresolved = []
    for line in _read_lines(tree, file):
        matches = resolver.find_matches(line, posixpath.dirname(file), split)
        if len(matches) == 1:
            members.add(matches[0])
        else:
            unresolved.append(line)
    if unresolved:
        message = (
            f"has {len(unresolved):,} lines that name no image here, or several (the first:"
            f" {unresolved[0][:200]}). Correct or remove them."
        )
        listing.findings.append(Finding("listed-image-missing", "warning", (file,), message))
