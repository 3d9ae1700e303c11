"""Per-class masks of an image, rasterized from its labels or predictions."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.formats.rasterize import rasterize_object

ClassMask = NDArray[np.uint8]  # (H, W) of BACKGROUND, FOREGROUND or IGNORE

BACKGROUND, FOREGROUND = 0, 1
IGNORE = 2  # inside a box without an outline, where the object's pixels are unknown


class PackedMasks:
    """Bit-packed masks, stored only for the classes that occur in the sample."""

    def __init__(self, sample: Sample) -> None:
        self.width, self.height = sample.width, sample.height
        shapes = defaultdict(list)
        for class_id, shape in zip(sample.objects.classes, sample.objects.list_shapes(), strict=True):
            shapes[class_id, IGNORE if shape[1] is None else FOREGROUND].append(shape)
        self._bits: dict[tuple[int, int], NDArray[np.uint8]] = {}
        for key, group in shapes.items():
            mask = np.zeros((self.height, self.width), np.uint8)
            for box, outline in group:
                left, top, patch = rasterize_object(box, outline, self.width, self.height)
                mask[top : top + patch.shape[0], left : left + patch.shape[1]] |= patch
            self._bits[key] = np.packbits(mask, axis=1)

    @property
    def classes(self) -> list[int]:
        """Ids of the classes that have foreground pixels."""
        return sorted(class_id for class_id, value in self._bits if value == FOREGROUND)

    def unpack_mask(self, class_id: int, box: tuple[int, int, int, int] | None = None) -> ClassMask:
        """Return the mask of `class_id`, cropped to the xyxy `box` if one is given."""
        x1, y1, x2, y2 = box or (0, 0, self.width, self.height)
        mask = np.zeros((y2 - y1, x2 - x1), np.uint8)
        for value in (IGNORE, FOREGROUND):
            if (bits := self._bits.get((class_id, value))) is not None:
                unpacked = np.unpackbits(bits[y1:y2, x1 // 8 : -(-x2 // 8)], axis=1)
                mask[unpacked[:, x1 % 8 :][:, : x2 - x1].view(bool)] = value
        return mask


def get_outlined_class_ids(sample: Sample) -> NDArray[np.int64]:
    """Return the class id of each object that has an outline."""
    return sample.class_ids[np.array([outline is not None for outline in sample.outlines()], bool)]


def check_missing_outlines(images: Sequence[Sample]) -> list[Finding]:
    files = tuple(s.file for s in images if s.variant is None and None in s.outlines())
    message = (
        "some objects have a box but no outline. Inside those boxes, their class is ignored in"
        " training and scoring. Draw their outlines to use them."
    )
    return [Finding("boxes-without-outlines", "warning", files, message)] if files else []
