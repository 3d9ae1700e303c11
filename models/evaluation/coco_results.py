"""Reads and writes the COCO results format, to exchange predictions with other detectors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.core.objects import Objects
from datatools.core.text import pluralize
from datatools.formats.coco.shapes import CocoId
from datatools.formats.coco.writer import FIRST_COCO_ID, assign_image_ids
from datatools.formats.writer_utils import get_image_filename
from datatools.io.files import StrPath, read_json, write_atomically
from datatools.models.evaluation.coco_ids import (
    ANNOTATIONS_REMEDY,
    CocoIndex,
    CocoResult,
    group_by_image,
    resolve_categories,
)
from datatools.models.evaluation.evaluator import Predictions
from datatools.models.evaluation.protocol import EvaluationProtocol
from datatools.models.prediction.postprocessing import get_scores

_MAX_BOXES_PER_IMAGE = 1000  # COCO itself reads 100 of each class.


def write_coco_results(path: Path, dataset: Dataset, predictions: Iterable[Sample]) -> None:
    """Write `predictions` with the ids that `convert --to coco` assigns."""
    ids = assign_image_ids(dataset)
    results = [
        CocoResult(ids[s.name], class_id + FIRST_COCO_ID, (x1, y1, x2 - x1, y2 - y1), score, get_image_filename(s))
        for s in predictions
        for (x1, y1, x2, y2), class_id, score in zip(
            s.xyxy.tolist(), s.class_ids.tolist(), get_scores(s).tolist(), strict=True
        )
    ]
    write_atomically(path, msgspec.json.encode(results))


def read_coco_results(
    path: StrPath, annotations: Sequence[StrPath], dataset: Dataset, protocol: EvaluationProtocol
) -> tuple[Predictions, list[Finding]]:
    """Read a results list, or a whole COCO file whose annotations have scores.

    The format omits images without boxes, so a subset (such as the variants, or val) counts as
    predicted if any of its images has a box. The returned predictions use the file's classes.
    """
    results, indexes = _parse_results(path)
    indexes = [read_json(file, CocoIndex) for file in annotations] or indexes
    categories, findings = resolve_categories(path, results, indexes, dataset.names)
    names = tuple(dict.fromkeys(categories.values()))
    classes = {id: names.index(name) for id, name in categories.items()}
    by_name = group_by_image(path, results, indexes, dataset)
    if not any(image.name in by_name for image in protocol.primary):
        reason = f"has no box on any {protocol.split} photo. Check --split. {ANNOTATIONS_REMEDY}"
        raise FileError(path, reason)
    _check_box_format(path, dataset, by_name)
    photos = [image for image in protocol.primary if image.variant is None]
    predicted: dict[str, Sample] = {}
    for images in (photos, protocol.leaked, protocol.variants, protocol.tuning):
        if any(image.name in by_name for image in images):
            predicted |= {s.name: _build_sample(path, s, by_name.get(s.name, []), classes) for s in images}
    if any(image.name not in predicted for image in protocol.primary):
        raise FileError(path, "has no boxes on the variants. Omit --with-variants.")
    if empty := [image.file for image in protocol.primary if image.name not in by_name]:
        name = Path(path).name
        message = f"{pluralize(len(empty), 'image')} without a box in {name}: scored as no detections."
        findings.append(Finding("no-predictions", "note", tuple(empty), message))
    return Predictions(names, predicted), findings


def _parse_results(path: StrPath) -> tuple[list[CocoResult], list[CocoIndex]]:
    content = read_json(path, list[CocoResult] | CocoIndex)  # type: ignore[arg-type]
    if isinstance(content, list):
        return content, []
    try:
        results = msgspec.json.decode(content.annotations, type=list[CocoResult], strict=False)
    except msgspec.ValidationError as error:
        raise FileError(path, f"has no predictions ({error}). Expected COCO results.") from error
    return results, [content]


def _check_box_format(path: StrPath, dataset: Dataset, by_name: Mapping[str, list[CocoResult]]) -> None:
    """Reject xyxy or normalized boxes, which would silently score near 0 as xywh pixels."""
    rows = [(*result.bbox, s.width, s.height) for s in dataset.samples for result in by_name.get(s.name, ())]
    starts, sizes, image_sizes = np.split(np.array(rows), 3, axis=1)
    if (sizes <= 1).all():
        problem = "fractions of the image size"
    elif (starts + sizes > 1.25 * image_sizes).any(axis=1).mean() > 0.1:
        problem = "corners, or pixels of a larger image"
    else:
        return
    raise FileError(path, f"has boxes that look like {problem}. Write [x, y, width, height] in pixels.")


def _build_sample(path: StrPath, image: Sample, results: list[CocoResult], classes: Mapping[CocoId, int]) -> Sample:
    for result in results:
        x, y, width, height = result.bbox
        is_valid = math.isfinite(x + y + width + height) and min(width, height) >= 0
        if not is_valid or not 0 <= result.score <= 1:
            reason = "needs a bbox of [x, y, width, height] in pixels and a score from 0 to 1."
            raise FileError(path, f"has a result on {image.file} that {reason}")
    results = sorted(results, key=lambda result: -result.score)[:_MAX_BOXES_PER_IMAGE]
    xyxy = np.array([result.bbox for result in results]).reshape(-1, 4)
    xyxy[:, 2:] += xyxy[:, :2]
    class_ids = np.array([classes[result.category_id] for result in results], np.int64)
    scores = np.array([result.score for result in results])
    return image.with_objects(Objects.from_boxes(xyxy, class_ids, scores=scores))
