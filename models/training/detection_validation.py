"""Validates a detector with the inputs, NMS and metrics of `eval`, and computes its val loss."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datatools.core.boxes import Boxes
from datatools.core.cropping import ObjectCropper
from datatools.core.dataset import Sample
from datatools.core.tiles import compute_tile_grid
from datatools.io.images import Pixels
from datatools.models.config.recipes import Recipe
from datatools.models.data.box_labels import BoxRows, pack_labels
from datatools.models.data.decoding import get_decode_side, read_sample
from datatools.models.data.loader import Shard
from datatools.models.environment.devices import get_available_memory
from datatools.models.evaluation.evaluator import Predictions, Scores
from datatools.models.evaluation.thresholds import choose_thresholds
from datatools.models.losses.assigner import Labels
from datatools.models.losses.detection import DetectionLoss
from datatools.models.nets.detection import Network
from datatools.models.nets.model_file import ModelCard
from datatools.models.prediction.detector import MIN_SCORE, decode_sample, get_detection_limit
from datatools.models.prediction.postprocessing import select_objects
from datatools.models.prediction.preprocessing import Size, letterbox_image, trim_input_size
from datatools.models.prediction.tile_merging import merge_tiles
from datatools.models.training.task import ValidationResult
from datatools.runtime.parallel import map_locally

_METRIC_TITLES = {"precision": "precision", "recall": "recall", "map50": "mAP50", "map50_95": "mAP50-95"}

ImageReader = Callable[[Sample], Pixels]


def get_tile_windows(photo: Sample, tile_side: int | None) -> NDArray[np.int64]:
    size = photo.width, photo.height
    return compute_tile_grid(size, (tile_side, tile_side) if tile_side else size)


class DetectionValidator:
    def __init__(
        self,
        network: Network,
        photos: Sequence[Sample],
        card: ModelCard,
        recipe: Recipe,
        shard: Shard,
        loss: DetectionLoss,
        loss_names: Sequence[str],
    ) -> None:
        self._network, self._photos, self._card, self._shard = network, photos, card, shard
        self._loss, self._loss_names, self._losses = loss, loss_names, list[Tensor]()
        view_count = sum(len(get_tile_windows(photo, card.tile)) for photo in photos)
        required_bytes = 3 * card.imgsz**2 * view_count
        self._is_cached = recipe.cache and required_bytes < get_available_memory() / 4
        self._letterboxed: dict[str, tuple[Pixels, Boxes]] = {}  # by the name of a photo or tile

    def validate(self) -> ValidationResult:
        photos, names, self._losses = self._photos, tuple(self._card.classes), []
        if self._card.tile:
            detections = list(map(self._detect_in_tiles, photos))
        else:
            imgsz = self._card.imgsz
            detections = self._detect(photos, lambda s: read_sample(s, get_decode_side(s, imgsz)))
        predictions = Predictions(names, {sample.name: sample for sample in detections})
        thresholds, _ = choose_thresholds(photos, predictions.get_samples(photos), names)
        scored = predictions.score_images(photos, thresholds, None)
        metrics = _round_scores(scored.get_scores())
        classes = {name: _round_scores(scores) for name, scores in scored.get_class_scores(names).items()}
        losses = zip(self._loss_names, torch.stack(self._losses).mean(0).tolist(), strict=True)
        columns = {f"metrics/{title}(B)": metrics[key] for key, title in _METRIC_TITLES.items()}
        return ValidationResult(
            fitness=metrics["map50_95"],
            scores={"metrics": metrics, "classes": classes},
            columns=columns | {f"val/{name}": value for name, value in losses},
            summary={"mAP50": metrics["map50"], "mAP50-95": metrics["map50_95"]},
        )

    def _detect_in_tiles(self, photo: Sample) -> Sample:
        windows, cutter = get_tile_windows(photo, self._card.tile), ObjectCropper(photo.objects)
        named = {f"{photo.name}/{index}": window for index, window in enumerate(windows.tolist())}
        tiles = [
            Sample(name, x2 - x1, y2 - y1, cutter.crop_objects((x1, y1, x2, y2)))
            for name, (x1, y1, x2, y2) in named.items()
        ]
        pixels: Any = None if named.keys() <= self._letterboxed.keys() else read_sample(photo)

        def crop_tile(tile: Sample) -> Pixels:
            x1, y1, x2, y2 = named[tile.name]
            return pixels[y1:y2, x1:x2]

        parts = [tile.objects for tile in self._detect(tiles, crop_tile)]
        merged = merge_tiles(photo, windows, parts) if len(parts) > 1 else photo.with_objects(parts[0])
        return select_objects(merged, np.arange(len(merged.objects))[: get_detection_limit(photo, self._card.max_det)])

    def _detect(self, samples: Sequence[Sample], read: ImageReader) -> list[Sample]:
        """The results keep the order of the samples that have one input size."""
        samples_by_size, batch_size = defaultdict(list), self._shard.batch_size
        for sample in samples:
            size = trim_input_size((self._card.imgsz,) * 2, (sample.width, sample.height))
            samples_by_size[size].append(sample)
        return [
            detection
            for size, group in samples_by_size.items()
            for start in range(0, len(group), batch_size)
            for detection in self._detect_batch(group[start : start + batch_size], size, read)
        ]

    @torch.inference_mode()
    def _detect_batch(self, samples: list[Sample], size: Size, read: ImageReader) -> list[Sample]:
        cache, device = self._letterboxed if self._is_cached else {}, self._shard.device
        missing = [sample for sample in samples if sample.name not in cache]
        cache.update(map_locally(lambda s: (s.name, letterbox_image(read(s), size)), missing, "Validating"))
        images, image_boxes = zip(*(cache[sample.name] for sample in samples), strict=True)
        inputs = torch.from_numpy(np.stack(images)).to(device).flip(3).movedim(3, 1) / 255
        logits = self._network.compute_logits(inputs)
        labels = pack_labels(list(map(_letterbox_labels, samples, image_boxes)))
        labels = Labels(*(tensor.to(device) for tensor in labels))
        self._losses.append(self._loss(logits, labels, inputs.new_zeros(())))
        outputs, card = self._network.decode_logits(logits).cpu().numpy(), self._card
        return [
            decode_sample(sample, output, box, card, MIN_SCORE, get_detection_limit(sample, card.max_det))
            for sample, output, box in zip(samples, outputs, image_boxes, strict=True)
        ]


def _letterbox_labels(sample: Sample, image_box: Boxes) -> BoxRows:
    scale = (image_box[2:] - image_box[:2]) / (sample.width, sample.height)
    return np.c_[sample.xyxy * np.tile(scale, 2) + np.tile(image_box[:2], 2), sample.class_ids]


def _round_scores(scores: Scores) -> dict[str, float]:
    return {key: round(getattr(scores, key).value, 5) for key in _METRIC_TITLES}
