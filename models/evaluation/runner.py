"""Runs a datatools model for evaluation, and selects its thresholds on val."""

from collections.abc import Sequence

from datatools.core.dataset import Sample
from datatools.models.evaluation.evaluator import Predictions, TunedPredictions, tune_thresholds
from datatools.models.evaluation.protocol import EvaluationProtocol
from datatools.models.evaluation.segmentation.evaluator import MaskPredictions, run_segmenter
from datatools.models.evaluation.uncertainty_bands import Band, choose_bands
from datatools.models.prediction.detector import Detector, Segmenter


def predict_and_tune(
    detector: Detector,
    names: tuple[str, ...],
    protocol: EvaluationProtocol,
    images: Sequence[Sample],
    recall: float | None = None,
) -> TunedPredictions:
    """Predict on `images` and on val, with class ids remapped to `names`."""
    if isinstance(detector, Segmenter):
        return run_segmenter(detector, names, protocol, images, recall)
    samples = detector(list(dict.fromkeys([*images, *protocol.tuning]))).samples
    predictions = Predictions(detector.names, {sample.name: sample for sample in samples})
    return tune_thresholds(predictions.select_classes(names), protocol, recall, detector)


def resolve_bands(tuned: TunedPredictions, protocol: EvaluationProtocol, detector: Detector | None) -> dict[str, Band]:
    """Return uncertainty bands from val, or else the model's saved ones. A U-Net has none."""
    predictions, tuning = tuned.predictions, protocol.tuning
    if tuned.origin == "val" and not isinstance(predictions, MaskPredictions):
        bands = choose_bands(tuning, predictions.get_samples(tuning), tuned.thresholds)
        return dict(zip(predictions.names, bands, strict=True))
    saved = detector.card.unsure if detector else {}
    return {name: saved[name] for name in predictions.names} if set(predictions.names) <= set(saved) else {}
