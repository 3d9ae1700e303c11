"""Image and box counts per class and split."""

from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from datatools.core.dataset import SPLITS, UNSPLIT, Sample
from datatools.core.display import Displayable


@dataclass(frozen=True)
class ValueSummary:
    least: float
    median: float
    most: float


@dataclass(frozen=True)
class SplitCounts:
    photos: int
    tiles: int
    # Photos, tiles and variants. The counts below exclude tiles, because tiles duplicate and crop
    # their photo's objects.
    images: int
    backgrounds: int
    boxes: int
    boxes_per_image: ValueSummary | None


@dataclass(frozen=True)
class ClassCounts:
    name: str
    boxes: dict[str, int]  # by split
    images: dict[str, int]
    width: ValueSummary | None  # of its boxes, in pixels
    height: ValueSummary | None


@dataclass(frozen=True)
class DatasetStatistics(Displayable):
    splits: dict[str, SplitCounts]
    total: SplitCounts
    classes: list[ClassCounts]


def compute_statistics(names: Sequence[str], samples: Iterable[Sample]) -> DatasetStatistics:
    """Compute counts in a single pass over `samples`, retaining a few numbers per sample."""
    split_names = (*SPLITS, UNSPLIT)
    split_ids, is_photo, lengths = bytearray(), bytearray(), array("q")
    classes, corners = array("q"), array("d")
    windows: Counter[str] = Counter()  # per split; includes variants of tiles
    tiles: Counter[str] = Counter()
    for sample in samples:
        if sample.window:
            windows[sample.split] += 1
            tiles[sample.split] += sample.is_tile
            continue
        split_ids.append(split_names.index(sample.split))
        is_photo.append(sample.variant is None)
        lengths.append(len(sample.objects))
        classes.extend(sample.objects.classes)
        corners.extend(sample.objects.boxes)
    image_splits, photos, per_image, class_ids = map(np.asarray, (split_ids, is_photo, lengths, classes))
    xyxy = np.asarray(corners).reshape(-1, 4)
    image_indices = np.repeat(np.arange(len(per_image)), per_image)

    splits, boxes, images = {}, {}, {}
    for split_id in np.unique(image_splits):
        split, in_split = split_names[split_id], image_splits == split_id
        splits[split] = _build_split_counts(photos[in_split], per_image[in_split], tiles[split], windows[split])
        box_in_split = in_split[image_indices]
        boxes[split] = np.bincount(class_ids[box_in_split], minlength=len(names))
        present_classes = np.unique(image_indices[box_in_split] * len(names) + class_ids[box_in_split]) % max(
            len(names), 1
        )
        images[split] = np.bincount(present_classes, minlength=len(names))
    class_counts = []
    for index, name in enumerate(names):
        x1, y1, x2, y2 = xyxy[class_ids == index].T
        box_counts, image_counts = ({s: int(n[index]) for s, n in t.items()} for t in (boxes, images))
        class_counts.append(
            ClassCounts(name, box_counts, image_counts, _summarize_values(x2 - x1), _summarize_values(y2 - y1))
        )
    return DatasetStatistics(
        splits, _build_split_counts(photos, per_image, tiles.total(), windows.total()), class_counts
    )


def _build_split_counts(
    is_photo: np.ndarray, box_counts: np.ndarray, tile_count: int, window_count: int
) -> SplitCounts:
    backgrounds = int((box_counts == 0).sum())
    images = len(box_counts) + window_count
    return SplitCounts(
        int(is_photo.sum()), tile_count, images, backgrounds, int(box_counts.sum()), _summarize_values(box_counts)
    )


def _summarize_values(values: ArrayLike) -> ValueSummary | None:
    if not np.size(values):
        return None
    return ValueSummary(*np.percentile(np.asarray(values), (0, 50, 100)).round(1).tolist())
