"""Read a source as a dataset in place, without converting it."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from datatools.core.dataset import Dataset, Provenance, Sample
from datatools.formats.shape_validation import ShapeRules
from datatools.ingest.classes import resolve_class_names
from datatools.ingest.in_place_names import assign_class_ids, assign_names
from datatools.ingest.pipeline import Ingestion, ingest_source
from datatools.ingest.sample_builder import IngestContext, SampleResult
from datatools.ingest.sources import OpenedSource
from datatools.io.tempdir import open_temp_directory
from datatools.store.filenames import NameAllocator
from datatools.store.staging import StagingArea


@contextmanager
def read_in_place(
    opened: OpenedSource, rules: ShapeRules, fixed_classes: tuple[str, ...] = ()
) -> Iterator[tuple[Dataset, Ingestion]]:
    """Repaired and extracted images are temporary files, deleted when the block exits."""
    root = opened.tree.root
    with open_temp_directory() as temp_directory:
        stage = StagingArea(temp_directory, ".").create_directories()
        context = IngestContext(str(root), stage, rules, opened.confined, copy_images=False)
        ingestion = ingest_source(opened.tree, opened.source, context)
        classes = resolve_class_names(fixed_classes, ingestion, rules)
        ids = {name: index for index, name in enumerate(classes)}
        photos = [
            (result, _attach_provenance(result, assign_class_ids(result, photo, ids)))
            for result, photo in ingestion.list_photos()
        ]
        yield Dataset(classes, tuple(assign_names(photos, NameAllocator(())))), ingestion


def _attach_provenance(result: SampleResult, photo: Sample) -> Sample:
    provenance = Provenance("", result.file, photo.origin, photo.digest, result.digest, shapes=result.shape_numbers)
    return replace(photo, seen=(provenance,))
