import numpy as np
import pytest

from datatools.models.prediction.postprocessing import apply_box_voting, decode_predictions

# Columns are anchors: centre x and y, width, height, and the scores of two classes.
OUTPUT = np.array(
    [
        (50, 50, 20, 20, 0.6, 0),
        (55, 50, 20, 20, 0.5, 0),  # IoU 0.6 with the first
        (45, 50, 20, 20, 0, 0.9),  # another class
        (90, 90, 10, 10, 0.01, 0),  # below the voters' minimum score
    ],
    np.float32,
).T


@pytest.mark.parametrize("min_score", [0.001, 0.55])
def test_box_voting_averages_one_class_whatever_the_score_threshold(min_score):
    boxes, class_ids, _ = decode_predictions(OUTPUT, min_score, 300, 0.5)
    shift = 5 * (0.5 * 0.6) / (0.6 + 0.5 * 0.6)
    expected = [(35, 40, 55, 60), (40 + shift, 40, 60 + shift, 60), (85, 85, 95, 95)]
    assert len(boxes) == (3 if min_score < 0.01 else 2)
    np.testing.assert_allclose(apply_box_voting(boxes, class_ids, OUTPUT, 0.5), expected[: len(boxes)], rtol=1e-6)


def test_box_voting_accepts_an_image_without_predictions():
    output = np.zeros((6, 10), np.float32)
    boxes, class_ids, _ = decode_predictions(output, 0.25, 300, 0.5)
    assert apply_box_voting(boxes, class_ids, output, 0.5).shape == (0, 4)
