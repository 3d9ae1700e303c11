"""The QA report's galleries: examples of each class, and photos with their variants."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from datatools.core.box_table import BoxTable
from datatools.core.dataset import Dataset, Sample
from datatools.report.charts import get_colour
from datatools.report.thumbnails import BoxOverlay, ThumbnailSpec, build_box_overlays, compute_context_region

GalleryRow = tuple[str, list[tuple[ThumbnailSpec, str]]]  # a heading, and views with their captions

_MAX_EXAMPLES, _EXAMPLES_PER_CLASS, _EXAMPLE_SIDE_PX = 96, 8, 144
_MAX_VARIANT_ROWS, _VARIANTS_PER_PHOTO, _VARIANT_SIDE_PX = 3, 4, 220


def build_class_gallery(table: BoxTable, names: Sequence[str]) -> Iterator[GalleryRow]:
    """Yield a row for each class, with boxes evenly spaced by rank from smallest to largest."""
    class_ids = np.unique(table.class_ids)[:_MAX_EXAMPLES].tolist()
    by_size = np.argsort(table.box_sizes.prod(axis=1), kind="stable")
    for class_id in class_ids:
        box_indices = by_size[table.class_ids[by_size] == class_id]
        views = []
        for index in _sample_evenly(len(box_indices), min(_MAX_EXAMPLES // len(class_ids), _EXAMPLES_PER_CLASS)):
            sample, row = table.locate_box(box_indices[index])
            box = tuple(sample.xyxy[row].tolist())
            view = ThumbnailSpec(
                sample, [BoxOverlay(box, get_colour(class_id))], compute_context_region(box, sample), _EXAMPLE_SIDE_PX
            )
            views.append((view, sample.file.rpartition("/")[2]))
        yield names[class_id], views


def build_variant_gallery(dataset: Dataset) -> Iterator[GalleryRow]:
    variants: dict[str, list[tuple[Sample, str]]] = defaultdict(list)
    for sample in dataset.samples:
        if sample.variant:
            variants[sample.photo].append((sample, sample.variant.step))
    photos = [photo for photo in dataset.photos().samples if photo.name in variants]
    for photo in (photos[index] for index in _sample_evenly(len(photos), _MAX_VARIANT_ROWS)):
        row_samples = [(photo, "photo"), *variants[photo.name][:_VARIANTS_PER_PHOTO]]
        views = [
            (
                ThumbnailSpec(sample, build_box_overlays(sample, dataset.names, faint=True), side=_VARIANT_SIDE_PX),
                caption,
            )
            for sample, caption in row_samples
        ]
        yield photo.file, views


def _sample_evenly(length: int, max_count: int) -> list[int]:
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int).tolist()
