"""One detector's predictions on a dataset, and their scores on any set of its images."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.models.evaluation.bootstrap import MIN_SCENES, OVERALL, BootstrapMetrics, Estimate, bootstrap_box_metrics
from datatools.models.evaluation.class_mapping import map_class_ids, remap_classes
from datatools.models.evaluation.matching import IOU_THRESHOLDS, Matches, match_predictions
from datatools.models.evaluation.metrics import METRICS
from datatools.models.evaluation.protocol import EvaluationProtocol
from datatools.models.evaluation.thresholds import choose_thresholds
from datatools.models.prediction.detector import Detector
from datatools.models.prediction.postprocessing import apply_thresholds

Table = tuple[list[str], list[list[object]]]
Scenes = Mapping[str, int] | None  # by photo name; None means one scene, and so no intervals


@dataclass(frozen=True)
class Scores:
    """The metrics that detection and segmentation have in common."""

    images: int
    scenes: int
    labels: int
    precision: Estimate
    recall: Estimate
    f1: Estimate
    titles: ClassVar[Mapping[str, str]]  # display name of each metric
    compared: ClassVar[tuple[str, str]]  # the metrics whose differences between models are shown
    deciding: ClassVar[str]  # the one in `compared` that determines the verdict

    def to_cells(self) -> list[object]:
        return [self.images, self.scenes, self.labels, *(getattr(self, key) for key in self.titles)]


@dataclass(frozen=True)
class BoxScores(Scores):
    map50: Estimate
    map50_95: Estimate
    titles, compared, deciding = METRICS, ("map50", "map50_95"), "map50_95"


@dataclass(frozen=True)
class ScoredImages:
    kind: type[Scores]
    images: Sequence[Sample]
    labels: NDArray[np.int64]  # (scenes, classes)
    bootstrap: BootstrapMetrics
    ranked: Matches | None = None  # detection only

    def get_scores(self, class_id: int = OVERALL) -> Scores:
        """Return the scores of `class_id`, which must have labels, or of all classes."""
        estimates = {key: self.bootstrap.get_estimate(key, class_id) for key in self.kind.titles}
        if class_id == OVERALL:
            return self.kind(len(self.images), len(self.labels), int(self.labels.sum()), **estimates)
        image_count, label_counts = (sum(class_id in s.class_ids for s in self.images), self.labels[:, class_id])
        return self.kind(image_count, int((label_counts > 0).sum()), int(label_counts.sum()), **estimates)

    def get_class_scores(self, names: Sequence[str]) -> dict[str, Scores]:
        """Classes without labels are omitted."""
        labelled = self.labels.sum(axis=0)
        return {name: self.get_scores(c) for c, name in enumerate(names) if labelled[c]}


def describe_intervals(scene_count: int) -> str:
    if scene_count < MIN_SCENES:
        return f"Too few scenes for an interval: {scene_count}, and it takes {MIN_SCENES}."
    return f"In brackets: 95% intervals from resampling {pluralize(scene_count, 'scene')}."


@dataclass(frozen=True)
class Predictions:
    names: tuple[str, ...]  # class names; for scoring, they must equal the labels'
    by_name: Mapping[str, Sample]  # by image name, each by descending score

    def select_classes(self, names: tuple[str, ...]) -> "Predictions":
        """Remap class ids to `names`, and drop the boxes of other classes."""
        ids = map_class_ids(self.names, names)
        return Predictions(names, {key: remap_classes(s, ids) for key, s in self.by_name.items()})

    def score_images(self, images: Sequence[Sample], thresholds: Sequence[float], scenes: Scenes) -> ScoredImages:
        ranked, thresholded = self.match_images(images, thresholds, scenes)
        return ScoredImages(BoxScores, images, ranked.labels, bootstrap_box_metrics(ranked, thresholded), ranked)

    def match_images(
        self, images: Sequence[Sample], thresholds: Sequence[float], scenes: Scenes
    ) -> tuple[Matches, Matches]:
        """Return the matches of all boxes, and of the thresholded boxes that `predict` outputs."""
        predicted, classes = self.get_samples(images), len(self.names)
        thresholded = [apply_thresholds(boxes, thresholds) for boxes in predicted]
        return (
            match_predictions(images, predicted, classes, scenes),
            match_predictions(images, thresholded, classes, scenes, IOU_THRESHOLDS[:1]),
        )

    def get_samples(self, images: Sequence[Sample]) -> list[Sample]:
        return [self.by_name[image.name] for image in images]

    def can_score(self, images: Sequence[Sample]) -> bool:
        """Return whether any of `images` has labels and all have predictions."""
        return any(len(s.class_ids) for s in images) and all(s.name in self.by_name for s in images)


@dataclass(frozen=True)
class TunedPredictions:
    """A model's predictions, and the thresholds to score them at."""

    predictions: Predictions
    thresholds: list[float]
    origin: str  # val; else test, model or default
    findings: list[Finding]


def tune_thresholds(
    predictions: Predictions, protocol: EvaluationProtocol, recall: float | None, detector: Detector | None
) -> TunedPredictions:
    """Select thresholds on val if possible. `detector` is None for external results."""
    if predictions.can_score(tuning := protocol.tuning):
        thresholds, findings = choose_thresholds(tuning, predictions.get_samples(tuning), predictions.names, recall)
        return TunedPredictions(predictions, thresholds, "val", findings)
    if detector:
        return TunedPredictions(predictions, *get_fallback_thresholds(detector, predictions.names, recall))
    scored = protocol.primary
    thresholds, findings = choose_thresholds(scored, predictions.get_samples(scored), predictions.names, recall)
    message = (
        "There are no predictions for val, so the thresholds were chosen on the scored"
        " photos: precision, recall and F1 are optimistic. Add val predictions to the file."
    )
    findings.append(Finding("no-val", "warning", (), message))
    return TunedPredictions(predictions, thresholds, protocol.split, findings)


def get_fallback_thresholds(
    detector: Detector, names: Sequence[str], recall: float | None
) -> tuple[list[float], str, list[Finding]]:
    """Return the model's saved or default thresholds, their origin, and a note."""
    if recall is not None:
        raise DatatoolsError(
            "--recall needs labelled val photos that the model was not trained on, and there"
            " are none. Run `datatools split` on this dataset."
        )
    saved, default = detector.card.thresholds, detector.default_threshold
    description = "its own thresholds are" if saved else f"a threshold of {default} is"
    message = f"There are no labelled val photos that the model was not trained on, so {description} used."
    thresholds = [saved.get(name, default) for name in names]
    return thresholds, "model" if saved else "default", [Finding("no-val", "note", (), message)]
