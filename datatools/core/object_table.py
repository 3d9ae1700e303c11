"""Objects as a table of NumPy columns, for pandas and Polars."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from datatools.core.objects import Objects

Columns = dict[str, NDArray[Any]]


def build_object_table(per_image: Sequence[Objects], names: Sequence[str], **image_columns: Sequence[str]) -> Columns:
    """Return one row per object. Each of `image_columns` has one value per image."""
    lengths = np.array([len(objects) for objects in per_image], int)
    class_ids = np.concatenate([np.empty(0, int), *(objects.class_ids for objects in per_image)])
    x1, y1, x2, y2 = np.concatenate([np.empty((0, 4)), *(objects.xyxy for objects in per_image)]).T
    scores = (objects.confidences or [np.nan] * len(objects) for objects in per_image)
    return {
        **{name: np.array(values, object).repeat(lengths) for name, values in image_columns.items()},
        "object": np.array([object_id for objects in per_image for object_id in objects.ids], int),
        "class": np.array(names, object)[class_ids],
        "class_id": class_ids,
        **{"x1": x1, "y1": y1, "x2": x2, "y2": y2, "width": x2 - x1, "height": y2 - y1},
        "score": np.concatenate([[], *scores]),
    }
