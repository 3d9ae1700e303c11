"""Read a datatools dataset as a source.

The YOLO reader would drop its outlines and treat its variants as photos.
"""

from collections.abc import Iterable
from functools import partial

from datatools.core.dataset import Sample
from datatools.formats.source import Annotation, Shape, Source
from datatools.io.file_index import FileIndex
from datatools.store.filters import iter_usable_images
from datatools.store.state import DatasetState


def read_native_source(state: DatasetState, photos: Iterable[Sample]) -> tuple[FileIndex, Source]:
    samples = list(iter_usable_images(state, photos))
    readers = [partial(_build_annotation, sample, state.names) for sample in samples]
    files = (file for sample in samples for file in (sample.file, sample.label_file))
    source = Source("datatools", readers, state.names, state.findings, settings=state.settings, shows_outlines=True)
    return FileIndex(state.root, tuple(sorted(files))), source


def _build_annotation(sample: Sample, names: tuple[str, ...]) -> Annotation:
    objects = sample.objects
    scores = objects.confidences or [None] * len(objects)
    shapes = [
        Shape(names[class_id], box, outline, score=score)
        for class_id, (box, outline), score in zip(objects.classes, objects.list_shapes(), scores, strict=True)
    ]
    return Annotation(
        sample.label_file,
        shapes,
        sample.file,
        name=sample.name + sample.image.suffix,
        split=sample.split,
        variant=sample.variant,
        origin=sample.origin,
        guessed=sample.guessed,
    )
