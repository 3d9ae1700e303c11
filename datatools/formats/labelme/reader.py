"""Reader for all versions of labelme JSON, and X-AnyLabeling's dialect."""

import io
import os
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import msgspec
import pybase64

from datatools.core.errors import FileError, ImageError
from datatools.core.outlines import Outline, Point, compute_bounds
from datatools.formats import prelabel_marker
from datatools.formats.path_resolver import join_path
from datatools.formats.source import Annotation, Problem, Shape, Source
from datatools.io.file_index import FileIndex, get_base_name, normalize_file_name, pair_by_name, pair_remaining_labels
from datatools.io.files import read_bytes, read_json, read_json_keys
from datatools.io.image_repair import open_image

_MIN_SIDE_PIXELS = 2.0
_Coordinate = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # the bounds also reject NaN


class _Shape(msgspec.Struct, gc=False):
    points: list[tuple[_Coordinate, _Coordinate]] = []
    label: str | int | None = None
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    description: Any = None
    line_width: Any = None  # datatools extension, for a line in a rescaled image
    # Only X-AnyLabeling writes these.
    difficult: Any = msgspec.UNSET
    kie_linking: Any = msgspec.UNSET


class _Document(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_data: str | None = None
    image_width: int | None = None
    image_height: int | None = None
    version: Any = None
    line_color: Any = msgspec.UNSET  # up to labelme 3
    flags: Any = None
    checked: Any = None  # X-AnyLabeling's own check box
    guess: Any = msgspec.field(default=None, name=prelabel_marker.DIGEST_KEY)


def read_labelme(tree: FileIndex) -> Source:
    files = tree.list_by_suffix(".json")
    root, images = str(tree.root), tree.list_images()
    stem_matches = pair_by_name(files, images)
    distant_matches = pair_remaining_labels(files, images, stem_matches)
    readers = [partial(_read_annotation, root, f, stem_matches.get(f, []), distant_matches.get(f, [])) for f in files]
    return Source("labelme", readers)


def _read_annotation(root: str, file: str, stem_matches: list[str], distant_matches: list[str]) -> Annotation:
    try:
        document = read_json(f"{root}/{file}", _Document)
    except FileError as error:
        is_json = isinstance(error.__cause__, msgspec.ValidationError)
        keys = read_json_keys(f"{root}/{file}") if is_json else None
        if keys is not None and not keys & {"shapes", "imagePath"}:
            message = "is not a labelme file, so it is skipped. Move it out of the source."
            return Annotation(file, problem=Problem("not-labelme", message, is_warning=True))
        return Annotation(file, problem=Problem("unreadable-file", error.reason), related=stem_matches)

    annotation = Annotation(file, [_build_shape(shape) for shape in document.shapes])
    width, height = document.image_width or 0, document.image_height or 0
    annotation.size = (width, height) if width > 0 and height > 0 else None
    annotation.ignores_exif = _is_exif_ignored(document)
    if _is_prelabel(document):
        annotation.guessed = True
        for shape, raw_shape in zip(annotation.shapes, document.shapes, strict=True):
            shape.score = prelabel_marker.parse_score(raw_shape.description)
    declared_path = (document.image_path or "").replace("\\", "/")
    candidates = _find_images(root, file, declared_path, stem_matches)
    if distant_matches and not (candidates or document.image_data):
        candidates, annotation.is_distant_match = distant_matches, True
    annotation.image = candidates[0] if candidates else None
    if document.image_data:
        try:
            annotation.embedded = pybase64.b64decode(document.image_data.rpartition(",")[2])
        except ValueError:
            message = "has corrupt imageData. Set it to null if the image is in the same directory."
            annotation.problem = Problem("unreadable-image", message)
    elif len(candidates) > 1:
        message = f"could belong to {' or '.join(candidates[:3])}. Correct its imagePath."
        annotation.problem = Problem("ambiguous-image", message)
    elif not candidates:
        message = f"its image '{declared_path}' is missing. Put it in this file's directory."
        annotation.problem = Problem("missing-image", message)
    annotation.related = candidates[1:]
    return annotation


def _is_prelabel(document: _Document) -> bool:
    flags = document.flags if isinstance(document.flags, dict) else {}
    if document.guess is None or document.checked is True or flags.get(prelabel_marker.REVIEWED_FLAG) is True:
        return False
    return bool(document.guess == prelabel_marker.hash_shapes((str(s.label), s.points) for s in document.shapes))


def _is_exif_ignored(document: _Document) -> bool:
    if any(s.difficult is not msgspec.UNSET or s.kie_linking is not msgspec.UNSET for s in document.shapes[:1]):
        return True
    # labelme before 3.7. Forks have version numbers of their own, but no lineColor.
    old_version = re.match(r"None$|[12]\.|3\.[0-6]\.", str(document.version))
    return document.line_color is not msgspec.UNSET and bool(old_version)


def _find_images(root: str, file: str, declared_path: str, stem_matches: Sequence[str]) -> list[str]:
    """Return the candidate images of `file`, most likely first."""
    directory = posixpath.dirname(file)
    path = join_path(directory, declared_path)
    if path in stem_matches:
        return [path]
    name = get_base_name(declared_path)
    same_name = [
        image for image in stem_matches if normalize_file_name(get_base_name(image)) == normalize_file_name(name)
    ]
    same_parent = [
        image
        for image in same_name
        if normalize_file_name(image).endswith(normalize_file_name("/".join(declared_path.split("/")[-2:])))
    ]
    stem_matches = same_parent or same_name or stem_matches
    siblings = [image for image in stem_matches if posixpath.dirname(image) == directory]
    # Never access a UNC path from another machine: it names a network share.
    candidates = (
        [posixpath.join(directory, name)] if declared_path.startswith("//") else [path, posixpath.join(directory, name)]
    )
    existing_path = next((p for p in candidates if os.path.isfile(os.path.join(root, p))), None)
    if existing_path is None:
        return list(stem_matches)
    if os.path.isabs(existing_path) and existing_path.startswith(f"{root}/"):
        existing_path = existing_path.removeprefix(f"{root}/")
    if not siblings or existing_path in siblings:
        return [existing_path]
    # The pair was copied or renumbered, so imagePath points to a different file.
    return siblings if _has_same_bytes(root, existing_path, siblings[0]) else [*siblings, existing_path]


def _has_same_bytes(root: str, first: str, second: str) -> bool:
    try:
        return read_bytes(os.path.join(root, first)) == read_bytes(os.path.join(root, second))
    except FileError:
        return False


def _build_shape(raw_shape: _Shape) -> Shape:
    shape = Shape("" if raw_shape.label is None else str(raw_shape.label), group=raw_shape.group_id)
    points = raw_shape.points
    match (raw_shape.shape_type or "polygon").lower(), len(points):
        case "polygon", count if count >= 3:
            shape.outline = Outline("polygon", [points])
        case "rectangle", 2:  # corners in drag order; only --box-format reinterprets them
            shape.box, shape.numbers = compute_bounds(points), (*points[0], *points[1])
        case "rectangle", 4:
            shape.box = compute_bounds(points)
        case "oriented_rectangle" | "rotation", 4:
            shape.outline = Outline("rotated", [points])
        case "quadrilateral", 4:
            shape.outline = Outline("polygon", [points])
        case "cuboid", 8:
            shape.box = compute_bounds(points)
        case "circle", 2:
            shape.outline = Outline("circle", [points])
        case "line" | "linestrip", count if count >= 2 and len(set(points)) > 1:
            width = raw_shape.line_width
            is_valid = isinstance(width, int | float) and 0 < width < 1e9
            shape.outline = Outline("line", [points], line_width=float(width) if is_valid else None)
        case "mask", 2:
            _read_mask(shape, raw_shape)
        case "point" | "points", _:
            message = "is a point, which has no box, so it is dropped. Draw a box or polygon."
            shape.problem = Problem("point", message, is_warning=True)
        case "polygon" | "rectangle" | "circle" | "line" | "linestrip", _ if _is_degenerate(points):
            pass  # validation reports the empty box
        case kind, count:
            message = f"is a '{kind}' of {count} points, which labelme cannot draw. Draw it again."
            shape.problem = Problem("unusable-shape", message)
    if shape.outline:
        shape.box = shape.outline.bounds()
    return shape


def _is_degenerate(points: list[Point]) -> bool:
    if not points:
        return False
    x1, y1, x2, y2 = compute_bounds(points)
    return min(x2 - x1, y2 - y1) < _MIN_SIDE_PIXELS


def _read_mask(shape: Shape, raw_shape: _Shape) -> None:
    import numpy as np

    from datatools.core.masks import mask_to_outline

    x1, y1, x2, y2 = compute_bounds(raw_shape.points)
    try:
        image = open_image(io.BytesIO(pybase64.b64decode(raw_shape.mask or "")), ("PNG",))
        patch = np.asarray(np.atleast_3d(np.asarray(image))[..., :3].any(axis=2), np.uint8)
        if all(value.is_integer() for value in (x1, y1, x2, y2)):
            patch = patch[: int(y2 - y1) + 1, : int(x2 - x1) + 1]  # the corners are inclusive
        shape.outline = mask_to_outline(patch, round(x1), round(y1))
    except (OSError, SyntaxError, ValueError, OverflowError, ImageError):
        shape.problem = Problem("unusable-shape", "has a corrupt mask. Draw it again.")
