"""Coverage of the 95% intervals of `eval` and `compare`, against a very large test set's score.

    python benchmarks/interval_coverage.py [--trials 400] [--scenes 10 30] [--only NAME]
    python benchmarks/interval_coverage.py --data DIR --runs RUN RUN

The second form samples its test sets from two real models' predictions on a large test split.
"""

import argparse

import numpy as np
from simulated_scenes import HELD_OUT_REGIMES, TUNING_REGIMES, apply_threshold, select_scenes, simulate_matches

from datatools.models.evaluation.bootstrap import OVERALL, bootstrap_box_metrics, estimate_delta

KEYS = ("f1", "map50", "map50_95")
POPULATION = 10_000  # scenes


def simulate_models(regime):
    """Return (all matches, thresholded matches) for each of two equally accurate detectors."""
    detectors = (simulate_matches(regime, POPULATION, detector) for detector in (0, 1))
    return [(ranked, apply_threshold(ranked)) for ranked in detectors]


def run_real_models(data, runs):
    import datatools
    from datatools.models.evaluation.leakage import TrainingHistory
    from datatools.models.evaluation.protocol import plan_evaluation
    from datatools.models.evaluation.runner import predict_and_tune
    from datatools.models.prediction import load_detector

    detectors = [load_detector(run) for run in runs]
    with datatools.open_dataset(data) as opened:
        history = TrainingHistory.from_models((detector.path, detector.card) for detector in detectors)
        protocol = plan_evaluation(opened.dataset, history, "test", False)
        tuned = [predict_and_tune(d, opened.dataset.names, protocol, protocol.primary) for d in detectors]
    return [
        model_result.predictions.match_images(protocol.primary, model_result.thresholds, protocol.scenes)
        for model_result in tuned
    ]


def measure_coverage(models, scene_count, trials, bootstrap_count):
    """Return one table row. A test set without labels is resampled, because `eval` rejects it."""
    first, second = (bootstrap_box_metrics(*model, 0).values for model in models)
    labels, rng = models[0][0].labels, np.random.default_rng(scene_count)
    covered, widths, class_covered = [], [], []
    while len(covered) < trials:
        indices = rng.choice(len(labels), scene_count, replace=False)
        if not labels[indices].any():
            continue
        baseline, candidate = (
            bootstrap_box_metrics(*(select_scenes(m, indices) for m in model), bootstrap_count) for model in models
        )
        scores = [baseline.get_estimate(key) for key in KEYS]
        changes = [estimate_delta([candidate], [baseline], key) for key in KEYS]
        truths = [first[key][OVERALL] for key in KEYS]
        truths += [second[key][OVERALL] - first[key][OVERALL] for key in KEYS]
        covered.append([e.low <= t <= e.high for e, t in zip(scores + changes, truths, strict=True)])
        widths.append(scores[1].high - scores[1].low)
        for column in np.flatnonzero(labels[indices].any(axis=0)):
            estimate = baseline.get_estimate("map50", column)
            class_covered.append(estimate.low <= first["map50"][column] <= estimate.high)
    rates = [*np.mean(covered, axis=0), np.mean(class_covered)]
    return [f"{first['map50'][OVERALL]:.2f}", f"{np.mean(widths):.2f}", *map("{:.1%}".format, rates)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--scenes", type=int, nargs="+", default=[10, 30])
    parser.add_argument(
        "--only", nargs="+", choices=[*TUNING_REGIMES, *HELD_OUT_REGIMES], default=[*TUNING_REGIMES, *HELD_OUT_REGIMES]
    )
    parser.add_argument("--data")
    parser.add_argument("--runs", nargs=2)
    options = parser.parse_args()
    if options.runs:
        sets = [("real", run_real_models(options.data, options.runs))]
    else:
        sets = ((name, simulate_models((TUNING_REGIMES | HELD_OUT_REGIMES)[name])) for name in options.only)
    header = ["mAP50", "width", *KEYS, *(f"Δ{key}" for key in KEYS), "a class"]
    print(f"{'regime':23}scenes", *(f"{cell:>9}" for cell in header))
    for name, models in sets:
        for scenes in options.scenes:
            row = measure_coverage(models, scenes, options.trials, options.draws)
            print(f"{name:23}{scenes:6}", *(f"{cell:>9}" for cell in row), flush=True)


if __name__ == "__main__":
    main()
