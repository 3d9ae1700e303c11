"""What `eval` returns, and its tables, which the terminal and the page share."""

from dataclasses import dataclass
from pathlib import Path

from datatools.core.display import Displayable
from datatools.core.findings import Finding
from datatools.models.evaluation.bootstrap import MetricDelta
from datatools.models.evaluation.evaluator import Scores, Table, describe_intervals
from datatools.models.evaluation.segmentation.evaluator import PIXEL_METRICS_NOTE, PixelScores
from datatools.models.evaluation.uncertainty_bands import Band, CountingAccuracy

_COLUMNS = ["Images", "Scenes", "Labels"]
_THRESHOLDS_FROM = {"model": "the model's own", "default": "the default"}


@dataclass(frozen=True)
class Robustness:
    """The score on one kind of variant."""

    scores: Scores
    f1_change: MetricDelta  # relative to the original photos
    map50_change: MetricDelta | None  # detection only


@dataclass(frozen=True)
class Evaluation(Displayable):
    model: Path
    data: Path
    split: str
    overall: Scores
    classes: dict[str, Scores]  # those that have labels on the scored images
    with_seen: Scores | None  # with the photos that the model has seen, if there are any
    variants: dict[str, Robustness]  # by augmentation step
    thresholds: dict[str, float]
    thresholds_from: str  # val; else test, model or default
    recall_goal: float | None
    thresholds_kept: bool  # saved with the model, for `predict`
    unsure: dict[str, Band]  # detection only: the scores that `inspect` sends to manual review
    counting: CountingAccuracy | None  # with those bands
    confusion: list[list[int]]  # detection only: labelled by predicted class; the last is "none"
    report: Path | None
    findings: list[Finding]

    def table(self) -> Table:
        rows: list[list[object]] = [["all", *self.overall.to_cells(), ""]]
        if self.with_seen:
            rows.append(["all, with seen photos", *self.with_seen.to_cells(), ""])
        for name, threshold in self.thresholds.items():
            scores = self.classes.get(name)
            cells = scores.to_cells() if scores else [0, 0, 0, *"-" * len(self.overall.titles)]
            rows.append([name, *cells, f"{threshold:.3f}"])
        return [self.split, *_COLUMNS, *self.overall.titles.values(), "Threshold"], rows

    def variants_table(self) -> Table:
        rows: list[list[object]] = [
            [step, *variant.scores.to_cells(), variant.map50_change or variant.f1_change]
            for step, variant in self.variants.items()
        ]
        titles = self.overall.titles
        changed = titles[self.overall.compared[0]]
        return ["Variants", *_COLUMNS, *titles.values(), f"Change in {changed}"], rows

    def legend(self) -> str:
        is_segmentation = isinstance(self.overall, PixelScores)
        goal = "the best F1 and IoU" if is_segmentation else "the best F1"
        if self.recall_goal is not None:
            goal = f"a recall of {self.recall_goal:g} or, failing that, {goal}"
        chosen = f"chosen on {self.thresholds_from} for {goal}"
        return f"{PIXEL_METRICS_NOTE} " * is_segmentation + (
            f"{describe_intervals(self.overall.scenes)} The thresholds are"
            f" {_THRESHOLDS_FROM.get(self.thresholds_from, chosen)}."
        )
