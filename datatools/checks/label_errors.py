"""Find likely label errors from a trained model's confident disagreements."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from datatools.checks.issues import Issue, create_box_issue, format_box_centre, list_sample_files
from datatools.checks.options import Detector
from datatools.core import boxes
from datatools.core.dataset import Sample
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.objects import Objects

_BATCH_SIZE = 512
_MIN_SCORE = 0.05  # predictions with lower scores are ignored
_MATCH_IOU = 0.5
_MIN_LENGTH_FRACTION = 0.25  # of the class's median label length; shorter segmented regions are ignored
# A class's confidence threshold is the median score of its labels, clipped to this range.
_CONFIDENCE_RANGE = (0.3, 0.6)
_MIN_RECALL, _MIN_LABEL_COUNT = 0.9, 10  # per class, to report undetected labels


@dataclass(frozen=True, slots=True)
class _Candidate:
    class_id: int
    score: float
    issue: Issue


def find_label_errors(photos: Sequence[Sample], names: Sequence[str], detector: Detector) -> Iterator[Issue]:
    """Yield issues in descending order of the model's confidence."""
    candidates: list[_Candidate] = []
    undetected: list[tuple[Sample, int]] = []
    label_scores: list[list[float]] = [[] for _ in names]  # by class, each label's best score
    lengths: list[list[float]] = [[] for _ in names]
    for photo in photos:
        for class_id, length in zip(photo.class_ids, _compute_lengths(photo.xyxy).tolist(), strict=True):
            lengths[class_id].append(length)
    median_lengths = np.array([np.median(class_lengths or [0]) for class_lengths in lengths])
    for start in range(0, len(photos), _BATCH_SIZE):
        batch = photos[start : start + _BATCH_SIZE]
        predictions = detector(batch)
        if not start:
            yield from _check_class_names(names, predictions.names)
        class_map = np.array([names.index(n) if n in names else -1 for n in predictions.names])
        is_known = np.isin(names, predictions.names)
        for photo, predicted in zip(batch, predictions.samples, strict=True):
            scores, classes = np.asarray(predicted.scores), class_map[predicted.class_ids]
            keep = (scores >= _MIN_SCORE) & (classes >= 0)
            is_segmenter = predicted.objects.has_outlines
            xyxy, scores, classes = predicted.xyxy[keep], scores[keep], classes[keep]
            ious = boxes.compute_box_iou(xyxy, photo.xyxy)
            matches = (ious >= _MATCH_IOU) & (classes[:, None] == photo.class_ids)
            match_scores = (matches * scores[:, None]).max(axis=0, initial=0)
            for class_id, score in zip(photo.class_ids, match_scores.tolist(), strict=True):
                label_scores[class_id].append(score)
            # One segmented region may cover many adjacent labels, so any overlap counts.
            is_undetected = ious.max(axis=0, initial=0) <= (0 if is_segmenter else _MATCH_IOU / 5)
            undetected += ((photo, int(row)) for row in np.flatnonzero(is_undetected))
            match_scores[~is_known[photo.class_ids]] = 1  # never dispute unknown classes
            # Segmented regions always have high scores, so they are filtered by size.
            is_large = _compute_lengths(xyxy) >= is_segmenter * _MIN_LENGTH_FRACTION * median_lengths[classes]
            unmatched = np.flatnonzero((scores >= _CONFIDENCE_RANGE[0]) & is_large & ~matches.any(axis=1))
            unmatched = unmatched[np.argsort(-scores[unmatched], kind="stable")]
            if len(unmatched):
                objects = predicted.objects.take(np.flatnonzero(keep)[unmatched])
                candidates += _classify_unmatched(photo, names, match_scores, objects.remap_classes(class_map.tolist()))

    thresholds = [np.clip(np.median(scores or [1]), *_CONFIDENCE_RANGE) for scores in label_scores]
    for candidate in sorted(candidates, key=lambda candidate: -candidate.score):
        if candidate.score >= thresholds[candidate.class_id]:
            yield candidate.issue
    recalls = [np.count_nonzero(s) / len(s) if len(s) >= _MIN_LABEL_COUNT else 0 for s in label_scores]
    for photo, row in sorted(undetected, key=lambda label: -recalls[label[0].class_ids[label[1]]]):
        if (recall := recalls[photo.class_ids[row]]) >= _MIN_RECALL:
            message = (
                f"overlaps no prediction, though the model's recall for its class is {recall:.0%}."
                " Check that the object is there."
            )
            yield create_box_issue("likely-spurious-label", "warning", photo, [row], names, message)


def _compute_lengths(xyxy: boxes.Boxes) -> np.ndarray:
    return (xyxy[:, 2:] - xyxy[:, :2]).max(axis=1)


def _check_class_names(names: Sequence[str], model_names: Sequence[str]) -> Iterator[Issue]:
    unknown = [name for name in names if name not in model_names]
    if len(unknown) == len(names):
        raise UsageError(
            f"The model's classes ({', '.join(model_names[:10])}) are not the dataset's"
            f" ({', '.join(names[:10])}). Pass a --model that was trained on these classes."
        )
    for name in unknown:
        message = f"The model has no class '{name}', so those labels are not checked against it."
        yield Issue(Finding("class-not-in-model", "note", (), message), classes=[name])


def _classify_unmatched(
    photo: Sample, names: Sequence[str], match_scores: np.ndarray, predictions: Objects
) -> Iterator[_Candidate]:
    """Classify unmatched `predictions`, sorted by score, as wrong-class or missing labels."""
    xyxy, classes, scores = predictions.xyxy, predictions.class_ids, np.asarray(predictions.scores)
    outlines = predictions.outlines()
    ious = boxes.compute_box_iou(xyxy, photo.xyxy)
    min_areas = np.minimum(boxes.compute_box_areas(xyxy)[:, None], boxes.compute_box_areas(photo.xyxy))
    # A crack can be divided into boxes in many ways, so part of a label is not a missing label.
    part_of_label = boxes.compute_box_intersections(xyxy, photo.xyxy) >= _MATCH_IOU * min_areas
    part_of_label &= classes[:, None] == photo.class_ids
    is_duplicate = np.tril(boxes.compute_box_iou(xyxy, xyxy) >= _MATCH_IOU, -1).any(axis=1)
    for index in np.flatnonzero(~is_duplicate):
        name, score, box = names[classes[index]], float(scores[index]), xyxy[index].tolist()
        if ious[index].max(initial=0) >= _MATCH_IOU:
            row = int(ious[index].argmax())
            if match_scores[row] > score / 2:
                continue
            message = f"is predicted as '{name}' (score {score:.2f}). Check its class."
            issue = create_box_issue("likely-wrong-class", "warning", photo, [row], names, message)
        elif part_of_label[index].any():
            continue
        else:
            message = (
                f"the model predicts '{name}' at {format_box_centre(box)} (score {score:.2f}),"
                " where there is"
                " no such label. Add one if the prediction is correct."
            )
            finding = Finding("likely-missing-label", "warning", list_sample_files(photo), message)
            issue = Issue(finding, outline=outlines[index])
        caption = f"{name} {score:.2f}"
        issue = replace(issue, samples=[photo], classes=[*issue.classes, name], predicted=(tuple(box), caption))
        yield _Candidate(classes[index], score, issue)
