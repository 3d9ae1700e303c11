import numpy as np
import pytest
from detector_samples import make_sample
from msgspec.structs import replace
from prediction_samples import A, B, generate_scenes

from datatools.models.evaluation.bootstrap import estimate_delta
from datatools.models.evaluation.evaluator import Predictions, describe_intervals
from datatools.models.evaluation.metrics import METRICS


def score_predictions(truths, predictions, get_scene=int):
    by_name = {truth.name: boxes for truth, boxes in zip(truths, predictions, strict=True)}
    scene_ids = {name: get_scene(name) for name in by_name}
    return Predictions(tuple("abcd"), by_name).score_images(truths, [0.4] * 4, scene_ids)


def score_single_label_images(hit_count, miss_count):
    truths = [make_sample([A], name=str(number)) for number in range(hit_count + miss_count)]
    return score_predictions(
        truths, [make_sample([A], None, [0.9])] * hit_count + [make_sample([B], None, [0.5])] * miss_count
    )


def test_duplicates_do_not_narrow_an_interval():
    truths, predictions = generate_scenes(15)
    duplicates = [replace(s, name=f"{s.name} {n}") for n in range(4) for s in truths]
    single = score_predictions(truths, predictions).get_scores()
    fourfold = score_predictions(duplicates, predictions * 4, lambda name: int(name.split()[0])).get_scores()
    assert (fourfold.images, fourfold.scenes) == (60, 15)
    for key in METRICS:
        assert vars(getattr(fourfold, key)) == pytest.approx(vars(getattr(single, key)), abs=1e-6)


def test_perfect_score_on_few_labels_has_a_wide_interval():
    few, many = (score_single_label_images(hit_count, 0) for hit_count in (10, 300))
    for key in METRICS:
        assert 0.55 < few.bootstrap.get_estimate(key).low < 0.8 and few.bootstrap.get_estimate(key).high == 1
        assert 0.97 < many.bootstrap.get_estimate(key, 0).low < 1
        delta = estimate_delta([few.bootstrap], [few.bootstrap], key)
        assert delta.low < -0.1 and delta.value == 0 and delta.high > 0.1
    assert score_single_label_images(0, 10).get_scores().recall.high > 0.2


def test_nine_scenes_give_no_interval():
    first, second = score_single_label_images(9, 0), score_single_label_images(3, 6)
    assert (str(first.get_scores().f1), str(first.get_scores(0).map50)) == ("1.000", "1.000")
    delta = estimate_delta([first.bootstrap], [second.bootstrap], "recall")
    assert (str(delta), delta.low, delta.high) == ("+0.667", None, None)
    assert describe_intervals(9).startswith("Too few scenes")


@pytest.mark.slow
def test_delta_is_paired_and_includes_seed_variance():
    worse, baseline, better = (
        score_single_label_images(hit_count, 400 - hit_count).bootstrap for hit_count in (196, 200, 204)
    )
    single, paired = baseline.get_estimate("recall"), estimate_delta([better], [baseline], "recall")
    assert paired.value == pytest.approx(0.01)
    assert 0 < paired.low < paired.high < paired.low + (single.high - single.low) / 3
    across_seeds = estimate_delta([worse, baseline, better], [worse, baseline, better], "recall")
    margin = 2.776 * 0.01 * (2 / 3) ** 0.5  # the two-sample t interval
    assert (across_seeds.low, across_seeds.high) == pytest.approx((-margin, margin), abs=0.002)


@pytest.mark.slow
@pytest.mark.parametrize("size", [10, 32])
def test_intervals_cover_the_population_score(size):
    truths, predictions = generate_scenes(60 * size)
    population = score_predictions(truths, predictions, lambda name: 0).bootstrap.values
    covered, widths = [], []
    for start in range(0, len(truths), size):
        bootstrap = score_predictions(truths[start : start + size], predictions[start : start + size]).bootstrap
        estimates = {key: bootstrap.get_estimate(key) for key in ("f1", "map50", "map50_95")}
        covered.append([e.low <= population[key][-1] <= e.high for key, e in estimates.items()])
        widths.append(estimates["map50"].high - estimates["map50"].low)
    assert np.mean(covered, axis=0).min() >= 0.93
    assert np.mean(widths) < 2 / size**0.5
