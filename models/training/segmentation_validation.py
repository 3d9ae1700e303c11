"""Validates a U-Net with the sliding windows and pixel counts of `eval`.

Thirty large photos would take longer than an epoch. So of a large val split, a fixed sample of
windows is scored, half of which show labels if there are enough.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from datatools.core.dataset import Sample
from datatools.core.outlines import Window
from datatools.io.images import Pixels
from datatools.models.data.decoding import read_sample
from datatools.models.data.mask_targets import FOREGROUND, PackedMasks
from datatools.models.evaluation.segmentation.metrics import (
    PixelCounts,
    compute_fitness,
    compute_pixel_metrics,
    sweep_thresholds,
)
from datatools.models.evaluation.segmentation.thresholds import find_best_level
from datatools.models.prediction.runtimes import Forward
from datatools.models.prediction.sliding_window import WINDOW_PX, predict_strips
from datatools.models.training.task import ValidationResult
from datatools.runtime.parallel import map_locally

MAX_PIXELS = 32 * WINDOW_PX**2


@dataclass(frozen=True)
class _Crop:
    pixels: Pixels
    masks: np.ndarray  # (classes, height, width)

    def count_pixels(self, forward: Forward) -> PixelCounts:
        """(classes, threshold levels, kinds)."""
        outputs = predict_strips(forward, (WINDOW_PX, WINDOW_PX), True, self.pixels)
        width = self.pixels.shape[1]
        return sweep_thresholds(outputs, lambda class_id, box: self.masks[class_id, :, box[0] : box[2]], width)


class SegmentationValidator:
    def __init__(self, photos: Sequence[Sample], class_names: Sequence[str]) -> None:
        def crop_photo(item: tuple[Sample, list[Window]]) -> list[_Crop]:
            photo, windows = item
            pixels, coverage = read_sample(photo), PackedMasks(photo)
            return [
                _Crop(
                    pixels[box[1] : box[3], box[0] : box[2]].copy(),
                    np.stack([coverage.unpack_mask(index, box) for index in range(len(class_names))]),
                )
                for box in windows
            ]

        self._class_names = class_names
        groups = map_locally(crop_photo, list(_select_windows(photos).items()), "Reading val")
        self.crops = [crop for group in groups for crop in group]

    def validate(self, forward: Forward) -> ValidationResult:
        """Score each class at its best threshold."""
        by_crop = map_locally(lambda crop: crop.count_pixels(forward), self.crops, "Validating")
        counts = np.array([levels[find_best_level(levels) or -1] for levels in np.sum(by_crop, axis=0)])
        metrics, fitnesses = compute_pixel_metrics(counts), compute_fitness(counts)
        classes = {
            name: {key: round(float(values[class_id]), 5) for key, values in metrics.items()}
            for class_id, name in enumerate(self._class_names)
            if not np.isnan(fitnesses[class_id])
        }
        overall = {key: round(float(np.nanmean(values)), 5) for key, values in metrics.items()}
        scores: dict[str, Any] = {"metrics": overall, "classes": classes}
        columns = {f"metrics/{key}": value for key, value in overall.items()}
        summary = {"F1": overall["f1"], "IoU": overall["iou"]}
        return ValidationResult(float(np.nanmean(fitnesses)), scores, columns, summary)


def _select_windows(photos: Sequence[Sample]) -> dict[Sample, list[Window]]:
    if sum(photo.width * photo.height for photo in photos) <= MAX_PIXELS:
        return {photo: [(0, 0, photo.width, photo.height)] for photo in photos}
    windows = [w for group in map_locally(_list_windows, photos, "Reading val") for w in group]
    shuffled = [windows[index] for index in np.random.default_rng(0).permutation(len(windows))]
    # Round-robin over the classes, interleaved with arbitrary windows.
    ranks: dict[int, int] = {}
    for class_id in {class_id for _, _, class_ids in windows for class_id in class_ids}:
        matching = (i for i, (_, _, class_ids) in enumerate(shuffled) if class_id in class_ids)
        for rank, index in enumerate(matching):
            ranks[index] = min(rank, ranks.get(index, rank))
    labelled = sorted(ranks, key=lambda index: (ranks[index], index))
    order = [index for pair in zip(labelled, range(len(windows)), strict=False) for index in pair]
    selected: dict[Sample, list[Window]] = {}
    remaining_pixels = MAX_PIXELS
    for index in dict.fromkeys([*order, *range(len(windows))]):
        photo, (x1, y1, x2, y2), _ = shuffled[index]
        if (remaining_pixels := remaining_pixels - (x2 - x1) * (y2 - y1)) < 0:
            break
        selected.setdefault(photo, []).append((x1, y1, x2, y2))
    return selected


def _list_windows(photo: Sample) -> list[tuple[Sample, Window, list[int]]]:
    """Return the cells of a grid, each with the class ids that it shows."""
    coverage = PackedMasks(photo)
    grid = [
        (x, y, min(x + WINDOW_PX, photo.width), min(y + WINDOW_PX, photo.height))
        for y in range(0, photo.height, WINDOW_PX)
        for x in range(0, photo.width, WINDOW_PX)
    ]
    return [(photo, box, [c for c in coverage.classes if FOREGROUND in coverage.unpack_mask(c, box)]) for box in grid]
