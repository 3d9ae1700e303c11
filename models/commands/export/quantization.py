"""8-bit convolutions for OpenVINO, calibrated on training photos and checked on val."""

import logging
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError
from datatools.ingest.loader import open_dataset
from datatools.io.files import StrPath
from datatools.models.evaluation.class_mapping import check_same_classes
from datatools.models.evaluation.leakage import TrainingHistory, find_dataset
from datatools.models.evaluation.protocol import plan_evaluation
from datatools.models.evaluation.runner import predict_and_tune
from datatools.models.prediction.detector import Detector, load_detector
from datatools.models.prediction.export_metadata import ExportMetadata, require_package, write_export_metadata
from datatools.models.prediction.exporters import build_export, write_openvino
from datatools.models.prediction.preprocessing import Tensor, letterbox_image, to_input_tensor

MAX_SCORE_DROP = 0.01
_CALIBRATION_SIZE = 64
# The fraction of convolutions, counted from the input, that stays fp32 in each attempt. The first
# layers of a pretrained backbone are the most sensitive.
_FP32_FRACTIONS = (0, 0.25, 0.5)


@dataclass(frozen=True)
class QuantizationAccuracy:
    """The score on val before and after quantization."""

    metric: str  # mAP50, or F1 for a U-Net
    source: float
    export: float
    photos: int


def build_int8(source: Path, metadata: ExportMetadata, target: Path, data: StrPath | None) -> QuantizationAccuracy:
    """`target` must be in a temporary directory: intermediate files are written next to it."""
    fp32_path, int8_path = target.with_name("plain.onnx"), target.with_name("int8.onnx")
    build_export(source, "onnx", metadata, fp32_path)
    fp32_model = load_detector(fp32_path)
    metric = "mAP50" if fp32_model.card.task == "detect" else "F1"
    with open_dataset(find_dataset(data, source)) as opened:
        names = opened.dataset.names
        check_same_classes(fp32_model.names, names, source)
        protocol = plan_evaluation(
            opened.dataset, TrainingHistory.from_models([(source, fp32_model.card)]), "val", False
        )

        def compute_score(detector: Detector) -> float:
            tuned = predict_and_tune(detector, names, protocol, protocol.primary)
            scores = tuned.predictions.score_images(protocol.primary, tuned.thresholds, None).get_scores()
            return float(getattr(scores, metric.lower()).value)

        accuracy = QuantizationAccuracy(metric, compute_score(fp32_model), 0.0, len(protocol.primary))
        layers = _select_quantizable_layers(require_package("onnx").load(fp32_path))
        for fraction in _FP32_FRACTIONS:
            tensors = _iter_calibration_inputs(fp32_model, _sample_calibration_photos(opened.dataset))
            _quantize_graph(fp32_path, int8_path, layers[round(fraction * len(layers)) :], tensors)
            write_openvino(int8_path, target)
            write_export_metadata(target, metadata)
            accuracy = replace(accuracy, export=compute_score(load_detector(target)))
            if accuracy.source - accuracy.export <= MAX_SCORE_DROP:
                return accuracy
    raise DatatoolsError(
        f"In 8 bits, the {metric} of {source} on val falls from {accuracy.source:.3f} to"
        f" {accuracy.export:.3f}, so the export was discarded. Omit --int8."
    )


def _select_quantizable_layers(model: Any) -> list[str]:
    """Select wide, dense convolutions. The others are memory-bound, or output the scores."""
    shapes = {weight.name: weight.dims for weight in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv"]
    return [node.name for node in convolutions if min(shapes.get(node.input[1], (0, 0))[:2]) >= 16]


def _sample_calibration_photos(dataset: Dataset) -> list[Sample]:
    photos = dataset.photos()
    samples = list(photos.subset("train").samples or photos.samples)
    random.Random(0).shuffle(samples)
    return samples[:_CALIBRATION_SIZE]


def _iter_calibration_inputs(detector: Detector, photos: Sequence[Sample]) -> Iterator[Tensor]:
    """Yield inputs as at inference: whole images, or random crops at full resolution."""
    rng = random.Random(0)
    width, height = (detector.card.tile,) * 2 if detector.card.tile else detector.size
    for photo in photos:
        pixels = detector.read_pixels(photo)
        for _ in range(_CALIBRATION_SIZE // len(photos) if detector.full_resolution else 1):
            view = pixels
            if detector.full_resolution:
                x = rng.randint(0, max(photo.width - width, 0))
                y = rng.randint(0, max(photo.height - height, 0))
                view = pixels[y : y + height, x : x + width]
            yield to_input_tensor(letterbox_image(view, detector.size)[0])


def _quantize_graph(fp32_path: Path, int8_path: Path, layers: list[str], tensors: Iterator[Tensor]) -> None:
    quantization = require_package("onnxruntime.quantization")
    inputs = ({"images": tensor} for tensor in tensors)
    logging.disable(logging.WARNING)  # The quantizer logs advice to the root logger.
    try:
        quantization.quantize_static(
            fp32_path,
            int8_path,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=["Conv"],
            nodes_to_quantize=layers,
            per_channel=True,
            reduce_range=True,  # With full-range weights, sums overflow on a CPU without VNNI.
            activation_type=quantization.QuantType.QUInt8,
            extra_options={
                "OpTypesToExcludeOutputQuantization": ["Conv"],
                "QuantizeBias": False,
                "CalibMovingAverage": True,
            },
        )
    finally:
        logging.disable(logging.NOTSET)
