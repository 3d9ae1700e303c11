"""Aggregates a model's runs over seeds, and compares it with the baseline, the first model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev

from datatools.core.text import pluralize
from datatools.models.commands.compare.costs import Costs
from datatools.models.evaluation.bootstrap import MIN_SCENES, OVERALL, MetricDelta, estimate_delta
from datatools.models.evaluation.evaluator import ScoredImages, Scores
from datatools.models.nets.papers import PublishedMetrics


@dataclass(frozen=True)
class SeedStatistics:
    mean: float
    sd: float | None  # over the seeds, if there are several

    @classmethod
    def from_values(cls, values: Sequence[float]) -> "SeedStatistics":
        return cls(fmean(values), stdev(values) if len(values) > 1 else None)

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + ("" if self.sd is None else f" ± {self.sd:.3f}")


Metrics = dict[str, SeedStatistics]
Differences = dict[str, MetricDelta]  # from the baseline; empty for the baseline itself


@dataclass(frozen=True)
class ClassRow:
    metrics: Metrics
    differences: Differences


@dataclass(frozen=True)
class Row:
    model: str
    files: list[Path]  # a model file for each seed, or an external detector's results
    metrics: Metrics
    differences: Differences
    classes: dict[str, ClassRow]  # those that have labels on the scored images
    verdict: str | None  # better, worse or cannot tell; the first row has none
    costs: Costs | None  # unknown for an external detector
    published: PublishedMetrics | None


def aggregate_runs(
    seeds: Sequence[ScoredImages], baseline: Sequence[ScoredImages] | None, names: Sequence[str]
) -> tuple[Metrics, Differences, dict[str, ClassRow], str | None]:
    runs, baseline_runs = ([seed.bootstrap for seed in seeds], [seed.bootstrap for seed in baseline or ()])
    kind = seeds[0].kind

    def build_row(column: int) -> ClassRow:
        return ClassRow(
            {key: SeedStatistics.from_values([float(d.values[key][column]) for d in runs]) for key in kind.titles},
            {key: estimate_delta(runs, baseline_runs, key, column) for key in kind.titles if baseline_runs},
        )

    labelled, overall = seeds[0].labels.sum(axis=0), build_row(OVERALL)
    classes = {name: build_row(column) for column, name in enumerate(names) if labelled[column]}
    verdict = _classify_delta(overall.differences[kind.deciding]) if baseline_runs else None
    return overall.metrics, overall.differences, classes, verdict


def _classify_delta(delta: MetricDelta) -> str:
    """Test one metric only: testing two would raise the false positive rate above 5%."""
    return "better" if (delta.low or 0) > 0 else "worse" if (delta.high or 0) < 0 else "cannot tell"


def format_conclusion(row: Row, baseline: Row, scene_count: int, kind: type[Scores]) -> str:
    delta = f"{kind.titles[kind.deciding]} {row.differences[kind.deciding]}"
    if row.verdict != "cannot tell":
        return f"{row.model} is {row.verdict} than {baseline.model}: {delta} on {scene_count:,} scenes."
    remedy = f" It takes {MIN_SCENES} or more." if scene_count < MIN_SCENES else ""
    return (
        f"Cannot tell on {pluralize(scene_count, 'scene')} whether {row.model} is"
        " better or worse than"
        f" {baseline.model}: {delta}.{remedy}"
    )
