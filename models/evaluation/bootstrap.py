"""95% confidence intervals from a Bayesian bootstrap over the scenes of the test set.

Reweighting scenes captures only the variance within the set. A small set also lacks the rare scene
or object that fails entirely, so each sample is mixed with a pseudo-count of one, as the exact
binomial interval adds a failure to its lower bound and a success to its upper bound.
benchmarks/interval_coverage.py checks the constants.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from datatools.models.evaluation.matching import Matches
from datatools.models.evaluation.metrics import (
    Floats,
    Weights,
    add_summary_metrics,
    compute_box_metrics,
    divide_or_zero,
)

MIN_SCENES = 10
BOOTSTRAP_SAMPLES = 1000
OVERALL = -1  # index of the column that follows the per-class columns

_UNIT_WEIGHT = 1000  # the weight of a scene before resampling
_FAILED_PSEUDO_SCENES, _PERFECT_PSEUDO_SCENES = 0.25, 0.1
_PSEUDO_OBJECTS = 0.5  # of each class, missed or detected
_PAIRED_FACTOR = 0.5  # scales the pseudo-counts in a comparison, since two models tend to fail together
# AP is biased upwards on few scenes, by up to three times the bootstrap's estimate of that bias.
_BIAS_FACTORS = {"map50": 3, "map50_95": 3}


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval, which is None with fewer than MIN_SCENES scenes."""

    value: float
    low: float | None = None
    high: float | None = None
    spec: ClassVar[str] = ".3f"

    @classmethod
    def from_samples(cls, value: float, lower: Floats, upper: Floats) -> Self:
        """Compute a percentile interval from separate bootstrap samples for each bound."""
        if not lower.size:
            return cls(float(value))
        low, high = np.quantile(lower, 0.025), np.quantile(upper, 0.975)
        return cls(float(value), float(min(low, value)), float(max(high, value)))

    def __format__(self, spec: str) -> str:
        spec = spec or self.spec
        interval = "" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.value:{spec}}{interval}"

    def __str__(self) -> str:
        return format(self)


@dataclass(frozen=True)
class MetricDelta(Estimate):
    spec: ClassVar[str] = "+.3f"


@dataclass(frozen=True)
class BootstrapMetrics:
    """One model's metrics on some scenes, with a column for each class and one for all."""

    values: dict[str, Floats]  # (columns,)
    samples: dict[str, Floats]  # (samples, columns); empty with too few scenes
    lower: dict[str, Floats]
    upper: dict[str, Floats]
    pseudo_fraction: Floats  # the fraction of each sample's weight that is pseudo-count failures

    def get_estimate(self, key: str, column: int = OVERALL) -> Estimate:
        bounds = self.lower[key][:, column], self.upper[key][:, column]
        return Estimate.from_samples(self.values[key][column], *bounds)


def bootstrap_box_metrics(
    ranked: Matches, thresholded: Matches, sample_count: int = BOOTSTRAP_SAMPLES
) -> BootstrapMetrics:
    """Bootstrap the box metrics. See `compute_box_metrics` for `ranked` and `thresholded`."""
    return bootstrap_metrics(
        partial(compute_box_metrics, ranked, thresholded), ranked.labels, ranked.images, sample_count
    )


def bootstrap_metrics(
    compute_metrics: Callable[[Weights], dict[str, Floats]],
    label_counts: NDArray[np.number],
    image_counts: NDArray[np.int64],
    sample_count: int = BOOTSTRAP_SAMPLES,
) -> BootstrapMetrics:
    """`compute_metrics` returns all metrics but F1 as (weightings, classes). `label_counts` is
    (scenes, classes). Weights depend only on the scene count, so two models are paired."""
    weights = sample_scene_weights(len(label_counts), sample_count)
    metrics = compute_metrics(weights)
    failed, perfect = (
        _sample_pseudo_fraction(label_counts, image_counts, weights[1:], pseudo_scenes)
        for pseudo_scenes in (_FAILED_PSEUDO_SCENES, _PERFECT_PSEUDO_SCENES)
    )
    lower, upper = {}, {}
    for key, rows in metrics.items():
        bias = (rows[1:] - rows[0]).sum(axis=0) / max(len(rows) - 1, 1)
        centred = rows[1:] - bias
        lower[key] = (centred - _BIAS_FACTORS.get(key, 0) * bias).clip(0, 1) * (1 - failed)
        upper[key] = centred.clip(0, 1) * (1 - perfect) + perfect
    all_metrics = add_summary_metrics(metrics)
    return BootstrapMetrics(
        {key: rows[0] for key, rows in all_metrics.items()},
        {key: rows[1:] for key, rows in all_metrics.items()},
        add_summary_metrics(lower),
        add_summary_metrics(upper),
        np.c_[failed, np.nanmean(failed, axis=1)],
    )


def sample_scene_weights(scene_count: int, sample_count: int) -> Weights:
    """Return (1 + samples, scenes), with uniform weights first. No scene or class has weight 0.

    With few scenes the variance is inflated, by as much as Student's t exceeds the normal.
    """
    uniform = np.full((1, scene_count), _UNIT_WEIGHT)
    if scene_count < MIN_SCENES:
        return uniform
    shape = 1 - 5 / scene_count
    sampled = np.random.default_rng(0).gamma(shape, _UNIT_WEIGHT / shape, (sample_count, scene_count))
    return np.vstack([uniform, sampled.astype(np.int64) + 1])


def _sample_pseudo_fraction(
    label_counts: NDArray[np.number], image_counts: NDArray[np.int64], weights: Weights, pseudo_scenes: float
) -> Floats:
    """Return (samples, classes). The pseudo-scene has the label-weighted mean scene size, and the
    pseudo-object is in every image of its scene, so that duplicate images have no effect."""
    rng = np.random.default_rng(1)
    sizes, totals = label_counts.sum(axis=1), label_counts.sum(axis=0)
    scene_size = totals * (sizes @ sizes / sizes.sum() ** 2)
    view_counts = divide_or_zero((label_counts * label_counts.clip(max=image_counts[:, None])).sum(axis=0), totals)
    pseudo_weight = rng.gamma(pseudo_scenes, _UNIT_WEIGHT, (len(weights), 1)) * scene_size
    pseudo_weight += rng.gamma(_PSEUDO_OBJECTS, _UNIT_WEIGHT, pseudo_weight.shape) * view_counts
    return np.where(
        totals > 0, divide_or_zero(pseudo_weight, pseudo_weight + weights @ label_counts.astype(float)), np.nan
    )


def estimate_delta(
    candidate: list[BootstrapMetrics], baseline: list[BootstrapMetrics], key: str, column: int = OVERALL
) -> MetricDelta:
    """Estimate the difference between two models' means over seeds, paired on the same scenes.

    Resampling two or three seeds would understate their variance, so it is added as Student's t
    with the two models' pooled variance.
    """
    models = candidate, baseline
    values = [np.array([seed.values[key][column] for seed in runs]) for runs in models]
    new, old = (np.mean([seed.samples[key][:, column] for seed in runs], axis=0) for runs in models)
    paired, margin = new - old, _PAIRED_FACTOR * candidate[0].pseudo_fraction[:, column]
    if dof := sum(len(seeds) - 1 for seeds in values):
        variance = sum(len(seeds) * seeds.var() for seeds in values) / dof
        standard_error = np.sqrt(variance * sum(1 / len(seeds) for seeds in values))
        paired = paired + standard_error * np.random.default_rng(0).standard_t(dof, (100, len(paired)))
    bounds = (paired - margin).clip(-1, 1), (paired + margin).clip(-1, 1)
    return MetricDelta.from_samples(values[0].mean() - values[1].mean(), *bounds)
