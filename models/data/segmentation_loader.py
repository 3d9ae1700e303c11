"""Batches for a U-Net: square crops at about the photo's own scale, most of them on a label.

If the photos are too large for memory together, a window slides over them: each photo stays in it
for many crops, which amortizes its decoding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datatools.core.dataset import Sample
from datatools.models.config.recipes import Recipe
from datatools.models.data import augmentation, transforms
from datatools.models.data.augmentation import CLASSES_PER_BYTE
from datatools.models.data.decoding import read_sample
from datatools.models.data.loader import Batch, Loader, Shard
from datatools.models.data.mask_targets import FOREGROUND, IGNORE, PackedMasks, get_outlined_class_ids
from datatools.models.data.transforms import Matrix

WINDOW_BYTES = 2_000_000_000
_MAX_CROPS_PER_EPOCH = 2000
_AREA_FRACTION_PER_VISIT = 1 / 8  # cropped from a photo before the window advances by one
_FOREGROUND_PROBABILITY = 0.6
_RESAMPLING_PROBABILITY = 0.5  # The other crops keep the sharpness that inference sees.
_POINTS_PER_CLASS = 1000


@dataclass(frozen=True)
class MaskedImage:
    channels: Tensor  # uint8 (H, W, BGR and then the packed masks), at least as large as a canvas
    origin: NDArray[np.int64]  # (x, y) of the photo within that padding
    mean: float
    foreground_points: dict[int, NDArray[np.int64]]  # (x, y) on the objects of each class


def augment_segmentation_batch(
    canvases: Tensor, homographies: Tensor, colors: Tensor, pixel_centers: Tensor, class_count: int
) -> tuple[Tensor, Tensor]:
    """Return images (B, 3, S, S), and masks (B, C, S, S) of EMPTY, COVERED or UNKNOWN."""
    grid = augmentation.compute_sampling_grid(homographies, pixel_centers)
    images = augmentation.warp_images(canvases[..., :3], grid)
    masks = augmentation.warp_masks(canvases[..., 3:], grid, class_count)
    return augmentation.transform_colors(images, colors), masks


def count_crops_per_epoch(samples: Sequence[Sample], side: int) -> int:
    """As many as cover the images once, up to a limit."""
    total_area = sum(sample.width * sample.height for sample in samples)
    return min(math.ceil(total_area / side**2), _MAX_CROPS_PER_EPOCH)


class SegmentationLoader(Loader[MaskedImage]):
    def __init__(self, samples: Sequence[Sample], class_count: int, recipe: Recipe, shard: Shard) -> None:
        order = np.random.default_rng(recipe.seed).permutation(len(samples))
        self._samples, self._class_count = [samples[index] for index in order], class_count
        self._sizes = np.array([(sample.width, sample.height) for sample in self._samples])
        self._has_class = np.zeros((len(samples), class_count), bool)
        for row, sample in zip(self._has_class, self._samples, strict=True):
            row[get_outlined_class_ids(sample)] = True
        rotation = transforms.create_rotation(min(recipe.degrees, 45), 1 + recipe.scale)
        self._canvas_side = 2 * math.ceil(np.abs(rotation[0]).sum() * recipe.imgsz / 2) + 2
        self._channel_count = 3 + math.ceil(class_count / CLASSES_PER_BYTE)

        total_bytes = self._channel_count * self._sizes.clip(self._canvas_side).prod(1).sum()
        affordable = int(WINDOW_BYTES / total_bytes * len(samples))
        self._window_length = min(max(affordable, 2), len(samples))
        mean_area = self._sizes.prod(1).mean()
        self._crops_per_visit = math.ceil(_AREA_FRACTION_PER_VISIT * mean_area / recipe.imgsz**2)
        crop_count = count_crops_per_epoch(samples, recipe.imgsz)
        self.batch_count = math.ceil(crop_count / (shard.batch_size * shard.world_size))
        # Workers build consecutive batches at once, and the window advances between those.
        advance = math.ceil(shard.batch_size / self._crops_per_visit)
        working_set = self._window_length + advance * (min(recipe.workers, 16) + 1)
        super().__init__(recipe, shard, len(samples), total_bytes, working_set)

    def load_image(self, index: int) -> MaskedImage:
        sample = self._samples[index]
        pixels, coverage = read_sample(sample), PackedMasks(sample)
        mean = float(np.mean(cv2.mean(pixels)[:3]))
        x, y = origin = (self._canvas_side + 1 - self._sizes[index]).clip(0) // 2
        pixels = np.asarray(cv2.copyMakeBorder(pixels, y, y, x, x, cv2.BORDER_REFLECT))
        channels = np.full((*pixels.shape[:2], self._channel_count), IGNORE * 0b01010101, np.uint8)
        channels[..., :3] = pixels
        packed = channels[y : y + sample.height, x : x + sample.width, 3:]
        packed[:] = 0
        points = {}
        for class_id in set(sample.class_ids.tolist()):
            mask = coverage.unpack_mask(class_id)
            byte_index, slot = divmod(class_id, CLASSES_PER_BYTE)
            packed[..., byte_index] |= mask << 2 * slot
            if len(covered := np.flatnonzero(mask == FOREGROUND)):
                chosen = np.random.default_rng(0).choice(covered, _POINTS_PER_CLASS)
                points[class_id] = np.c_[chosen % sample.width, chosen // sample.width]
        return MaskedImage(torch.from_numpy(channels).to(self.storage_device), origin, mean, points)

    def build_batch(self, epoch: int, batch_index: int, schedule_fraction: float) -> Batch:
        rng = self.create_rng(epoch, batch_index)
        window = self._get_window(epoch * self.batch_count + batch_index)
        has_class, areas = self._has_class[window], self._sizes[window].prod(1)
        present, crops = np.flatnonzero(has_class.any(0)), []
        for _ in range(self.shard.batch_size):
            class_id, odds = None, areas
            if len(present) and rng.random() < _FOREGROUND_PROBABILITY:
                class_id = int(rng.choice(present))  # A rare class comes as often as a common one.
                odds = has_class[:, class_id]
            crops.append(self._sample_crop(rng.choice(window, p=odds / odds.sum()), class_id, rng))
        canvases, homographies, colors = zip(*crops, strict=True)
        arrays = np.stack(homographies), np.stack(colors), np.arange(self.recipe.imgsz) + 0.5
        return torch.stack(canvases), *(torch.from_numpy(a.astype(np.float32)) for a in arrays)

    def _get_window(self, step: int) -> NDArray[np.int64]:
        """Return the indices of the images that batch `step` draws on."""
        if self._window_length == self.image_count:
            return np.arange(self.image_count)
        start = step * self.shard.batch_size // self._crops_per_visit
        start += self.shard.rank * self.image_count // self.shard.world_size
        indices = (start + np.arange(self._window_length + self.worker_count)) % self.image_count
        self.prefetch_images(indices.tolist())
        return indices[: self._window_length]

    def _sample_crop(self, index: int, class_id: int | None, rng: np.random.Generator) -> tuple[Tensor, Matrix, Matrix]:
        """Return a canvas, homography and colour matrix. The crop shows `class_id`, if given."""
        recipe, image, size = self.recipe, self.get_image(int(index)), self._sizes[index]
        linear = transforms.sample_dihedral_transform(recipe, rng)  # from the crop to the photo
        if rng.random() < _RESAMPLING_PROBABILITY:
            angle, zoom = rng.uniform(-1, 1, 2)
            linear = linear @ transforms.create_rotation(angle * recipe.degrees, (1 + recipe.scale) ** zoom)
        if class_id in image.foreground_points:
            offset = linear @ rng.uniform(-0.4, 0.4, 2) * recipe.imgsz
            center = rng.choice(image.foreground_points[class_id]) + offset
        else:
            center = rng.uniform(0, size)
        # An integer centre lies between pixels, as the crop's does, so a flip needs no resampling.
        span = np.minimum(np.ceil(np.abs(linear).sum(1) * recipe.imgsz - 1e-6).astype(int), size)
        center = np.rint(center - span / 2).astype(int).clip(0, size - span) + span // 2
        center, side = center + image.origin, self._canvas_side
        x, y = corner = (center - side // 2).clip(0, size + 2 * image.origin - side)
        affine = transforms.create_affine(linear, center - corner - linear.sum(1) * recipe.imgsz / 2)
        homography = transforms.create_grid_normalization(side) @ affine
        return (image.channels[y : y + side, x : x + side], homography, self._sample_color(image, rng))

    def _sample_color(self, image: MaskedImage, rng: np.random.Generator) -> Matrix:
        exposure, contrast = 1 + rng.uniform(-1, 1, 2) * self.recipe.hsv_v
        saturation = 1 + rng.uniform(-1, 1) * self.recipe.hsv_s
        gains = exposure * contrast * (1 + rng.uniform(-1, 1, 3) * self.recipe.hsv_h)
        offset = (1 / contrast - 1) * image.mean
        return transforms.create_color_matrix(gains, saturation, offset=offset)
