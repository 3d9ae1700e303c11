"""Labels and predictions for the tests of metrics."""

import numpy as np
from detector_samples import make_sample

A, B, C, D = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))


def generate_scenes(count, seed=0):
    """Labels of classes 0 to 2, and predictions with misses, offsets, duplicates and class 3."""
    rng = np.random.default_rng(seed)
    truths, predictions = [], []
    for number in range(count):
        starts = rng.uniform(0, 60, (rng.integers(0, 6), 2))
        boxes = np.hstack([starts, starts + rng.uniform(15, 40, starts.shape)])
        classes = rng.integers(0, 3, len(boxes))
        rows = np.repeat(np.arange(len(boxes)), rng.integers(0, 4, len(boxes)))
        predicted_ids = np.where(rng.random(len(rows)) < 0.2, rng.integers(0, 4), classes[rows])
        moved = boxes[rows] + rng.normal(0, 2, (len(rows), 4))
        truths.append(make_sample(boxes, classes, name=str(number)))
        scores = rng.random(len(rows))
        order = np.argsort(-scores)
        predictions.append(make_sample(moved[order], predicted_ids[order], scores[order], str(number)))
    return truths, predictions
