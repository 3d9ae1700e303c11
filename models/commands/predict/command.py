"""`predict`: label files, previews and counts for a directory of images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from datatools.core.display import Displayable
from datatools.core.errors import FileError, ImageError, UsageError
from datatools.core.findings import Finding, Severity
from datatools.core.object_table import Columns, build_object_table
from datatools.core.objects import Objects
from datatools.core.outlines import Box, Outline
from datatools.formats.labelme.writer import encode_labelme_json
from datatools.ingest.videos import extract_keyframes, list_media
from datatools.io import images
from datatools.io.csv_writer import write_csv
from datatools.io.files import StrPath, write_atomically
from datatools.models.commands.predict.paths import (
    COUNTS_FILE,
    PREVIEWS_DIRECTORY,
    ImagePaths,
    plan_frame_paths,
    plan_image_paths,
    prepare_output_directory,
)
from datatools.models.prediction.detector import MAX_DETECTIONS, Detector
from datatools.models.prediction.predictor import Predictor, load_finder
from datatools.models.prediction.runtimes import Device
from datatools.report.drawing import draw_predictions

_PREVIEW_QUALITY = 85

_FINDING_MESSAGES: dict[str, tuple[Severity, str]] = {
    "label-kept": ("note", "a label file exists and was left as it is. Delete it to pre-label the photo again."),
    "nothing-found": ("note", "nothing was found, so there is no label file. Check the photo in labelme."),
    "already-labelled": ("note", "labelled in the source as well. Convert only one of the two label files."),
    "far-larger": ("note", "far larger than the model's input, where fine detail is lost. Try --tile."),
    "too-many-boxes": ("warning", f"only the {MAX_DETECTIONS:,} highest-scoring boxes were kept. Raise --conf."),
}


@dataclass(frozen=True)
class PredictedObject:
    name: str  # of its class
    score: float
    xyxy: Box
    outline: Outline | None  # from a segmentation model


@dataclass(frozen=True)
class PhotoResult:
    file: str
    counts: dict[str, int]
    label_file: Path | None  # if one was written
    preview: Path | None
    objects: list[PredictedObject]


@dataclass(frozen=True)
class PredictResult(Displayable):
    out: Path
    counts_file: Path
    previews: Path | None
    counts: dict[str, int]
    thresholds: dict[str, float]
    photos: list[PhotoResult]  # those that could be read
    findings: list[Finding]

    def objects(self) -> Columns:
        """A row for each object, for `pandas.DataFrame`."""
        names = list(self.counts)
        predicted = [
            Objects.from_boxes(
                [item.xyxy for item in photo.objects],
                [names.index(item.name) for item in photo.objects],
                scores=[item.score for item in photo.objects],
            )
            for photo in self.photos
        ]
        return build_object_table(predicted, names, photo=[photo.file for photo in self.photos])


def predict(
    model: StrPath | Detector,
    source: StrPath,
    out: StrPath,
    *,
    conf: float | None = None,
    tile: bool = False,
    tile_size: int | None = None,
    previews: bool = True,
    imgsz: int | str | None = None,
    device: Device = None,
) -> PredictResult:
    """Pre-label photos and videos with a run, its model file, an export or a loaded model.

    `conf` overrides the thresholds that `eval` saved with the model. With `tile`, inference also
    runs on square tiles of `tile_size` pixels, by default the size of the model's input.
    """
    if conf is not None and not 0 < conf <= 1:
        raise UsageError(f"--conf {conf} must be above 0 and at most 1.")
    source, out = Path(source), Path(out)
    tree, stills, videos = list_media(source)
    predictor = load_finder(model, tile=tile, tile_size=tile_size, imgsz=imgsz, device=device)
    detector, names = predictor.detector, predictor.detector.names
    thresholds = detector.thresholds if conf is None else (conf,) * len(names)
    prepare_output_directory(out)
    clips = extract_keyframes(tree.root, videos, out)
    paths = plan_image_paths(tree, stills, out, is_single_file=not source.is_dir())
    paths += (frame for clip in clips for frame in plan_frame_paths(clip, out))

    outcomes = predictor.map_photos(partial(_process_image, predictor, thresholds, previews), paths, "Pre-labelling")
    photos = [photo for photo, _ in outcomes if isinstance(photo, PhotoResult)]
    findings = [failure for failure, _ in outcomes if isinstance(failure, Finding)]
    findings += (finding for clip in clips for finding in clip.findings)
    for kind, (severity, message) in _FINDING_MESSAGES.items():
        files = tuple(p.file for p, (_, kinds) in zip(paths, outcomes, strict=True) if kind in kinds)
        findings += [Finding(kind, severity, files, message)] if files else []
    if conf is None and not detector.card.thresholds:
        message = (
            f"The model has no thresholds of its own, so every class uses {thresholds[0]}."
            " `datatools eval` chooses better ones and saves them with the model."
        )
        findings.append(Finding("default-thresholds", "note", (), message))

    write_csv(out / COUNTS_FILE, [("photo", *names), *((p.file, *p.counts.values()) for p in photos)])
    return PredictResult(
        out=out,
        counts_file=out / COUNTS_FILE,
        previews=out / PREVIEWS_DIRECTORY if previews else None,
        counts={name: sum(photo.counts[name] for photo in photos) for name in names},
        thresholds=dict(zip(names, thresholds, strict=True)),
        photos=photos,
        findings=findings,
    )


def _process_image(
    predictor: Predictor, thresholds: Sequence[float], with_preview: bool, paths: ImagePaths
) -> tuple[PhotoResult | Finding, set[str]]:
    """Return one image's result, and the keys of _FINDING_MESSAGES that apply to it."""
    try:
        paths.image_path.encode()
        predicted, pixels, is_truncated = predictor.predict_file(paths.photo, thresholds)
    except (FileError, ImageError) as error:
        return Finding("unreadable-image", "error", (paths.file,), error.reason), set()
    except UnicodeError:
        reason = "has a path that is not Unicode, which labelme cannot store. Rename it."
        return Finding("unreadable-image", "error", (paths.file,), reason), set()

    detector = predictor.detector
    exists = os.path.lexists(paths.label)
    written = bool(len(predicted.xyxy)) and not exists
    if written:
        write_atomically(paths.label, encode_labelme_json(predicted, detector.names, paths.image_path))
    if with_preview:
        preview = draw_predictions(pixels, predicted, detector.names)
        write_atomically(paths.preview, images.encode_image(preview, ".jpg", _PREVIEW_QUALITY))
    conditions = {
        "label-kept": exists,
        "nothing-found": not exists and not written,
        "already-labelled": written and paths.labelled_in_source,
        "far-larger": predictor.is_downscaled_heavily(predicted.width, predicted.height),
        "too-many-boxes": is_truncated,
    }
    counts = np.bincount(predicted.class_ids, minlength=len(detector.names)).tolist()
    objects = predicted.objects
    rows = zip(objects.classes, objects.confidences or (), objects.list_shapes(), strict=True)
    result = PhotoResult(
        paths.file,
        dict(zip(detector.names, counts, strict=True)),
        paths.label if written else None,
        paths.preview if with_preview else None,
        [PredictedObject(detector.names[class_id], score, *shape) for class_id, score, shape in rows],
    )
    return result, {kind for kind, is_true in conditions.items() if is_true}
