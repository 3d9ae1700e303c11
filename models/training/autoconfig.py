"""`train auto`: chooses a detector's settings from the labels, the device and the time limit.

The device's speed is estimated from its type instead of timed, so a call always chooses the same.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from datatools.core.boxes import compute_box_iou
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.models.data.selection import Selection
from datatools.models.environment.devices import estimate_throughput


class BackboneOption(NamedTuple):
    name: str
    relative_cost: float  # of a training step
    bytes_per_pixel: int  # GPU memory for each input pixel of a batch, roughly


BACKBONES = (
    BackboneOption("timm/convnext_atto.d2_in1k", 1.0, 700),
    BackboneOption("timm/convnext_pico.d1_in1k", 1.7, 1000),
    BackboneOption("timm/convnext_tiny.in12k_ft_in1k", 4.0, 2000),
)

_DEFAULT_MINUTES = 30
_TARGET_OBJECT_SIDE = 22  # input pixels for the shorter side of a small object: nearly three cells
_MIN_TRAINED_IMAGES = 5000  # over a whole run
_MIN_EPOCHS, _MAX_EPOCHS = 12, 200
# Spare time beyond this many epochs goes into a larger input, and then a larger backbone.
_EPOCHS_BEFORE_LARGER_INPUT, _EPOCHS_BEFORE_LARGER_BACKBONE = 30, 60
_MIN_SIDE, _MAX_SIDE, _MAX_TILE_SIDE = 160, 960, 640  # of the input
_MIN_BATCH, _DEFAULT_BATCH, _MAX_BATCH = 8, 16, 64
_MIN_BATCHES_PER_EPOCH = 16  # on a GPU; a larger batch would leave too few updates
_BATCH_PIXELS_PER_MULTIPROCESSOR = 50_000  # which keep a GPU busy
_GPU_MEMORY_FRACTION = 0.6  # The rest is for the images and the weights.
_SPARSE_BOXES_PER_PHOTO, _SPARSE_BACKBONE_LR = 10, 0.1
_MAX_COMPARED_BOXES = 1000  # of a class in a photo
_DOMINANT_ORIENTATION_FRACTION = 0.8  # of a class's elongated objects


class AutoConfig:
    """Settings in `explicit` are kept, and the others are fitted to them."""

    def __init__(
        self, selection: Selection, explicit: Mapping[str, Any], device: torch.device, chooses_backbone: bool = True
    ) -> None:
        self.settings: dict[str, Any] = {}
        self.findings: list[Finding] = []
        self._explicit, self._photos = explicit, selection.train_photos
        self._box_sides = np.concatenate([p.xyxy[:, 2:] - p.xyxy[:, :2] for p in self._photos])
        self._gpu = torch.cuda.get_device_properties(device) if device.type == "cuda" else None
        if "minutes" not in explicit and "epochs" not in explicit:
            choice = f"At most {_DEFAULT_MINUTES} minutes"
            self._record(choice, "--minutes was not given", minutes=_DEFAULT_MINUTES)
        seconds = 60 * (explicit.get("minutes") or _DEFAULT_MINUTES)
        self._pixel_budget = seconds * estimate_throughput(device)
        self._choose_input_size(explicit.get("tile", selection.tile))

        chosen = self.settings | dict(explicit)
        self._input_pixels = chosen["imgsz"] ** 2
        tile = chosen.get("tile", selection.tile)
        tiles_per_photo = (p.width * p.height / tile**2 if tile else 1 for p in self._photos)
        self._epoch_images = sum(max(tile_count, 1) for tile_count in tiles_per_photo)
        self.backbone = self._choose_backbone() if chooses_backbone else BACKBONES[0]
        self._choose_batch()
        if device.type == "cpu":
            reason = "they cost a CPU the most, and have the least to learn"
            self._record("The backbone's first layers stay fixed", reason, backbone_frozen=8)
        self._choose_epochs(len(selection.dataset.without_tiles().subset("train").samples))
        self._choose_backbone_lr()
        self._choose_augmentation()
        self._choose_iou_threshold()

    def _record(self, choice: str, reason: str, **settings: Any) -> None:
        if settings.keys().isdisjoint(self._explicit):
            self.settings |= settings
            self.findings.append(report_choice(choice, reason))

    def _choose_input_size(self, tile: int | None) -> None:
        """`tile` is 0 if the user asks for no tiles, and None if that is open."""
        photos, budget, short_sides = self._photos, self._pixel_budget, self._box_sides.min(axis=1)
        max_side = min(max(math.sqrt(budget / _MIN_TRAINED_IMAGES), _MIN_SIDE), _MAX_SIDE)
        small_side = float(np.quantile(short_sides, 0.25))
        reason = f"a quarter of the objects are under {small_side:.0f} px wide"
        if tile:
            required = max(tile * _TARGET_OBJECT_SIDE / small_side, _MIN_SIDE)
            side = _round_to_stride(min(required, tile, max_side))
            self._record(f"The tiles of {tile} px, seen at {side} px", reason, imgsz=side)
            return
        photo_sides = np.array([max(photo.width, photo.height) for photo in photos])
        photo_side = float(np.median(photo_sides))
        reason += f", in photos of {photo_side:.0f} px"
        area = sum(photo.width * photo.height for photo in photos)
        scale = min(_TARGET_OBJECT_SIDE / small_side, math.sqrt(budget / _MIN_EPOCHS / area), 1)
        side = _round_to_stride(min(max_side, _MAX_TILE_SIDE))
        objects_fit_tile = np.median(self._box_sides.max(axis=1)) * scale <= side / 2
        if tile is None and photo_side * scale > 1.5 * max_side and objects_fit_tile:
            tile = round(side / scale)
            self._record(f"Tiles of {tile} px, seen at {side} px", reason, tile=tile, imgsz=side)
            return
        # Photos of all sizes are scaled to one side, so an object's fraction of its photo counts.
        fractions = short_sides / np.repeat(photo_sides, [len(photo.objects) for photo in photos])
        required = min(_TARGET_OBJECT_SIDE / np.quantile(fractions, 0.25), photo_side)
        affordable = min(math.sqrt(budget / _EPOCHS_BEFORE_LARGER_INPUT / len(photos)), 1.3 * photo_side)
        side = _round_to_stride(min(max(required, min(affordable, 2 * required), _MIN_SIDE), max_side))
        if required > 1.1 * side and max_side < _MAX_SIDE:
            reason += ". More --minutes would allow a larger input"
        self._record(f"Whole photos, seen at {side} px", reason, imgsz=side)

    def _choose_backbone(self) -> BackboneOption:
        """On a GPU, the largest that leaves time for ample epochs and memory for a batch."""
        affordable_epochs = self._pixel_budget / self._input_pixels / self._epoch_images
        feasible = [
            option
            for option in BACKBONES
            if self._gpu
            and affordable_epochs / option.relative_cost >= _EPOCHS_BEFORE_LARGER_BACKBONE
            and self._get_max_batch(option) >= self._explicit.get("batch", _MIN_BATCH)
        ]
        backbone = feasible[-1] if feasible else BACKBONES[0]
        reason = "a pretrained backbone needs far fewer photos, and this one is the fastest"
        if backbone != BACKBONES[0]:
            reason = "it is the largest pretrained backbone that fits the time and the GPU's memory"
        self._record(f"YOLOv8n's neck on the backbone {backbone.name.partition('/')[2]}", reason)
        return backbone

    def _get_max_batch(self, backbone: BackboneOption) -> float:
        assert self._gpu
        image_bytes = backbone.bytes_per_pixel * self._input_pixels
        return _GPU_MEMORY_FRACTION * self._gpu.total_memory / image_bytes

    def _choose_batch(self) -> None:
        image_count = self._pixel_budget / self._input_pixels / self.backbone.relative_cost
        batch = _MIN_BATCH if image_count < 4 * _MIN_TRAINED_IMAGES else _DEFAULT_BATCH
        reason = f"there is time for about {round(image_count, -2):,.0f} images"
        if self._gpu:
            pixels = _BATCH_PIXELS_PER_MULTIPROCESSOR * self._gpu.multi_processor_count
            useful = min(pixels / self._input_pixels, self._epoch_images / _MIN_BATCHES_PER_EPOCH)
            limit = min(max(useful, batch), self._get_max_batch(self.backbone), _MAX_BATCH)
            batch = 2 ** max(int(math.log2(limit)), 1)
            reason += ", and that size suits the GPU and the number of photos"
        self._record(f"Batches of {batch}", reason, batch=batch)
        self.settings["nbs"] = self._explicit.get("batch", batch)

    def _choose_epochs(self, image_count: int) -> None:
        """`image_count` includes the variants."""
        epochs = max(round(_MAX_EPOCHS * len(self._photos) / image_count), _MIN_EPOCHS)
        reason = f"that shows each of {pluralize(len(self._photos), 'photo')} {_MAX_EPOCHS} times"
        self._record(f"At most {epochs} epochs", reason, epochs=epochs)
        epochs = self._explicit.get("epochs", epochs)
        self.settings |= {"warmup_epochs": round(0.04 * epochs, 2), "close_mosaic": epochs // 10}

    def _choose_backbone_lr(self) -> None:
        """Few boxes in a batch give noisy gradients, which overwrite the pretrained features."""
        if (boxes_per_photo := len(self._box_sides) / len(self._photos)) < _SPARSE_BOXES_PER_PHOTO:
            reason = f"a photo has only {boxes_per_photo:.1f} boxes on average"
            self._record("A low learning rate for the backbone", reason, backbone_lr=_SPARSE_BACKBONE_LR)

    def _choose_augmentation(self) -> None:
        """A rotated object of a class such as "stirrup" would look like one of another class."""
        class_ids = np.concatenate([photo.class_ids for photo in self._photos])
        widths, heights = self._box_sides.T
        wide, tall = (np.bincount(class_ids, weights=mask) for mask in (widths > 2 * heights, heights > 2 * widths))
        is_elongated = wide + tall >= np.maximum(np.bincount(class_ids) / 3, 10)
        is_oriented = np.maximum(wide, tall) > _DOMINANT_ORIENTATION_FRACTION * (wide + tall)
        if (is_elongated & is_oriented).any():
            self._record("Flips, but no turns", "a class mostly lies one way", turns=0)
        else:
            self._record("Flips and quarter turns", "no class mostly lies one way", turns=0.5)

    def _choose_iou_threshold(self) -> None:
        """A defect has no sharp border, so a model predicts it several times with loose boxes."""
        max_ious = []
        for photo in self._photos:
            for class_id in np.unique(photo.class_ids):
                boxes = photo.xyxy[photo.class_ids == class_id][:_MAX_COMPARED_BOXES]
                max_ious.append((compute_box_iou(boxes, boxes) - np.eye(len(boxes))).max(axis=1))
        label_iou = float(np.quantile(np.concatenate(max_ious), 0.99))
        threshold = round(min(max(label_iou + 0.15, 0.5), 0.9), 2)
        reason = f"99% of the labels overlap another of their class by {label_iou:.2f} at most"
        self._record(f"Boxes with an IoU over {threshold} are one object", reason, iou=threshold)


def report_choice(choice: str, reason: str) -> Finding:
    return Finding("chosen", "note", (), f"{choice}: {reason}.")


def _round_to_stride(side: float) -> int:
    return max(round(side / 32), 2) * 32
