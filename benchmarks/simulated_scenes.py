"""Simulated scenes and detections, for interval_coverage.py."""

from dataclasses import dataclass

import numpy as np

from datatools.models.evaluation.matching import IOU_THRESHOLDS, Matches

THRESHOLD = 0.5


@dataclass(frozen=True)
class Regime:
    classes: int = 3
    imbalance: float = 1  # frequency ratio of the first class to the last
    one_class_per_scene: bool = False
    objects: float = 3  # mean per scene
    object_count_sigma: float = 0.3  # standard deviation of the log of that mean
    photos: float = 1  # mean per scene; all show the same objects
    logit: float = 1.5  # the detector's log-odds for a typical object
    logit_sigma: float = 0.7  # standard deviation of the log-odds between scenes
    failure_rate: float = 0  # fraction of scenes with almost no detections
    false_alarms: float = 2  # mean per photo; most have low scores
    iou_error: float = 0.2  # mean of 1 - IoU


# The constants of the intervals were tuned on these regimes.
TUNING_REGIMES = {
    "plain": Regime(),
    "one class a photo": Regime(classes=6, one_class_per_scene=True, objects=2.3, logit=0.5),
    "video, dense": Regime(classes=4, imbalance=8, objects=15, photos=3, logit_sigma=1),
    "nearly perfect": Regime(classes=2, logit=5, false_alarms=0.3, iou_error=0.08),
    "some scenes ruined": Regime(classes=1, objects=8, logit=3, failure_rate=0.08),
    "weak": Regime(logit=-1, false_alarms=6, iou_error=0.35),
}
# These regimes were not used for tuning.
HELD_OUT_REGIMES = {
    "sparse cracks": Regime(classes=1, objects=0.9, logit=0.8, iou_error=0.3),
    "four copies": Regime(classes=2, imbalance=3, objects=2, photos=4, logit_sigma=1.5),
    "uneven scenes": Regime(objects=5, object_count_sigma=1.1, photos=2, logit_sigma=1.2),
    "rare classes": Regime(classes=8, imbalance=30, objects=20, logit=2),
    "dense, steady": Regime(classes=2, objects=30, logit_sigma=0.1, false_alarms=10),
    "good, at times ruined": Regime(classes=4, objects=6, logit=3.5, failure_rate=0.15, iou_error=0.12),
}


def simulate_matches(regime: Regime, scene_count: int, detector: int = 0) -> Matches:
    """Simulate matches. The scenes depend only on `regime`. Noise is correlated between values of
    `detector`, as it is between real models."""
    scene_rng, model_rng = np.random.default_rng(0), np.random.default_rng([1, detector])

    def sample_noise(size: int) -> np.ndarray:
        return 0.8 * scene_rng.normal(size=size) + 0.6 * model_rng.normal(size=size)

    priors = np.geomspace(regime.imbalance, 1, regime.classes)
    priors /= priors.sum()
    density = scene_rng.lognormal(-(regime.object_count_sigma**2) / 2, regime.object_count_sigma, scene_count)
    object_scenes = np.repeat(np.arange(scene_count), scene_rng.poisson(regime.objects * density))
    object_classes = scene_rng.choice(regime.classes, max(len(object_scenes), scene_count), p=priors)
    object_classes = (
        object_classes[object_scenes] if regime.one_class_per_scene else object_classes[: len(object_scenes)]
    )
    scene_bias = regime.logit_sigma * sample_noise(scene_count) - 7 * (
        scene_rng.random(scene_count) < regime.failure_rate
    )
    class_bias = np.linspace(0.5, -0.5, regime.classes + 2)[1:-1] * 2
    logits = (
        regime.logit + scene_bias[object_scenes] + class_bias[object_classes] + 1.2 * sample_noise(len(object_scenes))
    )
    iou_error = regime.iou_error * np.exp(
        0.5 * sample_noise(len(logits)) - 0.2 * scene_bias[object_scenes].clip(-3) - 0.125
    )

    false_scenes = np.repeat(np.arange(scene_count), model_rng.poisson(regime.false_alarms * density))
    false_logits = model_rng.normal(-1.8, 1.3, len(false_scenes)) - 0.5 * scene_bias[false_scenes].clip(-3)
    box_scenes = np.r_[object_scenes, false_scenes]
    class_ids = np.r_[object_classes, model_rng.choice(regime.classes, len(false_scenes), p=priors)]
    ious = np.r_[1 - iou_error, np.zeros(len(false_scenes))]

    photo_counts = scene_rng.geometric(1 / regime.photos, scene_count)
    labels = np.zeros((scene_count, regime.classes), np.int64)
    np.add.at(labels, (object_scenes, object_classes), photo_counts[object_scenes])
    rows = np.repeat(np.arange(len(box_scenes)), photo_counts[box_scenes])
    scores = 1 / (1 + np.exp(-np.r_[logits, false_logits][rows] - model_rng.normal(0, 0.2, len(rows))))
    order = np.argsort(-scores)[: np.count_nonzero(scores > 0.03)]
    rows = rows[order]
    hits = ious[rows, None] >= IOU_THRESHOLDS
    return Matches(scores[order], class_ids[rows], box_scenes[rows], hits, labels, photo_counts)


def select_scenes(matches: Matches, scenes: np.ndarray) -> Matches:
    """Return the subset of `matches` in `scenes`, which must be unique."""
    new_ids = np.full(len(matches.labels), -1)
    new_ids[scenes] = np.arange(len(scenes))
    rows = np.flatnonzero(new_ids[matches.scene_ids] >= 0)
    columns = matches.scores[rows], matches.class_ids[rows], new_ids[matches.scene_ids[rows]]
    return Matches(*columns, matches.hits[rows], matches.labels[scenes], matches.images[scenes])


def apply_threshold(matches: Matches) -> Matches:
    rows = matches.scores >= THRESHOLD
    columns = matches.scores, matches.class_ids, matches.scene_ids, matches.hits
    return Matches(*(column[rows] for column in columns), matches.labels, matches.images)
