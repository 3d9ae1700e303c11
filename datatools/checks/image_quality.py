"""Checks for corrupt, badly exposed, blank, blurred and unusually sized images."""

from collections.abc import Iterator, Sequence

import numpy as np

from datatools.checks.issues import Issue, create_image_issue
from datatools.core.dataset import Sample
from datatools.dedup.decode_check import find_corrupt_images
from datatools.dedup.fingerprint import iter_fingerprints
from datatools.imaging.appearance import BLANK_CONTRAST, Appearance
from datatools.runtime.cache import open_cache

_UNIFORM_CONTRAST = 3
# Dark steel still has highlights over 70, and bright steel shadows under 220.
_DARK_HIGHLIGHTS, _BLACK_LEVEL = 45, 12
_BRIGHT_SHADOWS, _WHITE_LEVEL = 225, 250
# The blur threshold is relative to the dataset's median, which depends on camera and resizing.
_BLUR_MEDIAN_RATIO, _MIN_BLUR_THRESHOLD, _MAX_BLUR_THRESHOLD = 0.6, 0.45, 0.7
_MIN_SIDE_PX, _MAX_ASPECT_RATIO, _OUTLIER_FACTOR, _RARE_FRACTION = 32, 5, 3, 0.05


def check_image_quality(photos: Sequence[Sample], variants: Sequence[Sample]) -> Iterator[Issue]:
    """Variants are dark or noisy by design, so they are only checked for decoding errors."""
    with open_cache() as cache:
        all_metrics = [entry.appearance if entry else None for entry in iter_fingerprints(photos, cache)]
    undecoded = [photo for photo, metrics in zip(photos, all_metrics, strict=True) if not metrics]
    for sample in undecoded + find_corrupt_images(variants):
        message = "has a valid header, but its pixel data is corrupt. Restore it from a backup."
        yield create_image_issue("unreadable-image", "error", [sample], message)

    decoded = [(photo, metrics) for photo, metrics in zip(photos, all_metrics, strict=True) if metrics]
    if not decoded:
        return
    median_sharpness = np.median([metrics.sharpness for _, metrics in decoded])
    min_sharpness = float(np.clip(_BLUR_MEDIAN_RATIO * median_sharpness, _MIN_BLUR_THRESHOLD, _MAX_BLUR_THRESHOLD))
    defects = [(defect, photo) for photo, metrics in decoded if (defect := _classify_defect(metrics, min_sharpness))]
    for (_, kind, message), photo in sorted(defects, key=lambda entry: entry[0][0]):
        yield create_image_issue(kind, "warning", [photo], message)
    yield from _check_image_sizes(photos)


def _classify_defect(metrics: Appearance, min_sharpness: float) -> tuple[float, str, str] | None:
    """Return (sort key, finding kind, message), or None. The worst image has the lowest key."""
    if metrics.contrast > _UNIFORM_CONTRAST:
        if metrics.highlights < _DARK_HIGHLIGHTS or metrics.lights < _BLACK_LEVEL:
            return metrics.lights, "dark-image", "is nearly black. Retake it, or remove it."
        if metrics.shadows > _BRIGHT_SHADOWS or metrics.darks > _WHITE_LEVEL:
            return -metrics.shadows, "bright-image", "is overexposed. Retake it, or remove it."
    if metrics.contrast < BLANK_CONTRAST:
        return metrics.contrast, "blank-image", "is blank, with almost no contrast. Remove it."
    if metrics.sharpness < min_sharpness:
        message = "is blurred throughout. Remove it, unless production images will be as blurred."
        return metrics.sharpness, "blurred-image", message
    return None


def _check_image_sizes(photos: Sequence[Sample]) -> Iterator[Issue]:
    """Report rare sizes and aspect ratios. A frequent one indicates a second camera."""
    sides = np.sort([(photo.width, photo.height) for photo in photos], axis=1)
    log_features = np.log([np.sqrt(sides.prod(axis=1)), sides[:, 1] / sides[:, 0]])
    offsets = log_features - np.median(log_features, axis=1, keepdims=True)
    is_outlier = (sides[:, 0] < _MIN_SIDE_PX) | (
        (log_features[1] > np.log(_MAX_ASPECT_RATIO)) & (offsets[1] > np.log(2))
    )
    for exceeds in (*(offsets > np.log(_OUTLIER_FACTOR)), offsets[0] < -np.log(_OUTLIER_FACTOR)):
        if exceeds.sum() <= max(_RARE_FRACTION * len(photos), 2):
            is_outlier |= exceeds
    typical = photos[np.abs(offsets).sum(axis=0).argmin()]
    for index in sorted(np.flatnonzero(is_outlier).tolist(), key=lambda i: -np.abs(offsets[:, i]).max()):
        photo = photos[index]
        message = (
            f"is {photo.width} × {photo.height} px, but {typical.width} ×"
            f" {typical.height} is typical."
            " Check that it belongs in this dataset."
        )
        yield create_image_issue("odd-size", "warning", [photo], message)
