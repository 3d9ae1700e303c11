"""Open a directory of unlabelled photos."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from datatools.core.errors import UsageError
from datatools.formats.shape_validation import ShapeRules
from datatools.formats.source import Annotation, Source
from datatools.ingest.in_place import read_in_place
from datatools.ingest.loader import OpenedDataset
from datatools.ingest.sources import OpenedSource
from datatools.io.file_index import FileIndex, build_file_index

UNLABELLED_FORMAT = "unlabelled photos"


def build_unlabelled_readers(images: Iterable[str]) -> list[Callable[[], Annotation]]:
    return [partial(Annotation, file, image=file) for file in images]


@contextmanager
def open_unlabelled_photos(directory: Path) -> Iterator[OpenedDataset]:
    """Yield a dataset of the images in `directory`, upright and without objects."""
    if not (images := build_file_index(directory).list_images() if directory.is_dir() else []):
        raise UsageError(f"{directory} holds no photos. Name a directory of images.")
    tree = FileIndex(directory.resolve(), tuple(images))
    opened = OpenedSource(tree, Source(UNLABELLED_FORMAT, build_unlabelled_readers(images)))
    with read_in_place(opened, ShapeRules()) as (dataset, ingestion):
        yield OpenedDataset(tree.root, dataset, ingestion.findings, UNLABELLED_FORMAT)
