"""What the labels tell a run before it starts."""

from collections.abc import Iterator, Sequence

import numpy as np

from datatools.core.boxes import compute_box_areas
from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.models.data.mask_targets import check_missing_outlines, get_outlined_class_ids
from datatools.models.data.selection import Selection
from datatools.models.nets.model_file import LabelStatistics

# Beyond these, an error of one pixel is a miss.
MIN_SIDE = 2
MAX_ASPECT = 100
_MAX_SLIVER_FRACTION = 0.05


def compute_label_statistics(selection: Selection, imgsz: int) -> LabelStatistics:
    class_ids = np.concatenate([sample.class_ids for sample in selection.train])
    areas = np.concatenate([compute_box_areas(sample.xyxy) for sample in selection.train])
    areas_by_class = (areas[class_ids == class_id] for class_id in range(len(selection.dataset.names)))
    return LabelStatistics(
        images=len(selection.train),
        boxes=np.bincount(class_ids, minlength=len(selection.dataset.names)).tolist(),
        densest=max(len(sample.class_ids) for sample in selection.dataset.samples),
        too_small=sum(_count_small_boxes(sample, imgsz) for sample in selection.train),
        small_areas=[round(float(np.quantile(a, 0.1)), 1) if len(a) else 0 for a in areas_by_class],
    )


def count_boxes_per_image(statistics: LabelStatistics) -> list[float]:
    """Of each class. One box is added, so that an absent class is rare but not impossible."""
    return [(boxes + 1) / statistics.images for boxes in statistics.boxes]


def check_box_labels(selection: Selection, statistics: LabelStatistics, imgsz: int) -> Iterator[Finding]:
    # Tiles always show a few slivers of objects that other tiles show whole.
    if statistics.too_small > (_MAX_SLIVER_FRACTION * sum(statistics.boxes) if selection.tile else 0):
        tiling = "" if selection.tile else ", run `datatools tile`,"
        yield Finding(
            "boxes-too-small",
            "warning",
            tuple({image.file: 0 for image in selection.train if _count_small_boxes(image, imgsz)}),
            f"{statistics.too_small:,} of {pluralize(sum(statistics.boxes), 'box')} are"
            " hard to learn: "
            f"at --imgsz {imgsz} they are at most {MIN_SIDE} pixels wide, or {MAX_ASPECT} times as "
            f"long as wide. Raise --imgsz{tiling} or try `datatools train unet`.",
        )
    names = selection.dataset.names
    if absent := [name for name, boxes in zip(names, statistics.boxes, strict=True) if not boxes]:
        message = f"Train has no box of {', '.join(absent)}, so the model cannot learn to find any."
        yield Finding("class-not-in-train", "warning", (), f"{message} Label some, or split again.")


def _count_small_boxes(sample: Sample, imgsz: int) -> int:
    sides = (sample.xyxy[:, 2:] - sample.xyxy[:, :2]) * imgsz / max(sample.width, sample.height)
    short, long = sides.min(axis=1), sides.max(axis=1)
    return int(((short <= MIN_SIDE) | (long >= MAX_ASPECT * short)).sum())


def check_mask_labels(selection: Selection) -> Iterator[Finding]:
    """Raise if there is nothing to learn from, or to validate on."""
    train_classes = _get_outlined_classes(selection.train)
    if not train_classes and not _get_outlined_classes(selection.val):
        raise DatatoolsError(
            "The labels are boxes alone. A U-Net learns which pixels belong to an object, and a box"
            " does not say that. Label with polygons or masks, or train a detector:"
            " `datatools train auto`."
        )
    if not train_classes or not _get_outlined_classes(selection.val):
        raise DatatoolsError(
            f"The {'val' if train_classes else 'train'} split has boxes alone, and a U-Net needs"
            " outlines in both train and val. Outline more photos, or split again."
        )
    yield from check_missing_outlines([*selection.train, *selection.val])
    names = selection.dataset.names
    if absent := [name for class_id, name in enumerate(names) if class_id not in train_classes]:
        message = f"Train has no outline of {', '.join(absent)}, so the model cannot learn any."
        yield Finding("class-not-in-train", "warning", (), f"{message} Outline some, or split again.")


def _get_outlined_classes(images: Sequence[Sample]) -> set[int]:
    return {class_id for image in images for class_id in get_outlined_class_ids(image).tolist()}
