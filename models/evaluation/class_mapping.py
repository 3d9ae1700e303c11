"""Maps a detector's classes to a dataset's by name."""

from collections.abc import Sequence

import numpy as np

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError

UNMAPPED = -1


def check_same_classes(model_names: Sequence[str], dataset_names: Sequence[str], source: object) -> None:
    """Raise DatatoolsError unless the class names are equal up to order."""
    if set(model_names) != set(dataset_names) or len(model_names) != len(dataset_names):
        sides = (("the detector", model_names, dataset_names), ("the dataset", dataset_names, model_names))
        differences = [
            f" Only {owner} has {', '.join(map(repr, unique))}."
            for owner, names, others in sides
            if (unique := [name for name in names if name not in others])
        ]
        raise DatatoolsError(
            f"The classes of {source} differ from the dataset's.{''.join(differences)} Pass the"
            " right dataset as --data, or convert it with --rename OLD=NEW or --classes FILE."
            " `datatools compare` scores the classes that they have in common."
        )


def map_class_ids(names: Sequence[str], target_names: Sequence[str]) -> list[int]:
    return [target_names.index(name) if name in target_names else UNMAPPED for name in names]


def remap_classes(sample: Sample, new_ids: Sequence[int]) -> Sample:
    """Map class ids through `new_ids`, and drop the objects that map to UNMAPPED."""
    objects = sample.objects.remap_classes(new_ids)
    if UNMAPPED in new_ids:
        objects = objects.take(np.flatnonzero(objects.class_ids != UNMAPPED))
    return sample.with_objects(objects)
