import numpy as np
import pytest
from detector_samples import compute_coco_maps, make_sample
from prediction_samples import A, B, C, D, generate_scenes

from datatools.core.boxes import compute_box_iou
from datatools.models.commands.eval.error_analysis import find_mistakes
from datatools.models.evaluation.bootstrap import sample_scene_weights
from datatools.models.evaluation.evaluator import Predictions
from datatools.models.evaluation.matching import match_predictions
from datatools.models.evaluation.metrics import compute_box_metrics, compute_precision_curve
from datatools.models.evaluation.thresholds import choose_thresholds
from datatools.models.prediction.postprocessing import apply_thresholds


def score_predictions(truths, predictions, thresholds=(0.4,) * 4):
    predicted = {truth.name: boxes for truth, boxes in zip(truths, predictions, strict=True)}
    return Predictions(tuple("abcd"), predicted).score_images(truths, thresholds, None)


def as_coco(samples):
    return [
        {"image_id": number, "category_id": int(class_id), "bbox": [*box[:2], *(box[2:] - box[:2])]}
        | ({"area": 1, "iscrowd": 0} if s.scores is None else {"score": s.scores[row]})
        for number, s in enumerate(samples)
        for row, (box, class_id) in enumerate(zip(s.xyxy, s.class_ids, strict=True))
    ]


def test_iou():
    boxes = np.array([[0, 0, 10, 10], [5, 0, 15, 10], [3, 3, 3, 3]], float)
    assert compute_box_iou(boxes, boxes) == pytest.approx(np.array([[1, 1 / 3, 0], [1 / 3, 1, 0], [0, 0, 0]]))


@pytest.mark.parametrize("count", [3, 80])
def test_average_precision_is_that_of_pycocotools(count):
    truths, predictions = generate_scenes(count)
    truth = {
        "info": {},
        "images": [{"id": number} for number in range(count)],
        "categories": [{"id": number} for number in range(4)],
        "annotations": [obj | {"id": n} for n, obj in enumerate(as_coco(truths), 1)],
    }
    matches = match_predictions(truths, predictions, 4)
    actual = score_predictions(truths, predictions).bootstrap.values
    expected = compute_coco_maps(truth, as_coco(predictions))
    assert (actual["map50"][-1], actual["map50_95"][-1]) == pytest.approx(expected, abs=1e-9)
    assert compute_precision_curve(matches, 1).mean() == pytest.approx(actual["map50"][1])


def test_scene_weights_equal_repeated_scenes():
    truths, predictions = generate_scenes(12)
    matches = match_predictions(truths, predictions, 4, {truth.name: n for n, truth in enumerate(truths)})
    weights = np.random.default_rng(0).integers(0, 4, (4, 12))
    weighted = compute_box_metrics(matches, matches, weights)
    for row, repeats in enumerate(weights):
        indices = np.repeat(np.arange(12), repeats)
        repeated = match_predictions([truths[i] for i in indices], [predictions[i] for i in indices], 4)
        for key, values in compute_box_metrics(repeated, repeated, sample_scene_weights(1, 0)).items():
            assert weighted[key][row] == pytest.approx(values[0], nan_ok=True)


def test_precision_recall_and_f1_by_hand():
    predicted = make_sample([A, D, C, B], [0, 0, 1, 0], [0.9, 0.8, 0.7, 0.1])
    result = score_predictions([make_sample([A, B, C], [0, 0, 1])], [predicted]).bootstrap.values
    for key in ("precision", "recall", "f1"):
        assert result[key] == pytest.approx([0.5, 1, np.nan, np.nan, 0.75], nan_ok=True)


def test_thresholds_for_f1_and_for_recall():
    false_boxes = [[x, 50, x + 5, 55] for x in (0, 10, 20, 30)]
    predicted = make_sample([A, B, *false_boxes[:3], C, false_boxes[3]], None, [0.9, 0.8, 0.6, 0.5, 0.4, 0.3, 0.1])
    arguments = [make_sample([A, B, C, D])], [predicted]
    thresholds, findings = choose_thresholds(*arguments, ["seen", "absent"])
    assert thresholds == pytest.approx([0.7, 0.7])
    assert "'absent'" in findings[0].message
    assert choose_thresholds(*arguments, ["seen"], 0.75) == (pytest.approx([0.2]), [])
    thresholds, findings = choose_thresholds(*arguments, ["seen", "absent"], 0.95)
    assert thresholds == pytest.approx([0.7, 0.7])
    assert "'seen' (at most 0.75)" in findings[1].message


def test_recall_target_with_low_precision_warns():
    false_boxes = [[x, 50, x + 2, 55] for x in range(0, 90, 3)]
    predicted = make_sample([A, *false_boxes, B], None, np.linspace(0.9, 0.01, 32))
    _, [finding] = choose_thresholds([make_sample([A, B])], [predicted], ["bolt"], 1)
    assert "'bolt' (1 in 16)" in finding.message


def test_thresholds_apply_before_cross_class_nms():
    predicted = make_sample([A, A, B], [0, 1, 1], [0.5, 0.45, 0.4])
    assert apply_thresholds(predicted, [0.6, 0.3]).scores.tolist() == [0.45, 0.4]
    assert apply_thresholds(predicted, [0.3, 0.3]).scores.tolist() == [0.5, 0.4]
    scored = score_predictions([make_sample([A, B], [1, 1])], [predicted], [0.6, 0.3, 1, 1])
    assert scored.get_scores().recall.value == 1


def test_threshold_selection_accounts_for_cross_class_nms():
    truths = [make_sample([A, B, C], [0, 1, 1])]
    predicted = make_sample([A, B, B, C], [0, 0, 1, 1], [0.9, 0.5, 0.45, 0.4])
    thresholds, findings = choose_thresholds(truths, [predicted], "ab", 1)
    assert apply_thresholds(predicted, thresholds).class_ids.tolist() == [0, 1, 1] and not findings
    predicted = make_sample([B, A, B, C], [0, 0, 1, 1], [0.9, 0.5, 0.45, 0.4])
    assert "'b' (at most 0.50)" in choose_thresholds(truths, [predicted], "ab", 1)[1][0].message


def test_mistakes_have_their_causes():
    loose = [45, 0, 55, 10]
    predicted = make_sample([A, A, B, loose, [0, 80, 9, 89]], [0, 0, 1, 0, 1], [0.9, 0.8, 0.7, 0.6, 0.5])
    mistakes = find_mistakes([make_sample([A, B, C, D])], [predicted], ["bolt", "nut"])
    assert mistakes.confusion.tolist() == [[1, 1, 2], [0, 0, 0], [2, 1, 0]]
    poor = "box fits poorly, IoU 0.33"
    assert [m.cause for m in mistakes.misses] == ["taken for nut", poor, "not found"]
    causes = ["second box on one object", "labelled bolt", poor, "no label here"]
    assert [m.cause for m in mistakes.false_alarms] == causes
    assert [m.other for m in mistakes.misses] == [2, 3, None]
    assert [m.other for m in mistakes.false_alarms] == [0, 1, 2, None]
