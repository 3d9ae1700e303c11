"""Select the image, file or embedded, that an annotation's coordinates refer to."""

import os
from pathlib import Path

from datatools.core.errors import FileError, ImageError
from datatools.core.findings import Finding
from datatools.formats.source import Annotation
from datatools.ingest.matched_images import ImageMatchCache
from datatools.io.files import hash_bytes, read_bytes
from datatools.io.image_repair import ORIENTATION_REPAIR, PreparedImage, prepare_image


class UnusableImageError(Exception):
    def __init__(self, kind: str, files: tuple[str, ...], message: str) -> None:
        self.finding = Finding(kind, "error", tuple(dict.fromkeys(files)), message)


def select_image(
    annotation: Annotation, root: str, confined: bool, white_level: int, match_cache: ImageMatchCache
) -> tuple[PreparedImage, bool, list[Finding]]:
    """Return the image, whether it came from the image file, and any findings about it."""
    findings: list[Finding] = []
    if annotation.embedded is None:
        image, from_file = _load_image_file(annotation, root, confined, white_level), True
    else:
        image, from_file, findings = _load_embedded_image(annotation, root, confined, white_level, match_cache)

    files = (annotation.file, annotation.image or annotation.file)
    size = (image.width, image.height)
    if annotation.size not in (None, size):
        width, height = annotation.size or size
        cause = "turned" if (height, width) == size else "resized or cropped"
        message = (
            f"the labels were drawn on {width} x {height} px, but the photo has {size[0]} x"
            f" {size[1]}: it was {cause}. Restore the photo that was labelled, or label it again."
        )
        raise UnusableImageError("size-mismatch", files, message)
    if image.orientation != 1 and image.repair != ORIENTATION_REPAIR and from_file:
        message = (
            "the labelling tool ignored the photo's EXIF rotation, so it is kept as that tool"
            " showed it. To have it upright, rotate the photo and label it again."
        )
        findings.append(Finding("exif-ignored", "warning", files, message))
    elif image.repair:
        findings.append(Finding("image-repaired", "note", files[1:], f"{image.repair}."))
    return image, from_file, findings


def _load_image_file(annotation: Annotation, root: str, confined: bool, white_level: int) -> PreparedImage:
    if annotation.image is None:
        raise UnusableImageError("missing-image", (annotation.file,), "has no image file. Add one.")
    path = os.path.join(root, annotation.image)
    suffix = os.path.splitext(path)[1]
    try:
        if confined and not Path(path).resolve().is_relative_to(root):
            raise ImageError("is outside the source, so it is not read. Pack it with the labels.")
        if not os.path.isfile(path):
            raise ImageError("is missing. Restore it.")
        data = read_bytes(path)
        image = prepare_image(data, suffix, white_level=white_level)
        if image.orientation != 1 and (annotation.ignores_exif or _is_labelled_unrotated(annotation, image)):
            unrotated = prepare_image(data, suffix, apply_orientation=False, white_level=white_level)
            if annotation.size in (None, (unrotated.width, unrotated.height)):
                return unrotated
        return image
    except (FileError, ImageError) as error:
        files = (annotation.image, annotation.file)
        raise UnusableImageError("unreadable-image", files, f"the photo {error.reason}") from error


def _is_labelled_unrotated(annotation: Annotation, upright: PreparedImage) -> bool:
    """Return whether the annotation declares the unrotated size and all its boxes fit in it."""
    width, height = upright.height, upright.width
    if annotation.size != (width, height) or width == height or annotation.embedded:
        return False
    boxes = [shape.box for shape in annotation.shapes]
    return all(x2 <= width * 1.02 and y2 <= height * 1.02 for _, _, x2, y2 in boxes)


def _load_embedded_image(
    annotation: Annotation, root: str, confined: bool, white_level: int, match_cache: ImageMatchCache
) -> tuple[PreparedImage, bool, list[Finding]]:
    """Use the embedded image, which was labelled, or the higher-quality file if both match."""
    embedded = annotation.embedded or b""
    try:
        labelled = prepare_image(embedded, apply_orientation=False, white_level=white_level)
        if annotation.image is None:
            return labelled, False, []
        try:
            original = _load_image_file(annotation, root, confined, white_level)
            problem = "is not the image that was labelled"
            if (original.width, original.height) != (labelled.width, labelled.height):
                problem += f" ({original.width} x {original.height}, not {labelled.width} x {labelled.height})"
            elif (hash_bytes(embedded), hash_bytes(original.data)) in match_cache or _has_same_content(
                labelled, original
            ):
                return original, True, []
        except (UnusableImageError, ImageError):
            from datatools.io.images import decode_image  # needs OpenCV

            decode_image(labelled.data, min_side=1)
            problem = "cannot be read"
    except ImageError as error:
        files = (annotation.file,)
        raise UnusableImageError("unreadable-image", files, f"its embedded photo {error}") from error
    message = f"the image file {problem}, so the embedded copy is used. Restore it if you have it."
    both_files = (annotation.file, annotation.image)
    return labelled, False, [Finding("embedded-image-used", "warning", both_files, message)]


def _has_same_content(labelled: PreparedImage, original: PreparedImage) -> bool:
    from datatools.io.images import is_same_image  # needs OpenCV

    return is_same_image(labelled.data, original.data, labelled.width, labelled.height)
