"""Open a directory, archive or annotation file as a source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from datatools.core.errors import FileError, UsageError
from datatools.formats.autodetect import read_source
from datatools.formats.source import Source
from datatools.ingest.native_source import read_native_source
from datatools.io.archives import extract_archive, is_archive
from datatools.io.file_index import MANIFEST_NAME, FileIndex, build_file_index
from datatools.io.tempdir import open_temp_directory
from datatools.store.manifest import is_dataset
from datatools.store.transaction import open_for_reading


@dataclass(frozen=True)
class OpenedSource:
    tree: FileIndex
    source: Source
    confined: bool = False  # the source is untrusted, so no path may lead outside it


@contextmanager
def open_source(path: Path) -> Iterator[OpenedSource]:
    if not path.exists():
        raise UsageError(f"{path} does not exist. Name a directory or archive of labelled photos.")
    path = path.resolve()
    if path.is_dir():
        with _open_directory(path, confined=False) as opened:
            yield opened
    elif is_archive(path):
        with open_temp_directory() as directory:
            findings = extract_archive(path, directory)
            with _open_directory(directory, confined=True) as opened:
                source = replace(opened.source, findings=[*findings, *opened.source.findings])
                yield replace(opened, source=source)
    else:
        in_coco_directory = path.parent.name.lower() == "annotations"
        tree = build_file_index(path.parents[1] if in_coco_directory else path.parent)
        yield OpenedSource(tree, read_source(tree, path.relative_to(tree.root).as_posix()))


@contextmanager
def _open_directory(directory: Path, confined: bool) -> Iterator[OpenedSource]:
    if not is_dataset(directory):
        tree = build_file_index(directory)
        # A zipped datatools dataset is usually nested in one top-level directory.
        nested_manifests = (
            [] if tree.list_images() or tree.list_by_suffix(".json") else [*directory.glob(f"*/{MANIFEST_NAME}")]
        )
        if len(nested_manifests) != 1:
            yield OpenedSource(tree, read_source(tree), confined)
            return
        directory = nested_manifests[0].parent
    with open_for_reading(directory) as (state, photos):
        if confined and state.layout.read_only_reason:
            raise FileError("data.yaml", f"{state.layout.read_only_reason}, and pack it again.")
        yield OpenedSource(*read_native_source(state, photos), confined)
