"""Sidecar file for what external formats cannot store: variants, origins, scores and class order.

Without it, variants would be imported as photos, and a new split could put a variant in train and
its photo in test. Its digests also identify the images edited since the export, so that importing
the unedited ones does not overwrite later changes to the dataset.
"""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import msgspec

from datatools.core.dataset import Dataset, Variant
from datatools.formats.source import Annotation, ExportDigests, Source
from datatools.io.file_index import FileIndex, get_base_name, get_stem
from datatools.io.files import read_json
from datatools.runtime.parallel import parallel_map

LINEAGE_FILE = "datatools.lineage"  # not .json, which labelme's tools would try to open
CLASS_LIST_FILE = "labels.txt"  # for other tools, where a format has no class ids


class _ImageLineage(msgspec.Struct, omit_defaults=True):
    origin: str = ""
    variant: Variant | None = None
    exported: ExportDigests | None = None
    scores: list[float] | None = None  # of unreviewed pre-labels


class _Lineage(msgspec.Struct):
    names: tuple[str, ...]
    images: dict[str, _ImageLineage]


def write_lineage(dataset: Dataset, directory: Path, exported_source: Source) -> None:
    """Write the lineage file. `exported_source` is the result of reading `directory` back."""
    digests = dict(parallel_map(_hash_annotation, exported_source.readers, "Reading back", python_bound=True))
    images = {
        s.name: _ImageLineage(
            s.origin,
            s.variant,
            ExportDigests(digests.get(s.name, ""), s.objects.compute_digest()),
            None if s.objects.confidences is None else list(s.objects.confidences),
        )
        for s in dataset.samples
    }
    (directory / LINEAGE_FILE).write_bytes(msgspec.json.encode(_Lineage(dataset.names, images)))


def _hash_annotation(reader: Callable[[], Annotation]) -> tuple[str, str]:
    annotation = reader()
    return get_stem(annotation.image or ""), annotation.compute_digest()


def restore_lineage(tree: FileIndex, source: Source) -> Source:
    files = [file for file in tree.files if get_base_name(file) == LINEAGE_FILE]
    if not files:
        return source
    mtimes = {file: (tree.root / file).stat().st_mtime_ns for file in files}
    names = [name for file, mtime_ns in mtimes.items() for name in _load_lineage(tree.root / file, mtime_ns).names]
    class_files = {posixpath.join(posixpath.dirname(file), CLASS_LIST_FILE) for file in files}
    readers = [partial(_read_with_lineage, reader, tree.root, mtimes) for reader in source.readers]
    support_files = [*source.support_files, *files, *class_files.intersection(tree.files)]
    names = list(source.names or dict.fromkeys(names))
    return replace(source, readers=readers, names=tuple(names), support_files=support_files)


@lru_cache(maxsize=8)
def _load_lineage(path: Path, mtime_ns: int) -> _Lineage:
    return read_json(path, _Lineage)


def _read_with_lineage(reader: Callable[[], Annotation], root: Path, mtimes: dict[str, int]) -> Annotation:
    annotation = reader()
    for file, mtime_ns in mtimes.items():
        prefix = posixpath.join(posixpath.dirname(file), "")
        image = annotation.image or ""
        if image.startswith(prefix) and (record := _load_lineage(root / file, mtime_ns).images.get(get_stem(image))):
            annotation.variant, annotation.origin = record.variant, record.origin or None
            annotation.exported = record.exported
            is_unedited = record.exported and record.exported.stated == annotation.compute_digest()
            if is_unedited and record.scores is not None:
                annotation.guessed = True
                for shape, score in zip(annotation.shapes, record.scores, strict=False):
                    shape.score = score
    return annotation
