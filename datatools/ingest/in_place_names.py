"""Give a source's validated photos dataset-wide class ids and unique names."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.ingest.sample_builder import SampleResult
from datatools.io.file_index import get_stem, normalize_file_name
from datatools.store.filenames import NameAllocator


def assign_class_ids(result: SampleResult, photo: Sample, ids: Mapping[str, int]) -> Sample:
    return photo.with_objects(photo.objects.remap_classes([ids[label] for label in result.labels]))


def assign_names(photos: Sequence[tuple[SampleResult, Sample]], names: NameAllocator) -> list[Sample]:
    """Name each photo by its stem, prefixed with its directories if stems collide.

    Variants refer to their photo's new name. A variant whose photo is missing becomes a photo.
    """
    stems = [get_stem(result.path) for result, _ in photos]
    stem_counts = Counter(map(normalize_file_name, stems))
    unique_stems = {
        n: names.allocate_name(s)
        for n, s in enumerate(stems)
        if stem_counts[normalize_file_name(s)] == 1 and s not in names
    }
    assigned = [
        unique_stems.get(index) or names.allocate_name(os.path.splitext(result.path)[0].replace("/", "_"))
        for index, (result, _) in enumerate(photos)
    ]
    parents = {stems[n]: assigned[n] for n, (_, photo) in enumerate(photos) if not photo.variant}
    samples = []
    for name, (_, photo) in zip(assigned, photos, strict=True):
        parent = photo.variant and parents.get(photo.variant.parent)
        variant = replace(photo.variant, parent=parent) if photo.variant and parent else None
        samples.append(replace(photo, name=name, variant=variant))
    return samples
