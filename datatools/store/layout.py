"""Map directories to splits by interpreting data.yaml as Ultralytics does."""

import os
import posixpath
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from datatools.core.dataset import SPLITS, UNSPLIT
from datatools.core.findings import Finding
from datatools.formats.path_resolver import join_path
from datatools.io.file_index import IMAGE_SUFFIXES, build_file_index
from datatools.io.files import read_text

NO_SPLIT = ""  # for images that a trainer would not read
UNSPLIT_DIRECTORY = f"images/{UNSPLIT}"
SPLIT_KEYS = {"train": "train", "validation": "val", "val": "val", "test": "test"}


class Layout:
    """The split directories and image lists of a dataset. All paths are relative to `root`."""

    def __init__(self, root: Path, config: Mapping[str, Any]) -> None:
        self.root = root
        self.findings: list[Finding] = []
        self.read_only_reason = ""  # why this layout cannot be modified; empty if it can
        self.declared_paths: dict[str, list[str]] = {}
        for key, split in SPLIT_KEYS.items():
            entries = config.get(key) or []
            for entry in entries if isinstance(entries, list) else [entries]:
                path = self._resolve_path(str(config.get("path") or "."), str(entry))
                self.declared_paths.setdefault(split, []).append(path)
        self._directory_splits: dict[str, str] = {}
        self._file_splits: dict[str, str] = {}
        self._index_declared_paths()
        for split in (*SPLITS, UNSPLIT):
            directory = f"images/{split}"
            is_free = split not in self._directory_splits.values() and split not in self._file_splits.values()
            if is_free and not self._find_directory_split(directory):
                self._directory_splits[directory] = split

    def _resolve_path(self, base: str, entry: str) -> str:
        """Use `base` (the `path` key) only as a fallback: it goes stale when the dataset moves."""
        candidates = (join_path("", entry), join_path(join_path("", base), entry), entry.removeprefix("../"))
        path = next((path for path in candidates if os.path.exists(self.root / path)), candidates[0])
        with suppress(ValueError):  # on another drive
            path = Path(os.path.relpath(self.root / path, self.root)).as_posix()
        return path

    def _index_declared_paths(self) -> None:
        train = self.declared_paths.get("train", [])
        held_out = [path for split in ("val", "test") for path in self.declared_paths.get(split, ())]
        is_unsplit = train == [UNSPLIT_DIRECTORY] and set(held_out) <= {UNSPLIT_DIRECTORY}
        for split in SPLITS:
            for path in self.declared_paths.get(split, ()):
                if path.startswith("../") or path == ".." or os.path.isabs(path):
                    self.read_only_reason = "names a directory outside the dataset. Import it with convert"
                if path.lower().endswith(".txt") and os.path.isfile(self.root / path):
                    self.read_only_reason = "names lists of images. Name directories instead"
                    for line in filter(None, map(str.strip, read_text(self.root / path).splitlines())):
                        file = join_path(posixpath.dirname(path), line) if line[:2] == "./" else line
                        self._add_listed_file(self._resolve_path(".", file), split)
                else:
                    self._directory_splits.setdefault(path, UNSPLIT if is_unsplit else split)
        if any(_is_within(a, b) or _is_within(b, a) for a in train for b in held_out):
            self._report_overlap(is_unsplit)

    def _add_listed_file(self, file: str, split: str) -> None:
        if self._file_splits.setdefault(file, split) == "train" != split:
            self._report_overlap(False)

    def _report_overlap(self, is_unsplit: bool) -> None:
        remedy = "Run: datatools split" if is_unsplit else "Give each split its own directory."
        message = f"lists training images in val or test too, so metrics would be invalid. {remedy}"
        self.findings = [Finding("train-is-val", "warning", ("data.yaml",), message)]
        if not is_unsplit:
            self.read_only_reason = "names the same images for two splits. Give each its own directory"

    def _find_directory_split(self, directory: str) -> str:
        """Return the split of the innermost split directory that contains `directory`."""
        paths = [path for path in self._directory_splits if _is_within(directory, path)]
        return self._directory_splits[max(paths, key=len)] if paths else NO_SPLIT

    def find_split(self, file: str) -> str:
        directory = file.rpartition("/")[0]
        return (
            self._file_splits.get(file)
            or self._directory_splits.get(directory)
            or self._find_directory_split(directory)
        )

    def strip_split_directory(self, file: str) -> str:
        """Return the path of `file` relative to its split directory."""
        paths = [path for path in self._directory_splits if _is_within(file, path)]
        return file.removeprefix(f"{max(paths, key=len)}/") if paths else file

    def check_symlink_escape(self, file: str) -> None:
        """Make the layout read-only if a symlink leads `file` outside its split directory."""
        if "/" in (relative_path := self.strip_split_directory(file)):
            split_root = (self.root / file.removesuffix(relative_path)).resolve()
            if not (self.root / file).parent.resolve().is_relative_to(split_root):
                self.read_only_reason = f"leads through a link to {file}. Copy that directory in, or convert it"

    def choose_split_directory(self, split: str) -> str:
        """Return the directory that receives new images of `split`."""
        default = f"images/{split}"
        if self._directory_splits.get(default) == split:
            return default
        existing = (directory for directory, owner in self._directory_splits.items() if owner == split)
        unused = (f"{default}{n or ''}" for n in count() if f"{default}{n or ''}" not in self._directory_splits)
        return next(existing, None) or next(unused)

    def list_images(self) -> set[str]:
        """Return the image files of every split, and those under images/ that are in no split."""
        roots = {"images", *self._directory_splits}
        files = {file for file in self._file_splits if os.path.isfile(self.root / file)}
        for root in roots:
            if not any(root != other and _is_within(root, other) for other in roots):
                files.update(self.list_files(root, IMAGE_SUFFIXES))
        return files

    def list_files(self, directory: str, suffixes: tuple[str, ...]) -> list[str]:
        if not os.path.isdir(self.root / directory):
            return []
        prefix = "" if directory == "." else f"{directory}/"
        files = (prefix + file for file in build_file_index(self.root / directory).list_by_suffix(*suffixes))
        return [file for file in files if "/." not in file]  # Ultralytics skips hidden files

    def build_split_entries(self, directories: Mapping[str, Iterable[str]]) -> dict[str, str | list[str]]:
        """Return data.yaml's split entries, given the `directories` with each split's images."""
        entries: dict[str, list[str]] = {}
        for split in SPLITS:
            existing = (directory for directory, occupied in self._directory_splits.items() if occupied == split)
            candidates = dict.fromkeys((*existing, self.choose_split_directory(split)))
            occupied = list(directories.get(split, ()))
            if used := [c for c in candidates if any(_is_within(directory, c) for directory in occupied)]:
                entries[split] = used
        if not entries:
            is_unsplit = self.declared_paths.get("train") == [UNSPLIT_DIRECTORY]
            entries = self.declared_paths if is_unsplit else {"train": [UNSPLIT_DIRECTORY]}
        elif "test" not in entries and self.declared_paths.get("test") == entries.get("val", ()):
            entries["test"] = entries["val"]
        return {split: paths[0] if len(paths) == 1 else paths for split, paths in entries.items()}


def _is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(f"{directory}/") or directory == "."
