"""Batches for a detector: mosaic, a random homography, mixup, CutMix and colour, as in Ultralytics.

The host lays out the mosaics, draws the parameters and moves the boxes, so it knows how many boxes
remain without asking the device. `augment_detection_batch` then computes the pixels.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor

from datatools.core.dataset import Sample
from datatools.models.config.recipes import Recipe
from datatools.models.data import augmentation, transforms
from datatools.models.data.box_labels import BoxRows, clip_boxes, pack_labels, transform_boxes
from datatools.models.data.decoding import get_decode_side, read_sample
from datatools.models.data.loader import Batch, Loader, Shard
from datatools.models.data.transforms import Matrix
from datatools.models.losses.assigner import Labels

# An image is mixed with ones that came shortly before it, which a streaming loader still caches.
_PARTNER_WINDOW = 128
_QUADRANTS = np.array([(1, 1), (0, 1), (1, 0), (0, 0)])  # 1: the image ends at the mosaic's centre
_MIXUP_CONCENTRATION = 32
_CUTMIX_ATTEMPTS = 3


class DetectionBatch(NamedTuple):
    """With mixup or CutMix, the second images follow the first in `canvases` and `homographies`."""

    canvases: Tensor  # uint8 (B or 2B, side, side, BGR)
    homographies: Tensor  # (B or 2B, 3, 3)
    blends: Tensor  # (B, 5)
    color_matrices: Tensor  # (B, 3, 4)
    pixel_centers: Tensor  # (S,), whose length sets the size of the output
    boxes: Tensor
    class_ids: Tensor
    image_indices: Tensor


def augment_detection_batch(*tensors: Tensor) -> tuple[Tensor, Labels]:
    batch = DetectionBatch(*tensors)
    grid = augmentation.compute_sampling_grid(batch.homographies, batch.pixel_centers)
    images = augmentation.warp_images(batch.canvases, grid)
    if len(images) > len(batch.blends):
        first, second = images.chunk(2)
        images = augmentation.blend_images(first, second, batch.blends, batch.pixel_centers)
    labels = Labels(batch.boxes, batch.class_ids, batch.image_indices)
    return augmentation.transform_colors(images, batch.color_matrices), labels


class DetectionLoader(Loader[Tensor]):
    def __init__(self, samples: Sequence[Sample], recipe: Recipe, shard: Shard, stride: int) -> None:
        self._samples, self._stride = samples, stride
        sizes = np.array([(sample.width, sample.height) for sample in samples])
        self._sizes = (sizes * recipe.imgsz / sizes.max(1, keepdims=True)).round().clip(1).astype(int)
        self._rows = [
            np.c_[sample.xyxy * np.tile(scale, 2), sample.class_ids]
            for sample, scale in zip(samples, self._sizes / sizes, strict=True)
        ]
        self._batch_size = min(shard.batch_size, math.ceil(len(samples) / shard.world_size))
        self.batch_count = math.ceil(len(samples) / (self._batch_size * shard.world_size))
        self._order = -1, np.zeros(0, int)
        working_set = _PARTNER_WINDOW + self._batch_size * (min(recipe.workers, 16) + 1)
        super().__init__(recipe, shard, len(samples), 3 * self._sizes.prod(1).sum(), working_set)

    def load_image(self, index: int) -> Tensor:
        sample = self._samples[index]
        pixels = read_sample(sample, get_decode_side(sample, self.recipe.imgsz))
        resized = cv2.resize(pixels, self._sizes[index].tolist(), interpolation=cv2.INTER_LINEAR)
        return torch.from_numpy(resized).to(self.storage_device)

    def build_batch(self, epoch: int, batch_index: int, schedule_fraction: float) -> Batch:
        recipe, rng, batch_size = self.recipe, self.create_rng(epoch, batch_index), self._batch_size
        is_mixing = (1 - schedule_fraction) * recipe.epochs > recipe.close_mosaic + 1e-6
        mosaic_probability = recipe.mosaic * is_mixing
        layer_count = 2 if is_mixing and (recipe.mixup or recipe.cutmix) else 1
        side = self._sample_output_side(rng)

        order = self._get_order(epoch)
        positions = batch_index * batch_size + np.arange(batch_size)
        distances = rng.integers(min(_PARTNER_WINDOW, len(order)), size=(layer_count, batch_size, 4))
        distances[0, :, 0] = 0
        groups = order[(positions[:, None] - distances) % len(order)].reshape(-1, 4).tolist()
        groups = [group if rng.random() < mosaic_probability else group[:1] for group in groups]
        self.prefetch_images(index for group in groups for index in group)

        canvas_side = recipe.imgsz * (2 if mosaic_probability else 1)
        shape = len(groups), canvas_side, canvas_side, 3
        canvases = self.get_image(groups[0][0]).new_full(shape, augmentation.FILL_VALUE)
        homographies = [self._sample_homography(canvas_side, side, rng) for _ in groups]
        rows = [
            transform_boxes(self._paste_images(canvas, group, rng), homography, canvas_side, side)
            for canvas, group, homography in zip(canvases, groups, homographies, strict=True)
        ]
        blends = np.zeros((batch_size, 5))
        for index, second in enumerate(rows[batch_size:]):
            blends[index], added = self._sample_blend(rows[index], second, side, rng)
            rows[index] = np.concatenate([rows[index], added])

        jitters = rng.uniform(-1, 1, (batch_size, 3)) * (recipe.hsv_v, recipe.hsv_s, recipe.hsv_h)
        colors = [transforms.create_color_matrix(1 + v, 1 + s, h) for v, s, h in jitters]
        inverses = transforms.create_grid_normalization(canvas_side) @ np.linalg.inv(homographies)
        arrays = inverses, blends, np.stack(colors), np.arange(side) + 0.5
        parameters = (torch.from_numpy(array.astype(np.float32)) for array in arrays)
        return canvases, *parameters, *pack_labels(rows[:batch_size])

    def _get_order(self, epoch: int) -> np.ndarray:
        """This process's images. The first ones repeat, to fill the last batch."""
        cached_epoch, order = self._order
        if cached_epoch != epoch:
            shuffled = np.random.default_rng([self.recipe.seed, epoch]).permutation(self.image_count)
            shape = self.batch_count * self._batch_size, self.shard.world_size
            order = np.resize(shuffled, shape)[:, self.shard.rank]
            self._order = epoch, order
        return order

    def _sample_output_side(self, rng: np.random.Generator) -> int:
        factor = 1 + rng.uniform(-1, 1) * self.recipe.multi_scale
        side = round(self.recipe.imgsz * factor / self._stride) * self._stride
        return max(side, min(2 * self._stride, self.recipe.imgsz))

    def _paste_images(self, canvas: Tensor, group: list[int], rng: np.random.Generator) -> BoxRows:
        """Centre one image on `canvas`, or join four at a random point. Return their boxes."""
        side = len(canvas)
        if len(group) == 1:
            origins = (side - self._sizes[group]) // 2
        else:
            group = rng.permutation(group).tolist()
            origins = rng.integers(side // 4, 3 * side // 4, 2) - self._sizes[group] * _QUADRANTS
        rows = []
        for index, (x, y) in zip(group, origins.tolist(), strict=True):
            part = self.get_image(index)[max(-y, 0) : side - y, max(-x, 0) : side - x]
            top, left = max(y, 0), max(x, 0)
            canvas[top : top + part.shape[0], left : left + part.shape[1]] = part
            rows.append(self._rows[index] + (x, y, x, y, 0))
        return np.concatenate(rows)

    def _sample_homography(self, canvas_side: int, side: int, rng: np.random.Generator) -> Matrix:
        """From the canvas to the output."""
        recipe, noise = self.recipe, rng.uniform(-1, 1, 8)
        perspective = np.eye(3)
        perspective[2, :2] = noise[:2] * recipe.perspective
        scale = max(1 + noise[2] * recipe.scale, 0.01) * side / recipe.imgsz
        shear_x, shear_y = np.tan(np.radians(noise[3:5] * recipe.shear))
        linear = transforms.sample_dihedral_transform(recipe, rng) @ [[1, shear_x], [shear_y, 1]]
        linear = linear @ transforms.create_rotation(noise[5] * recipe.degrees, scale)
        affine = transforms.create_affine(linear, (0.5 + noise[6:] * recipe.translate) * side)
        return affine @ perspective @ transforms.create_affine(offset=-canvas_side / 2)

    def _sample_blend(
        self, first: BoxRows, second: BoxRows, side: int, rng: np.random.Generator
    ) -> tuple[Sequence[float], BoxRows]:
        """Return a row of `blends`, and the boxes that the second image adds."""
        if rng.random() < self.recipe.mixup:
            return (0, 0, side, side, rng.beta(_MIXUP_CONCENTRATION, _MIXUP_CONCENTRATION)), second
        for _ in range(_CUTMIX_ATTEMPTS * (rng.random() < self.recipe.cutmix)):
            center, half_side = rng.uniform(0, side, 2), side / 2 * math.sqrt(rng.random())
            window = np.r_[center - half_side, center + half_side].round().clip(0, side)
            added = clip_boxes(second, window)
            if len(added) and not len(clip_boxes(first, window, min_visible_fraction=0)):
                return (*window, 1), added
        return (0,) * 5, second[:0]
