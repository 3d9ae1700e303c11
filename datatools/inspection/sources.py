"""Load the photos to inspect, with objects from their labels or from models."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from datatools.core.errors import DatatoolsError, FileError, ImageError, UsageError
from datatools.core.findings import Finding
from datatools.core.objects import Objects
from datatools.core.outlines import Outline
from datatools.formats.labelme import reader
from datatools.formats.shape_validation import ShapeRules
from datatools.imaging.keyframes import VIDEO_SUFFIXES
from datatools.ingest.in_place import read_in_place
from datatools.ingest.pipeline import Ingestion
from datatools.ingest.sources import OpenedSource, open_source
from datatools.ingest.videos import extract_keyframes, list_media
from datatools.inspection.results import ObjectLayer, Photo, Reason
from datatools.inspection.schedule import normalize_class_name
from datatools.io.file_index import IMAGE_SUFFIXES, PREVIEWS_MARKER, FileIndex, normalize_file_name
from datatools.io.files import read_bytes
from datatools.io.image_repair import prepare_image
from datatools.measurement.calibration import CalibrationError, calibrate_from_lines, is_scale_label
from datatools.measurement.confidence import compute_confident_mask

FRAMES_DIRECTORY = "frames"
# These findings only concern training.
_IGNORED_KINDS = ("other-files", "grouped-shapes", "out-of-frame", "train-is-val")
_DROPPED_SHAPE_KINDS = ("point", "outside-image")
_SKIPPED_IMAGE_KINDS = (
    "unlabelled-image",
    "missing-image",
    "unreadable-image",
    "absent-image",
    "unlabelled",
    "in-no-split",
)

ScaleLines = Sequence[tuple[str, Outline | None]]


class Predictor(Protocol):
    """A model, as returned by `datatools.models.load_finder`."""

    @property
    def title(self) -> str: ...
    @property
    def gives_outlines(self) -> bool: ...
    @property
    def has_bands(self) -> bool: ...
    @property
    def bands(self) -> Mapping[str, tuple[float, float]]: ...
    def is_downscaled_heavily(self, width: int, height: int) -> bool: ...
    def __call__(self, paths: Sequence[Path]) -> Sequence[tuple[Objects, bool] | str]: ...


@dataclass(frozen=True)
class InspectionSource:
    root_name: str  # of the directory that contains the photos
    photos: list[Photo]
    names: tuple[str, ...]  # of the classes that can occur
    findings: list[Finding]


def open_inspection_source(
    path: Path, output_directory: Path, predictors: Sequence[Predictor]
) -> AbstractContextManager[InspectionSource]:
    return nullcontext(_load_unlabelled(path, output_directory, predictors)) if predictors else _open_labelled(path)


@contextmanager
def _open_labelled(path: Path) -> Iterator[InspectionSource]:
    """Images that were extracted to temporary files exist until the context exits."""
    if path.suffix.lower() in VIDEO_SUFFIXES:
        raise UsageError(f"{path} is a video, which has no labels. Add --model RUN.")
    with (
        nullcontext(_open_single_image(path)) if _is_image_file(path) else open_source(path) as source,
        read_in_place(source, ShapeRules(trust_guesses=True)) as (dataset, ingestion),
    ):
        findings = [f for f in ingestion.findings if f.kind not in _IGNORED_KINDS]
        incomplete = {file for f in findings if f.kind in _DROPPED_SHAPE_KINDS for file in f.files}
        is_scale = [is_scale_label(name) for name in dataset.names]
        photos = []
        for sample in dataset.photos().samples:
            objects, reasons = sample.objects, []
            if sample.guessed:
                detail = f"nobody has checked the model's labels for {sample.origin}"
                reasons.append(Reason("review", "unsure detection", detail))
            if sample.label_file in incomplete:
                detail = f"a shape in the labels of {sample.origin} could not be used"
                reasons.append(Reason("review", "unsure detection", detail))
            rows = [row for row, class_id in enumerate(objects.classes) if is_scale[class_id]]
            outlines = objects.outlines() if rows else []
            lines = [(dataset.names[objects.classes[row]], outlines[row]) for row in rows]
            layers = (ObjectLayer(objects, dataset.names),)
            photo = Photo(sample.origin, sample.image, layers, review_reasons=tuple(reasons))
            photos.append(_apply_scale_lines(photo, lines, findings))
        photos += _list_skipped_photos(ingestion, {photo.name for photo in photos})
        if videos := source.tree.list_by_suffix(*VIDEO_SUFFIXES):
            message = "is a video, which has no labels, so it is not inspected. Add --model RUN."
            findings.append(Finding("video-skipped", "warning", tuple(videos), message))
        names = tuple(name for name in dataset.names if not is_scale_label(name))
        root_name = path.resolve().name if path.is_dir() else path.resolve().parent.name
        yield InspectionSource(root_name, photos, names, findings)


def _is_image_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES


def _find_sidecar_labels(photo: Path) -> list[str]:
    candidates = {normalize_file_name(f"{name}.json") for name in (photo.stem, photo.name)}
    return [file for file in os.listdir(photo.parent) if normalize_file_name(file) in candidates]


def _open_single_image(path: Path) -> OpenedSource:
    if not (labels := _find_sidecar_labels(path)):
        raise DatatoolsError(f"{path} has no labelme file beside it. Label it, or add --model RUN.")
    file_index = FileIndex(path.parent.resolve(), tuple(sorted([path.name, *labels])))
    return OpenedSource(file_index, reader.read_labelme(file_index))


def _list_skipped_photos(ingestion: Ingestion, loaded: set[str]) -> list[Photo]:
    """Return placeholders for skipped images, so their part cannot pass on its other photos."""
    unrelated = {file for f in ingestion.findings if f.kind.startswith("not-") for file in f.files}
    names = [
        result.file if result.origin.startswith("../") or os.path.isabs(result.origin)
        else result.origin or result.file
        for result in ingestion.results
        if not result.photo and result.file not in unrelated
    ]  # fmt: skip
    skipped = (file for f in ingestion.findings if f.kind in _SKIPPED_IMAGE_KINDS for file in f.files)
    names += (file for file in skipped if file.lower().endswith(IMAGE_SUFFIXES))
    return [
        Photo(name, None, review_reasons=(Reason("review", "no photo", f"{name} is unlabelled or damaged"),))
        for name in dict.fromkeys(names)
        if name not in loaded
    ]


def _apply_scale_lines(photo: Photo, lines: ScaleLines, findings: list[Finding]) -> Photo:
    try:
        return replace(photo, line_calibration=calibrate_from_lines(lines)) if lines else photo
    except CalibrationError as error:
        findings.append(Finding("unusable-scale", "warning", (photo.name,), str(error)))
        return photo


def _load_unlabelled(path: Path, output_directory: Path, predictors: Sequence[Predictor]) -> InspectionSource:
    """List the photos and extract video frames. `run_predictors` adds their objects later."""
    file_index, files, videos = list_media(path)
    if not path.is_dir():
        file_index = FileIndex(file_index.root, tuple(sorted([*file_index.files, *_find_sidecar_labels(path)])))
    findings: list[Finding] = []
    lines = _read_scale_lines(file_index)
    photos = [_apply_scale_lines(Photo(f, file_index.root / f), lines.get(f, ()), findings) for f in files]
    if videos:
        (output_directory / FRAMES_DIRECTORY).mkdir(parents=True, exist_ok=True)
        (output_directory / FRAMES_DIRECTORY / PREVIEWS_MARKER).touch()
    for clip in extract_keyframes(file_index.root, videos, output_directory / FRAMES_DIRECTORY):
        photos += (Photo(clip.get_frame_name(frame), frame, video=clip.file) for frame in clip.frames)
        findings += clip.findings
        if clip.findings:
            reason = Reason("review", "poor photo", f"some of {clip.file} is blurred or damaged")
            photos.append(Photo(clip.file, None, video=clip.file, review_reasons=(reason,)))
    names = (name for predictor in predictors for name in predictor.bands if not is_scale_label(name))
    return InspectionSource(file_index.root.name, photos, tuple(dict.fromkeys(names)), findings)


def _read_scale_lines(file_index: FileIndex) -> dict[str, ScaleLines]:
    """Return the scale lines by photo, from the labelme files in the source."""

    def has_scale_label(file: str) -> bool:
        try:
            return b'"scale' in read_bytes(file_index.root / file).lower()
        except FileError:
            return False

    files = [*file_index.list_images(), *filter(has_scale_label, file_index.list_by_suffix(".json"))]
    lines: dict[str, ScaleLines] = {}
    for read_labels in reader.read_labelme(FileIndex(file_index.root, tuple(sorted(files)))).readers:
        labels = read_labels()
        scale_lines = [(s.label, s.outline) for s in labels.shapes if is_scale_label(s.label)]
        if scale_lines and labels.image and _has_labelled_size(file_index.root / labels.image, labels.size):
            lines[labels.image] = scale_lines
    return lines


def _has_labelled_size(photo: Path, size: tuple[int, int] | None) -> bool:
    """Return whether `photo` still has the `size` at which its scale line was drawn."""
    try:
        image = prepare_image(read_bytes(photo), photo.suffix)
    except (FileError, ImageError):
        return False
    return size is None or sorted(size) == sorted((image.width, image.height))


def select_class_predictors(predictors: Sequence[Predictor]) -> dict[str, Predictor]:
    """Select one model per class to avoid duplicates: a segmentation model, else the first."""
    by_class: dict[str, Predictor] = {}
    for predictor in sorted(predictors, key=lambda predictor: not predictor.gives_outlines):
        for name in predictor.bands:
            by_class.setdefault(normalize_class_name(name), predictor)
    return by_class


def run_predictors(source: InspectionSource, predictors: Sequence[Predictor]) -> InspectionSource:
    photos, findings = list(source.photos), list(source.findings)
    by_class = select_class_predictors(predictors)
    for predictor in predictors:
        names = tuple(predictor.bands)
        thresholds = tuple(high for _, high in predictor.bands.values())
        is_selected = [by_class[normalize_class_name(name)] is predictor for name in names]
        paths = {index: photo.path for index, photo in enumerate(photos) if photo.path}
        for index, result in zip(paths, predictor(list(paths.values())), strict=True):
            photo = photos[index]
            if isinstance(result, str):
                findings.append(Finding("unreadable-image", "error", (photo.name,), result))
                photos[index] = photo.mark_unreadable()
                continue
            objects, is_truncated = result
            objects = objects.take([is_selected[class_id] for class_id in objects.classes])
            layer = ObjectLayer(objects, names, tuple(compute_confident_mask(objects, thresholds).tolist()))
            reason = Reason("review", "unsure detection", f"too many objects in {photo.name}")
            reasons = photo.review_reasons + (reason,) * is_truncated
            photos[index] = replace(photo, layers=(*photo.layers, layer), review_reasons=reasons)
    return replace(source, photos=photos, findings=findings)
