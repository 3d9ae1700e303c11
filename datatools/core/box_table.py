"""The boxes of many images in flat arrays, for vectorized checks."""

from collections.abc import Sequence

import numpy as np

from datatools.core.dataset import Sample


class BoxTable:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        objects = [sample.objects for sample in samples]
        self.box_counts = np.array(list(map(len, objects)), np.int64)
        self.image_indices = np.repeat(np.arange(len(samples)), self.box_counts)
        self.class_ids = np.frombuffer(b"".join(o.classes for o in objects), np.int64)
        self.xyxy = np.frombuffer(b"".join(o.boxes for o in objects)).reshape(-1, 4)
        self.box_sizes = self.xyxy[:, 2:] - self.xyxy[:, :2]
        image_sizes = np.array([(sample.width, sample.height) for sample in samples]).reshape(-1, 2)
        self.image_sizes = image_sizes[self.image_indices]  # one row per box
        self._offsets = self.box_counts.cumsum() - self.box_counts

    def scale_box_sizes(self, imgsz: int) -> np.ndarray:
        """Return box widths and heights with each image's longer side resized to `imgsz`."""
        return self.box_sizes * (imgsz / self.image_sizes.max(axis=1, keepdims=True))

    def locate_box(self, box_index: int) -> tuple[Sample, int]:
        """Return the sample that contains a box, and the box's row in that sample."""
        image_index = self.image_indices[box_index]
        return self.samples[image_index], int(box_index - self._offsets[image_index])
