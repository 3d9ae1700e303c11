"""Analyse one photo: calibrate it, check its quality and measure its objects."""

from dataclasses import dataclass, replace

import shapely

from datatools.core.errors import FileError, ImageError
from datatools.core.findings import Finding
from datatools.imaging.quality import estimate_blur, find_quality_problem
from datatools.inspection.results import AnalysedPhoto, Observation, Photo, Reason
from datatools.io import images
from datatools.io.files import read_bytes
from datatools.io.image_repair import PreparedImage, prepare_image
from datatools.measurement.aruco import calibrate_from_markers, find_markers
from datatools.measurement.calibration import Calibration, CalibrationError, is_scale_label
from datatools.measurement.registration import ImageFeatures, extract_features
from datatools.measurement.sizes import CalibratedImage, build_visible_shape, measure_object

_OUTLINE_RESOLUTION_PX = 3000  # outlines are simplified to one pixel at this image size


@dataclass(frozen=True)
class AnalysisTask:
    photo: Photo
    default_calibration: Calibration | None  # used without markers or a scale line
    marker_mm: float | None
    crack_classes: frozenset[str]
    by_model: bool
    needs_registration: bool  # its objects must be deduplicated across the part's photos


def load_photo(photo: Photo) -> PreparedImage:
    assert photo.path
    return prepare_image(read_bytes(photo.path), photo.path.suffix)


def process_photo(task: AnalysisTask) -> tuple[AnalysedPhoto, ImageFeatures | None]:
    photo = task.photo
    if photo.path is None:
        return AnalysedPhoto(photo, review_reasons=photo.review_reasons), None
    try:
        grey = images.decode_image(load_photo(photo).data, grey=True)
    except (FileError, ImageError) as error:
        finding = Finding("unreadable-image", "error", (photo.name,), error.reason)
        photo = photo.mark_unreadable()
        return AnalysedPhoto(photo, review_reasons=photo.review_reasons, findings=(finding,)), None

    calibration, reasons, findings = (
        photo.line_calibration or task.default_calibration,
        list(photo.review_reasons),
        [],
    )
    markers = find_markers(grey) if task.marker_mm else []
    if markers and task.marker_mm:
        try:
            calibration = calibrate_from_markers(markers, task.marker_mm)
        except CalibrationError as error:
            calibration = None
            findings.append(Finding("unusable-scale", "warning", (photo.name,), str(error)))
    # Manual labels imply that the image was usable, so only a model's input is checked.
    if task.by_model and (defect := find_quality_problem(grey)):
        reasons.append(Reason("review", "poor photo", f"{photo.name} is {defect}"))

    image = CalibratedImage(grey, calibration, estimate_blur(grey))
    analysed = AnalysedPhoto(
        replace(photo, layers=()),
        (grey.shape[1], grey.shape[0]),
        calibration,
        image.blur,
        _measure_objects(task, image),
        tuple(reasons),
        tuple(findings),
    )
    return analysed, extract_features(grey, markers) if task.needs_registration else None


def _measure_objects(task: AnalysisTask, image: CalibratedImage) -> tuple[Observation, ...]:
    """Number predictions from top to bottom, and labels in their file order."""
    entries = [
        (layer, row, box, outline)
        for layer in task.photo.layers
        for row, (box, outline) in enumerate(layer.objects.list_shapes())
        if not is_scale_label(layer.names[layer.objects.classes[row]])
    ]
    if task.by_model:
        band_height = len(image.grey) / 4
        entries.sort(key=lambda item: ((item[2][1] + item[2][3]) / 2 // band_height, item[2][0]))
    observations = []
    for number, (layer, row, box, outline) in enumerate(entries, 1):
        class_id, scores = layer.objects.classes[row], layer.objects.confidences
        name, score = layer.names[class_id], None if scores is None else scores[row]
        is_confident = layer.is_confident[row] if layer.is_confident else score is None
        shape = build_visible_shape(box, outline, image)
        measured = measure_object(image, shape, outline, is_crack_class=name in task.crack_classes, score=score)
        simplified = shapely.simplify(shape, max(image.grey.shape) / _OUTLINE_RESOLUTION_PX, preserve_topology=False)
        display_shape = shape if simplified.is_empty else simplified
        observations.append(
            Observation(task.photo.name, number, name, score, is_confident, box, measured, display_shape.wkb)
        )
    return tuple(observations)
