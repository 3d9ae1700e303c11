"""The HTML page of a U-Net's evaluation."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.dataset import Sample
from datatools.core.text import pluralize
from datatools.io import images
from datatools.io.images import Pixels
from datatools.models.commands.eval.report import Gallery, format_model_title
from datatools.models.commands.eval.result import Evaluation
from datatools.models.data.decoding import read_sample
from datatools.models.data.mask_targets import FOREGROUND, IGNORE, ClassMask, PackedMasks
from datatools.models.evaluation.segmentation.evaluator import MaskPredictions
from datatools.models.evaluation.segmentation.metrics import LEVEL_COUNT, compute_pixel_metrics, dilate_by_tolerance
from datatools.report.templating import write_page
from datatools.report.thumbnails import Thumbnail
from datatools.runtime.parallel import map_locally

_CROP_PX = 256  # Crops are not downscaled, so that a thin crack stays visible.
_MAX_THUMBNAILS = 24  # in each gallery, divided among the classes
_MIN_PER_CLASS = 4
_MIN_ERROR_PIXELS = 10  # in one grid cell
COLOURS = {"right": "#00e5ff", "missed": "#ffd400", "false alarm": "#ff2bd6"}

Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class _ErrorCrop:
    truth: Sample
    class_id: int
    verdict: str  # missed or false alarm
    window: Window
    error_pixels: int


def write_segmentation_report(
    path: Path, result: Evaluation, truths: Sequence[Sample], predictions: MaskPredictions
) -> None:
    by_gallery = defaultdict(list)
    for crops in map_locally(lambda s: _find_error_crops(s, predictions.by_name[s.name]), truths, "Finding mistakes"):
        for crop in crops:
            by_gallery[crop.verdict, crop.class_id].append(crop)
    max_crops = max(_MAX_THUMBNAILS // len(predictions.names), _MIN_PER_CLASS)
    selected = {key: sorted(group, key=lambda p: -p.error_pixels)[:max_crops] for key, group in by_gallery.items()}
    rendered = _render_crops([crop for group in selected.values() for crop in group], predictions)
    galleries: dict[str, list[Gallery]] = {"missed": [], "false alarm": []}
    for (verdict, class_id), group in sorted(selected.items()):
        captioned = [(rendered[p], f"{pluralize(p.error_pixels, 'pixel')} · {p.truth.name}") for p in group]
        total = len(by_gallery[verdict, class_id])
        galleries[verdict].append(Gallery(predictions.names[class_id], total, captioned))
    curves = {}
    if predictions.sweep_counts is not None:
        metrics, thresholds = (
            compute_pixel_metrics(predictions.sweep_counts[:, 1:]),
            np.arange(1, LEVEL_COUNT) / LEVEL_COUNT,
        )
        for key in ("f1", "iou"):
            by_class = zip(predictions.names, metrics[key], strict=True)
            curves[result.overall.titles[key]] = {n: (thresholds, ys) for n, ys in by_class}
    write_page(
        path,
        "outline_evaluation.html",
        result=result,
        model=format_model_title(result.model),
        curves=curves,
        colours=COLOURS,
        misses=galleries["missed"],
        false_alarms=galleries["false alarm"],
    )


def _classify_pixels(truth: ClassMask, prediction: ClassMask) -> dict[str, NDArray[np.bool_]]:
    labelled, predicted = truth == FOREGROUND, (prediction == FOREGROUND) & (truth != IGNORE)
    is_near_label = dilate_by_tolerance(labelled).view(bool)
    return {
        "right": predicted & is_near_label,
        "missed": labelled & ~dilate_by_tolerance(predicted).view(bool),
        "false alarm": predicted & ~is_near_label,
    }


def _find_error_crops(labelled: Sample, predicted: Sample) -> list[_ErrorCrop]:
    """Return a crop for each grid cell that has errors, centred on the wrong pixels."""
    truth, prediction, crops = PackedMasks(labelled), PackedMasks(predicted), []
    size = np.array([labelled.width, labelled.height])
    side = np.minimum(size, _CROP_PX)
    for class_id in sorted({*truth.classes, *prediction.classes}):
        verdicts = _classify_pixels(truth.unpack_mask(class_id), prediction.unpack_mask(class_id))
        for verdict in ("missed", "false alarm"):
            for top, left in np.ndindex(*-(-size[::-1] // _CROP_PX)):
                corner = np.array([left, top]) * _CROP_PX
                cell = verdicts[verdict][corner[1] :, corner[0] :][:_CROP_PX, :_CROP_PX]
                if (error_pixels := int(np.count_nonzero(cell))) >= _MIN_ERROR_PIXELS:
                    points = np.argwhere(cell)[:, ::-1] + corner
                    middle = (points.min(axis=0) + points.max(axis=0) + 1) // 2
                    start = (middle - side // 2).clip(0, size - side)
                    window = (*start.tolist(), *(start + side).tolist())
                    crops.append(_ErrorCrop(labelled, class_id, verdict, window, error_pixels))
    return crops


def _render_crops(crops: Sequence[_ErrorCrop], predictions: MaskPredictions) -> dict[_ErrorCrop, Thumbnail]:
    """Render each crop twice, side by side: unchanged, and with the verdict overlay."""
    by_image = defaultdict(list)
    for crop in crops:
        by_image[crop.truth].append(crop)

    def render_image(image: Sample) -> list[tuple[_ErrorCrop, Thumbnail]]:
        pixels, rendered = read_sample(image), []
        masks = PackedMasks(image), PackedMasks(predictions.by_name[image.name])
        for crop in by_image[image]:
            x1, y1, x2, y2 = crop.window
            original = pixels[y1:y2, x1:x2]
            verdicts = _classify_pixels(*(packed.unpack_mask(crop.class_id, crop.window) for packed in masks))
            pair = np.hstack([original, _draw_overlay(original, verdicts)])
            jpeg = base64.b64encode(images.encode_image(pair, ".jpg", 85)).decode()
            source = f"data:image/jpeg;base64,{jpeg}"
            rendered.append((crop, Thumbnail(image.file, source, pair.shape[1], len(pair), [])))
        return rendered

    return dict(pair for group in map_locally(render_image, list(by_image), "Drawing") for pair in group)


def _draw_overlay(original: Pixels, verdicts: dict[str, NDArray[np.bool_]]) -> Pixels:
    """Draw each mask opaque at its edges and translucent in its interior."""
    overlay = original * 0.6
    for verdict, mask in verdicts.items():
        colour = np.frombuffer(bytes.fromhex(COLOURS[verdict][1:]), np.uint8)[::-1]
        inner = cv2.erode(mask.view(np.uint8), np.ones((5, 5), np.uint8)).view(bool)
        overlay[inner] += 0.4 * colour
        overlay[mask & ~inner] = colour
    return overlay.astype(np.uint8)
