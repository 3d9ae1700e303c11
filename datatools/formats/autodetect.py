"""Format detection from file names and the first and last bytes of a sample of files."""

import re
from collections import defaultdict
from dataclasses import replace

from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding
from datatools.formats import lineage, unsupported
from datatools.formats.registry import FORMATS, Format, ReadRequest
from datatools.formats.sniffing import read_head_and_tail, sample_files
from datatools.formats.source import Source
from datatools.formats.yolo.data_yaml import is_standard_yaml_name
from datatools.io.file_index import FileIndex

_MIN_FILE_FRACTION = 0.1  # of the image count, or of the most common format's file count
_UNSUPPORTED = ""  # format name for a recognized but unsupported file


class NoLabelsError(DatatoolsError):
    """The directory contains no recognizable label file."""


def read_source(tree: FileIndex, entry: str | None = None) -> Source:
    """Detect the format of `tree` and read it. `entry` is the file that the user passed, if any."""
    files_by_format = _find_label_files(tree) if entry is None else {_detect_file_format(tree, entry).name: [entry]}
    selected = FORMATS[_select_format(tree, files_by_format)]
    source = selected.read(ReadRequest(tree, files_by_format.get(selected.name, []), entry))
    other_findings = [
        Finding(
            "other-format",
            "note" if selected.name == "labelme" else "warning",
            tuple(files),
            f"not read, as this directory is read as {selected.name}. To read these"
            f" {other_format} labels,"
            " move them and their images to a separate directory.",
        )
        for other_format, files in files_by_format.items()
        if other_format != selected.name
    ]
    companions = tree.list_by_suffix(*selected.companions) if selected.companions else []
    source = replace(
        source,
        findings=[*source.findings, *other_findings],
        support_files=[*source.support_files, *companions],
        shows_outlines=selected.shows_outlines,
    )
    return lineage.restore_lineage(tree, source)


def _detect_file_format(tree: FileIndex, file: str) -> Format:
    name = _match_signature(file, read_head_and_tail(tree.root / file))
    if not name and (explanation := unsupported.explain_unsupported_format(FileIndex(tree.root, (file,)))):
        raise DatatoolsError(explanation)
    # Among formats that share a suffix, the last is the most common.
    for format in [FORMATS[name]] if name else reversed(FORMATS.values()):
        if file.lower().endswith(format.entry_suffixes):
            return format
    raise UsageError(
        f"{tree.root / file} is not a whole dataset. Pass its directory, an archive, a data.yaml"
        " or a file that labels many images."
    )


def _find_label_files(tree: FileIndex) -> dict[str, list[str]]:
    """Return the label files of each format present, in order of format priority."""
    matched = _group_by_signature(tree)
    matched_files = {file for files in matched.values() for file in files}
    unmatched = FileIndex(tree.root, tuple(file for file in tree.files if file not in matched_files))
    files_by_format: dict[str, list[str]] = {}
    for name, format in FORMATS.items():
        if format.is_fallback and _has_enough_labels(tree, files_by_format):
            continue
        if files := format.find_files(unmatched) if format.find_files else matched.get(name):
            files_by_format[name] = files
    if "labelme" in files_by_format:  # its reader reports every other JSON file
        return {name: files for name, files in files_by_format.items() if ".json" not in FORMATS[name].entry_suffixes}
    return files_by_format


def _has_enough_labels(tree: FileIndex, files_by_format: dict[str, list[str]]) -> bool:
    min_count = len(tree.list_images()) * _MIN_FILE_FRACTION
    return any(
        len(files) >= min_count or files[0].lower().endswith(FORMATS[name].entry_suffixes)
        for name, files in files_by_format.items()
    )


def _group_by_signature(tree: FileIndex) -> dict[str, list[str]]:
    """Group files by format signature. The majority of a sample decides for the whole suffix."""
    matched: dict[str, list[str]] = defaultdict(list)
    for suffix in dict.fromkeys(s for format in FORMATS.values() for s in format.suffixes):
        files = tree.list_by_suffix(suffix)
        sampled = sample_files(files)
        samples_by_format: dict[str | None, list[str]] = defaultdict(list)
        empty_files: list[str] = []
        for file in sampled:
            content = read_head_and_tail(tree.root / file)
            (samples_by_format[_match_signature(file, content)] if content.strip() else empty_files).append(file)
        for name, format_files in samples_by_format.items():
            if 2 * len(format_files) > len(sampled) - len(empty_files):
                format_files = files if len(sampled) < len(files) else format_files + empty_files
            if name is not None:
                matched[name] += format_files
    return matched


def _match_signature(file: str, content: bytes) -> str | None:
    for name, format in FORMATS.items():
        if file.lower().endswith(format.suffixes) and re.search(format.signature, content):
            return name
    return _UNSUPPORTED if unsupported.detect_unsupported_format(file, content) else None


def _select_format(tree: FileIndex, files_by_format: dict[str, list[str]]) -> str:
    yaml_files = [file for file in tree.list_by_suffix(".yaml", ".yml") if is_standard_yaml_name(file)]
    if "yolo" in files_by_format and any("/" not in file for file in yaml_files):
        return "yolo"
    if files_by_format:
        max_count = max(map(len, files_by_format.values()))
        return next(name for name, files in files_by_format.items() if len(files) >= max_count * _MIN_FILE_FRACTION)
    if explanation := unsupported.explain_unsupported_format(tree):
        raise DatatoolsError(explanation)
    # No valid label file: choose the most likely reader, which reports each file's error.
    if yaml_files or any("labels" in file.split("/")[:-1] for file in tree.list_by_suffix(".txt")):
        return "yolo"
    for name, format in FORMATS.items():
        if set(format.suffixes) - {".txt"} and tree.list_by_suffix(*format.suffixes):
            return name
    titles = ", ".join(format.title for format in FORMATS.values())
    raise NoLabelsError(
        f"{tree.root} holds no labels that datatools reads: {titles}. Pass the directory that"
        " contains both the labels and the images."
    )
