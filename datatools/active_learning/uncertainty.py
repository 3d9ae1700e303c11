"""Per-photo uncertainty of a detector."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Dataset, Sample
from datatools.io.images import Pixels

_BATCH_SIZE = 512


class Model(Protocol):
    """The interface of the detector that `datatools.models.prediction.load_detector` returns."""

    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def thresholds(self) -> tuple[float, ...]: ...
    def __call__(self, samples: Sequence[Sample]) -> Dataset: ...
    def read_pixels(self, sample: Sample) -> Pixels: ...
    def predict_image(self, photo: Sample, pixels: Pixels) -> tuple[Sample, bool]: ...


def compute_uncertainty(model: Model, photos: Sequence[Sample]) -> NDArray[np.float64]:
    """Return a soft count, per photo, of the predicted boxes that score near their threshold.

    A box counts 1 at its class's threshold, and almost 0 at ten times or a tenth of those odds.
    """
    thresholds, sums = np.array(model.thresholds), []
    for start in range(0, len(photos), _BATCH_SIZE):
        for prediction in model(photos[start : start + _BATCH_SIZE]).samples:
            scores = np.array(prediction.objects.confidences or ())
            margin = _to_logits(scores) - _to_logits(thresholds[prediction.class_ids])
            sums.append(np.exp(-(margin**2)).sum())
    return np.array(sums)


def _to_logits(probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
    probabilities = probabilities.clip(1e-6, 1 - 1e-6)
    return np.log(probabilities / (1 - probabilities))
