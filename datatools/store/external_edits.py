"""Classify a file that differs from its record as an external edit or as corruption."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import FileError, ImageError
from datatools.core.findings import Finding, Severity
from datatools.formats.shape_validation import ShapeRules, validate_shapes
from datatools.formats.yolo.labels import encode_yolo_boxes, parse_yolo_rows
from datatools.io.files import NOT_UTF8_REASON, hash_bytes, read_bytes
from datatools.io.image_repair import prepare_image
from datatools.store.label_files import hash_rows, normalize_rows
from datatools.store.mutations import mark_outdated, relabel_photo, replace_image, report_lost_edits

Reconciled = tuple[Sample, list[Finding]]

RESTORE_COMMAND = "datatools convert SOURCE DATASET --restore"


def reconcile_labels(image: Sample, text: bytes, names: Sequence[str]) -> Reconciled:
    """Reconcile `image` with the label `text`: match rows by IoU, and refit outlines to boxes."""
    from datatools.core.object_matching import (
        has_same_objects,  # needs NumPy
        reconcile_objects,
    )

    expected = normalize_rows(encode_yolo_boxes(image) if image.typed is None else image.typed.encode())
    actual = normalize_rows(text)
    is_prefix = expected.startswith(actual) and not image.unlabelled
    missing_tail = expected[len(actual) :] if is_prefix and actual else b""
    is_truncated_row = missing_tail.strip(b"0") and not missing_tail.startswith(b"\n")
    if (not text and len(image.objects)) or b"\0" in text or is_truncated_row:
        return _handle_corrupt_labels(image)
    try:
        decoded = text.decode()
    except UnicodeDecodeError:
        return _exclude_image(image, "unreadable-file", image.label_file, NOT_UTF8_REASON)
    shapes = parse_yolo_rows(decoded.removeprefix("\ufeff"), names, strict=True)
    size = (image.width, image.height)
    validated = validate_shapes(image.label_file, shapes, size, ShapeRules(), normalised=True)
    if validated.is_excluded:
        return replace(image, aside=image.aside or "unreadable-row"), validated.findings

    old_objects = image.objects
    edited = reconcile_objects(old_objects, validated.to_objects({n: i for i, n in enumerate(names)}), boxes_only=True)
    findings = validated.findings
    if has_same_objects(old_objects, edited):
        image = replace(image, unlabelled=False)
    elif image.variant or (image.unlabelled and not image.variants):
        image = replace(image, objects=edited, unlabelled=False)
    else:
        findings += [_report_edit(image, set(edited.ids), is_prefix), *report_lost_edits(image)]
        image = relabel_photo(image, edited)
    return replace(image, rows=hash_rows(text), typed=decoded), findings


def _report_edit(image: Sample, remaining_ids: set[int], is_prefix: bool) -> Finding:
    old_outlines = zip(image.objects.ids, image.outlines(), strict=True)
    removed_outlines = [outline for object_id, outline in old_outlines if object_id not in remaining_ids]
    severity: Severity = "warning"
    if is_prefix and removed_outlines:
        message = (
            "has lost its last rows. If you did not delete them, delete the file, and the next"
            " change restores it. If a change has been made since, run datatools undo first."
        )
    elif any(removed_outlines) and not remaining_ids <= set(image.objects.ids):
        message = (
            "was edited externally. A row with an outline was removed, and the new row overlaps it"
            " too little to be the same object, so the new row has no outline."
        )
    else:
        severity, message = "note", "was edited externally. Outlines and variants follow the boxes."
    return Finding("labels-edited", severity, (image.label_file,), message)


def _handle_corrupt_labels(image: Sample) -> Reconciled:
    if image.variant:
        return replace(image, rows=""), []
    reason = (
        "is empty or truncated, so its photo is excluded. To restore its labels, delete it or run:"
        f" {RESTORE_COMMAND}. If the photo shows no object, save the file with one blank line."
    )
    return _exclude_image(image, "damaged-label", image.label_file, reason)


def reconcile_image(image: Sample) -> Reconciled:
    """Reconcile `image` with its file, which may have been retouched, resized or corrupted."""
    try:
        data = read_bytes(image.path)
        if hash_bytes(data) == image.digest:
            return image, []
        current = build_external_sample(image.path, data)
        from datatools.io.images import decode_image  # needs OpenCV

        decode_image(data, grey=True, min_side=1)
    except (FileError, ImageError) as error:
        if image.variant:
            return replace(mark_outdated(image), aside="unreadable-image"), []
        reason = f"{error.reason} Converting its source again restores it too."
        return _exclude_image(image, "unreadable-image", image.file, reason)
    is_scaled = (current.width, current.height) != (image.width, image.height)
    if image.variant:
        return mark_outdated(image) if is_scaled else replace(image, digest=current.digest, size=current.size), []
    if not has_same_aspect_ratio(current, image):
        reason = f"was cropped or rotated, so its labels no longer fit. Restore it, or run: {RESTORE_COMMAND}"
        return _exclude_image(image, "size-mismatch", image.file, reason)
    if is_scaled:
        message = "was resized, so its labels and outlines are rescaled."
        return replace_image(image, current), [Finding("picture-scaled", "note", (image.file,), message)]
    return replace_image(image, current), [report_image_changed(image.file)]


def has_same_aspect_ratio(first: Sample, second: Sample) -> bool:
    """Return whether one size is a scaled version of the other, within rounding."""
    mismatch = abs(first.width * second.height - first.height * second.width)
    return mismatch <= max(first.width + first.height, second.width + second.height)


def report_image_changed(file: str) -> Finding:
    message = "the image has changed and its labels have not. Check that they still fit."
    return Finding("picture-changed", "warning", (file,), message)


def build_external_sample(path: str, data: bytes) -> Sample:
    """Build the sample for an image file that the user added to the dataset."""
    name, suffix = os.path.splitext(os.path.basename(path))
    try:
        prepared = prepare_image(data, suffix)
    except ImageError as error:
        raise FileError(path, str(error)) from error
    if prepared.repair:
        reason = "cannot be trained on as it is. Save it as a plain JPEG or PNG, or add it by convert."
        raise FileError(path, reason)
    return Sample(name, prepared.width, prepared.height, path=path, digest=hash_bytes(data), size=len(data))


def _exclude_image(image: Sample, kind: str, file: str, reason: str) -> Reconciled:
    return replace(image, aside=image.aside or kind), [Finding(kind, "error", (file,), reason)]
