"""Runs a U-Net on a dataset and scores the same instances that `predict` outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.models.data.mask_targets import PackedMasks, check_missing_outlines, get_outlined_class_ids
from datatools.models.evaluation.bootstrap import Estimate, bootstrap_metrics
from datatools.models.evaluation.class_mapping import map_class_ids, remap_classes
from datatools.models.evaluation.evaluator import (
    Predictions,
    Scenes,
    ScoredImages,
    Scores,
    TunedPredictions,
    get_fallback_thresholds,
)
from datatools.models.evaluation.metrics import Floats, Weights, divide_or_zero
from datatools.models.evaluation.protocol import EvaluationProtocol
from datatools.models.evaluation.segmentation.metrics import (
    COUNT_KINDS,
    LABELLED,
    PIXEL_METRICS,
    TOLERANCE_PX,
    PixelCounts,
    compute_pixel_metrics,
    count_by_level,
    sweep_thresholds,
)
from datatools.models.evaluation.segmentation.thresholds import choose_pixel_thresholds
from datatools.models.prediction.detector import Segmenter
from datatools.runtime.parallel import map_locally

PIXEL_METRICS_NOTE = f"Precision, recall and F1 count pixels, with a tolerance of {TOLERANCE_PX} px. IoU has none."


@dataclass(frozen=True)
class PixelScores(Scores):
    iou: Estimate
    titles, compared, deciding = PIXEL_METRICS, ("f1", "iou"), "f1"


@dataclass(frozen=True)
class MaskPredictions(Predictions):
    """Instances that were extracted at fixed thresholds."""

    counts: dict[str, PixelCounts]  # (classes, kinds), by image name
    sweep_counts: PixelCounts | None  # (classes, LEVEL_COUNT, kinds) on val

    def can_score(self, images: Sequence[Sample]) -> bool:
        return _has_outlines(images) and super().can_score(images)

    def score_images(self, images: Sequence[Sample], thresholds: Sequence[float], scenes: Scenes) -> ScoredImages:
        scene_ids = [scenes[image.photo] if scenes else 0 for image in images]
        _, scene_indices, sizes = np.unique(scene_ids, return_inverse=True, return_counts=True)
        counts = np.zeros((len(sizes), len(self.names), len(COUNT_KINDS)))
        labels = np.zeros(counts.shape[:2], np.int64)
        for image, scene in zip(images, scene_indices, strict=True):
            counts[scene] += self.counts[image.name]
            np.add.at(labels[scene], get_outlined_class_ids(image), 1)

        def compute_weighted(weights: Weights) -> dict[str, Floats]:
            metrics = compute_pixel_metrics(np.tensordot(weights, counts, 1))
            return {key: values for key, values in metrics.items() if key != "f1"}

        # A scene's weight is its labelled pixels, in units of the class's mean object area.
        pixels = counts[..., LABELLED]
        object_counts = divide_or_zero(pixels * labels.sum(axis=0), pixels.sum(axis=0))
        return ScoredImages(PixelScores, images, labels, bootstrap_metrics(compute_weighted, object_counts, sizes))


def run_segmenter(
    model: Segmenter,
    names: tuple[str, ...],
    protocol: EvaluationProtocol,
    images: Sequence[Sample],
    recall: float | None,
) -> TunedPredictions:
    """Select thresholds on val first, since the instances depend on them."""
    if not _has_outlines(protocol.primary):
        raise DatatoolsError(
            f"The {protocol.split} photos have boxes alone, and a U-Net is scored by its pixels."
            " Pass a dataset with polygons or masks as --data."
        )
    ids, sweep_counts = map_class_ids(model.names, names), None

    def sweep_photo(photo: Sample) -> PixelCounts:
        truth, strips = PackedMasks(photo), model.iter_strips(model.read_pixels(photo))
        return sweep_thresholds(strips, lambda c, box: truth.unpack_mask(ids[c], box), photo.width)

    if _has_outlines(protocol.tuning):
        sweep_counts = np.sum(map_locally(sweep_photo, protocol.tuning, "Choosing thresholds"), axis=0)
        sweep_counts = sweep_counts[map_class_ids(names, model.names)]
        (thresholds, findings), origin = choose_pixel_thresholds(sweep_counts, names, recall), "val"
    else:
        thresholds, origin, findings = get_fallback_thresholds(model, names, recall)
    model_thresholds = [dict(zip(names, thresholds, strict=True)).get(name, math.inf) for name in model.names]

    def predict_and_count(image: Sample) -> tuple[Sample, PixelCounts]:
        predicted = remap_classes(model.predict_image(image, model.read_pixels(image), model_thresholds)[0], ids)
        return predicted, count_pixels(image, predicted, len(names))

    results = map_locally(predict_and_count, images, "Outlining")
    predicted = {sample.name: sample for sample, _ in results}
    predictions = MaskPredictions(names, predicted, {sample.name: counts for sample, counts in results}, sweep_counts)
    return TunedPredictions(predictions, thresholds, origin, findings + check_missing_outlines(protocol.primary))


def count_pixels(labelled: Sample, predicted: Sample, class_count: int) -> PixelCounts:
    """Return pixel counts as (classes, kinds)."""
    truth, prediction = PackedMasks(labelled), PackedMasks(predicted)
    counts = np.zeros((class_count, len(COUNT_KINDS)), np.int64)
    for class_id in {*truth.classes, *prediction.classes}:
        counts[class_id] = count_by_level(truth.unpack_mask(class_id), prediction.unpack_mask(class_id))[1]
    return counts


def _has_outlines(images: Sequence[Sample]) -> bool:
    return any(image.objects.has_outlines for image in images)
