"""A trained model in any format, as a function from images to predictions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np

from datatools.core.boxes import Boxes, compute_box_areas
from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import UsageError
from datatools.core.objects import Objects
from datatools.io.files import StrPath
from datatools.io.images import Pixels
from datatools.models.data.decoding import get_decode_side, read_sample
from datatools.models.nets import model_file
from datatools.models.prediction import export_metadata, runtimes
from datatools.models.prediction.mask_instances import PIXEL_THRESHOLD, extract_instances
from datatools.models.prediction.postprocessing import (
    DEFAULT_THRESHOLD,
    apply_box_voting,
    apply_thresholds,
    decode_predictions,
    get_scores,
    select_objects,
)
from datatools.models.prediction.preprocessing import (
    Size,
    Tensor,
    letterbox_image,
    parse_size,
    to_input_tensor,
    trim_input_size,
)
from datatools.models.prediction.runtime_selection import start_fastest_runtime
from datatools.models.prediction.sliding_window import WINDOW_PX, Strip, predict_strips
from datatools.models.prediction.tile_merging import MIN_SCORE_RATIO
from datatools.models.prediction.tiled_inference import DetectFunction, run_tiled_inference
from datatools.runtime.parallel import map_locally

MIN_SCORE = 0.001
MAX_DETECTIONS = 3000  # per image or tile
_MIN_BOX_SIDE_PX = 1.0  # `convert` rejects a box without area
_MIN_REGION_AREA_PX = 16  # Smaller regions are noise, unless a class's labels are about as small.


@dataclass(frozen=True)
class Detector:
    path: Path  # the model file, or an export
    card: model_file.ModelCard
    size: Size  # of the network's input
    dynamic: bool  # accepts smaller inputs, which saves the time spent on padding
    forward: runtimes.Forward
    default_threshold: ClassVar[float] = DEFAULT_THRESHOLD

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.card.classes)

    @property
    def thresholds(self) -> tuple[float, ...]:
        """The thresholds that `eval` saved with the model, by class id."""
        return tuple(self.card.thresholds.get(name, self.default_threshold) for name in self.names)

    @property
    def full_resolution(self) -> bool:
        """Whether the model runs on images without downscaling them."""
        return self.card.tile is not None

    def get_min_side(self, photo: Sample, tile: Size | None = None) -> int:
        """Return the `min_side` with which to decode `photo`; 0 means full size."""
        return 0 if tile or self.full_resolution else get_decode_side(photo, max(self.size))

    def read_pixels(self, sample: Sample) -> Pixels:
        return read_sample(sample, self.get_min_side(sample))

    def __call__(self, samples: Sequence[Sample]) -> Dataset:
        """Return `samples` with predictions in place of labels, down to MIN_SCORE."""
        return Dataset(self.names, tuple(map_locally(self._predict_sample, samples, "Detecting")))

    def _predict_sample(self, sample: Sample) -> Sample:
        max_count = get_detection_limit(sample, self.card.max_det)
        predicted = self._detect_tiled(
            partial(self.detect_objects, max_count=max_count), None, sample, self.read_pixels(sample)
        )
        return predicted if len(predicted.objects) <= max_count else select_objects(predicted, np.arange(max_count))

    def predict_image(
        self, photo: Sample, pixels: Pixels, thresholds: Sequence[float] | None = None, tile: Size | None = None
    ) -> tuple[Sample, bool]:
        """Return one image's thresholded predictions, and whether MAX_DETECTIONS was reached.

        `thresholds` and `tile` default to the model's.
        """
        class_thresholds, counts = np.array(thresholds or self.thresholds), []
        # As in evaluation, a low-score box in a tile may be part of a high-score object.
        min_scores = (class_thresholds * (MIN_SCORE_RATIO if tile or self.card.tile else 1)).tolist()

        def detect_in_view(view_sample: Sample, view: Pixels) -> Sample:
            boxes = self.detect_objects(view_sample, view, min_score=min(min_scores), max_count=MAX_DETECTIONS)
            counts.append(len(boxes.objects))
            boxes = apply_thresholds(boxes, min_scores)
            sides = boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]
            return select_objects(boxes, sides.min(axis=1) >= _MIN_BOX_SIDE_PX)

        boxes = self._detect_tiled(detect_in_view, tile, photo, pixels)
        return select_objects(boxes, get_scores(boxes) >= class_thresholds[boxes.class_ids]), MAX_DETECTIONS in counts

    def _detect_tiled(self, detect: DetectFunction, tile: Size | None, photo: Sample, pixels: Pixels) -> Sample:
        model_tile = (self.card.tile, self.card.tile) if self.card.tile else None
        # A model trained on tiles has never seen a downscaled image.
        return run_tiled_inference(detect, tile or model_tile, photo, pixels, overview=not model_tile)

    def detect_objects(self, sample: Sample, pixels: Pixels, *, min_score: float = MIN_SCORE, max_count: int) -> Sample:
        """Return boxes by descending score. `pixels` is the whole `sample` at any scale."""
        size = trim_input_size(self.size, (sample.width, sample.height)) if self.dynamic else self.size
        padded, image_box = letterbox_image(pixels, size)
        output = self.forward(to_input_tensor(padded))[0]
        return decode_sample(sample, output, image_box, self.card, min_score, max_count)


@dataclass(frozen=True)
class Segmenter(Detector):
    """A segmentation model. Its objects are connected components; thresholds apply to pixels."""

    default_threshold: ClassVar[float] = PIXEL_THRESHOLD

    @property
    def full_resolution(self) -> bool:
        return True

    def iter_strips(self, pixels: Pixels) -> Iterator[Strip]:
        return predict_strips(self.forward, self.size, self.dynamic, pixels)

    def _predict_sample(self, sample: Sample) -> Sample:
        """Use the model's thresholds: at MIN_SCORE, regions would grow and merge."""
        return self.predict_image(sample, self.read_pixels(sample))[0]

    def predict_image(
        self, photo: Sample, pixels: Pixels, thresholds: Sequence[float] | None = None, tile: Size | None = None
    ) -> tuple[Sample, bool]:
        """`tile` is ignored."""
        predicted = self._predict_instances(photo, pixels, thresholds or self.thresholds, MAX_DETECTIONS)
        return predicted, len(predicted.objects) == MAX_DETECTIONS

    def detect_objects(
        self, sample: Sample, pixels: Pixels, *, min_score: float = PIXEL_THRESHOLD, max_count: int
    ) -> Sample:
        """`pixels` must be at the full size of `sample`."""
        return self._predict_instances(sample, pixels, [min_score] * len(self.names), max_count)

    def _predict_instances(self, photo: Sample, pixels: Pixels, thresholds: Sequence[float], max_count: int) -> Sample:
        min_areas = [min(_MIN_REGION_AREA_PX, small_area / 3) for small_area in self.card.statistics.small_areas]
        return photo.with_objects(extract_instances(self.iter_strips(pixels), thresholds, min_areas, max_count))


def get_detection_limit(labelled: Sample, max_det: int) -> int:
    return max(max_det, 2 * len(labelled.objects))


def decode_sample(
    sample: Sample, output: Tensor, image_box: Boxes, card: model_file.ModelCard, min_score: float, max_detections: int
) -> Sample:
    """Return `sample` with its predictions. `image_box` is its xyxy in the letterboxed input."""
    boxes, class_ids, scores = decode_predictions(output, min_score, max_detections, card.iou)
    if card.settings.get("box_voting"):
        boxes = apply_box_voting(boxes, class_ids, output, card.iou)
    fractions = (boxes - np.tile(image_box[:2], 2)) / np.tile(image_box[2:] - image_box[:2], 2)
    xyxy = fractions.clip(0, 1) * ((sample.width, sample.height) * 2)
    return select_objects(
        sample.with_objects(Objects.from_boxes(xyxy, class_ids, scores=scores)), compute_box_areas(xyxy) > 0
    )


def resolve_model(model: StrPath) -> tuple[Path, export_metadata.ExportMetadata]:
    """Resolve a run directory, model file or export to its path and metadata."""
    path = Path(model)
    if path.name == export_metadata.OPENVINO_GRAPH:
        path = path.parent
    if path.exists() and export_metadata.detect_export_format(path):
        return path, export_metadata.read_export_metadata(path)
    if path.suffix.lower() in (".pt", ".pth"):
        raise UsageError(
            f"{path} is a pickle, which can run code, so it is not opened. Pass a run of"
            " `datatools train` or an export of one; `eval --predictions` scores other detectors."
        )
    path = model_file.find_model_file(path)
    card = model_file.read_card(path)
    input_side = max(card.imgsz, WINDOW_PX) if card.task == "segment" else card.imgsz
    return path, export_metadata.ExportMetadata(card, parse_size(input_side), dynamic=True)


def load_detector(
    model: StrPath, *, imgsz: int | str | None = None, device: runtimes.Device = None, fastest: bool = False
) -> Detector:
    """`model` is a run directory, its model.safetensors, or an export. Nothing is unpickled.

    With `fastest`, a model file runs in OpenVINO on a CPU, after a one-time export of seconds.
    """
    path, metadata = resolve_model(model)
    size = metadata.size if imgsz is None else parse_size(imgsz)
    if size != metadata.size and not metadata.dynamic:
        raise UsageError(
            f"{path} takes only {metadata.size[0]}x{metadata.size[1]}, but --imgsz is"
            f" {imgsz}. Omit --imgsz, or export it again without --static."
        )
    forward = (start_fastest_runtime if fastest else runtimes.start_runtime)(path, metadata, size, device)
    model_class = Segmenter if metadata.card.task == "segment" else Detector
    return model_class(path, metadata.card, size, metadata.dynamic, forward)


def save_thresholds(
    path: Path, thresholds: Mapping[str, float], recall: float | None, bands: Mapping[str, tuple[float, float]]
) -> None:
    if not export_metadata.detect_export_format(path):
        model_file.write_thresholds(path, thresholds, recall, bands)
        return
    metadata = export_metadata.read_export_metadata(path)
    card = metadata.card.replace_thresholds(thresholds, recall, bands)
    export_metadata.write_export_metadata(path, replace(metadata, card=card))
