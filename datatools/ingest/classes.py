"""Assign class ids from --classes, the dataset, the source or natural sort order, in that order."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path

from datatools.core.errors import FileError, UsageError
from datatools.core.findings import Finding
from datatools.core.name_similarity import check_spelling
from datatools.formats.shape_validation import RESERVED_LABELS, ShapeRules, normalize_class_name
from datatools.formats.yolo.data_yaml import MAX_CLASSES, require_unique_names
from datatools.ingest.pipeline import Ingestion
from datatools.io.files import StrPath, read_text


def read_classes(classes: StrPath | Iterable[str]) -> tuple[str, ...]:
    """Read class names from a list, or from a file with one per line (labelme's labels.txt)."""
    if isinstance(classes, str | os.PathLike):
        text = read_text(path := Path(classes))
        names = _parse_class_names(text.splitlines())
        if not names or "\0" in text:
            raise FileError(path, "names no class. Write one name per line, and save it as UTF-8.")
        return require_unique_names(names, path)
    names = _parse_class_names(map(str, classes))
    if isinstance(classes, Set | Mapping) or not names or len(set(names)) < len(names):
        raise UsageError("`classes` takes a list that names each class once, in the order of ids.")
    return tuple(names)


def _parse_class_names(lines: Iterable[str]) -> list[str]:
    return [name for name in map(normalize_class_name, lines) if name and name not in RESERVED_LABELS]


def resolve_class_names(initial_names: Sequence[str], ingestion: Ingestion, rules: ShapeRules) -> tuple[str, ...]:
    if rules.classes is not None:
        return tuple(initial_names)
    renames, source = rules.renames, ingestion.source
    used = {label for result, _ in ingestion.list_photos() for label in result.labels}
    declared = list(map(normalize_class_name, source.names))
    if source.format == "yolo" and not declared:
        # The classes have only ids, which must not shift when one is unused.
        ids = [int(label) for label in (*used, *renames) if label.isdecimal() and len(label) < 9]
        declared = [str(n) for n in range(min(max(ids, default=-1) + 1, MAX_CLASSES))]
    declared = [renames.get(name, name) for name in declared]
    names = dict.fromkeys((*initial_names, *declared, *sorted(used, key=_to_natural_sort_key)))
    return tuple(name for name in names if name not in RESERVED_LABELS)


def _to_natural_sort_key(name: str) -> tuple[list[tuple[int, str]], str]:
    """Sort 2 before 10, and D2 before D10."""
    parts = re.split(r"([0-9]+)", name)
    digits = [part.lstrip("0") for part in parts]
    return [(len(digits[n]), digits[n]) if n % 2 else (0, p) for n, p in enumerate(parts)], name


def check_class_names(
    ingestion: Ingestion,
    renames: Mapping[str, str],
    previous_labels: Iterable[str] = (),
    dataset_classes: Set[str] = frozenset(),
) -> list[Finding]:
    """Report likely misspellings and unused renames. `previous_labels` are the source's earlier
    labels and rename targets; `dataset_classes` are the dataset's class names."""
    files_by_class: dict[str, list[str]] = defaultdict(list)
    for result, _ in ingestion.list_photos():
        for label in result.labels:
            files_by_class[label].append(result.file)
    findings = list(check_spelling(files_by_class, dataset_classes))
    for old in sorted(renames.keys() - ingestion.collect_declared_labels() - set(previous_labels)):
        if old != renames[old]:
            message = f"--rename: no shape in the source is labelled '{old}'. Check its spelling."
            findings.append(Finding("unused-rename", "warning", (), message))
    return findings
