"""Supervisely project reader: `meta.json`, and `ann/a.jpg.json` for `img/a.jpg`."""

import binascii
import io
import zlib
from functools import partial

import msgspec

from datatools.core.errors import FileError, ImageError
from datatools.core.findings import Finding
from datatools.core.outlines import Outline, compute_bounds
from datatools.formats import shape_builders
from datatools.formats.shape_builders import Coordinate
from datatools.formats.source import Annotation, Problem, Shape, Source
from datatools.formats.splits import resolve_splits
from datatools.io.file_index import FileIndex, get_base_name, get_stem, normalize_file_name, pair_by_name
from datatools.io.files import MAX_TEXT_BYTES, read_json
from datatools.io.image_repair import open_image

_Ring = list[tuple[Coordinate, Coordinate]]


class _Points(msgspec.Struct, gc=False):
    exterior: _Ring = []
    interior: list[_Ring] = []


class _Bitmap(msgspec.Struct, gc=False):
    data: str
    origin: tuple[Coordinate, Coordinate]


class _Object(msgspec.Struct, rename="camel", gc=False):
    class_title: str = ""
    geometry_type: str | None = None  # in older projects, only the class has one
    points: _Points | _Ring | None = None
    bitmap: _Bitmap | None = None
    angle: Coordinate = 0
    instance: str | int | None = None


class _Size(msgspec.Struct, gc=False):
    width: int
    height: int


class _Document(msgspec.Struct, gc=False):
    objects: list[_Object]
    size: _Size | None = None


class _Class(msgspec.Struct):
    title: str
    shape: str = ""


class _Meta(msgspec.Struct):
    classes: list[_Class]


def read_supervisely(tree: FileIndex, detected_files: list[str]) -> Source:
    json_files = tree.list_by_suffix(".json")
    directories = {file.rpartition("/")[0] for file in detected_files if get_base_name(file) != "meta.json"}
    support_files = [f for f in json_files if get_base_name(f) in ("meta.json", "key_id_map.json")]
    files = [f for f in json_files if f.rpartition("/")[0] in directories or "/ann/" in f"/{f}"]
    files = [f for f in files if f not in support_files and not {"meta", "img_info"} & {*f.split("/")[-2:-1]}]
    geometry_types: dict[str, str] = {}
    findings = []
    for file in (file for file in support_files if get_base_name(file) == "meta.json"):
        try:
            geometry_types |= {c.title: c.shape for c in read_json(tree.root / file, _Meta).classes}
        except FileError as error:
            findings.append(Finding("unreadable-file", "error", (file,), error.reason))
    # An export may contain rendered masks with the same file names as those in img/.
    images = [image for image in tree.list_images() if "/masks_" not in f"/{image}"]
    images_by_file, root = pair_by_name(files, images), str(tree.root)
    readers = [
        partial(_read_annotation, root, file, images_by_file.get(file, []), split, geometry_types)
        for file, split in resolve_splits(files, {}).items()
    ]
    names = tuple(
        title for title, geometry_type in geometry_types.items() if title and geometry_type not in ("point", "graph")
    )
    return Source("supervisely", readers, names, findings, support_files)


def _read_annotation(root: str, file: str, images: list[str], split: str, geometry_types: dict[str, str]) -> Annotation:
    if len(images) > 1:
        images = [
            image
            for image in images
            if normalize_file_name(get_base_name(image)) == normalize_file_name(get_stem(file))
        ] or images
    annotation = Annotation(file, split=split, related=images)
    try:
        document = read_json(f"{root}/{file}", _Document)
    except FileError as error:
        annotation.problem = Problem("unreadable-file", error.reason)
        return annotation
    for obj in document.objects:
        shape = _build_shape(obj, obj.geometry_type or geometry_types.get(obj.class_title, ""))
        shape.group = obj.instance
        annotation.shapes.append(shape)
    if document.size and min(document.size.width, document.size.height) > 0:
        annotation.size = document.size.width, document.size.height
    annotation.assign_image(
        images,
        ambiguous_message=f"could belong to {' or '.join(images[:3])}. Remove all but one.",
        missing_message=(f"its image '{get_stem(file)}' is missing. Download the project with its images."),
    )
    return annotation


def _build_shape(obj: _Object, geometry_type: str) -> Shape:
    label = obj.class_title
    points = obj.points if isinstance(obj.points, _Points) else _Points(obj.points or [])
    if obj.bitmap:
        try:
            return shape_builders.build_outline_shape(label, _decode_bitmap(obj.bitmap))
        except (OSError, SyntaxError, ValueError, zlib.error, ImageError):
            return shape_builders.build_invalid_shape(label, "has a corrupt bitmap. Draw it again.")
    match geometry_type, len(points.exterior):
        case "rectangle" | "oriented_bbox" | "" | "any", 2:
            x1, y1, x2, y2 = compute_bounds(points.exterior)  # inclusive pixel coordinates
            return shape_builders.build_rectangle(label, (x1, y1), (x2 + 1, y2 + 1), obj.angle)
        case ("point" | "graph", _) | ("" | "any", 1):
            return shape_builders.build_point(label)
        case "polygon" | "" | "any", count if count:
            return shape_builders.build_polygon(label, points.exterior, points.interior)
        case "line" | "polyline", count if count:
            return shape_builders.build_line(label, points.exterior)
    message = f"is a '{geometry_type}' of {len(points.exterior)} points, which is not read. Draw it again."
    return shape_builders.build_invalid_shape(label, message)


def _decode_bitmap(bitmap: _Bitmap) -> Outline | None:
    """Decode a base64 PNG, usually zlib-compressed. Transparent or black pixels are background."""
    import numpy as np

    from datatools.core.masks import mask_to_outline

    data = binascii.a2b_base64(bitmap.data)
    if not data.startswith(b"\x89PNG"):
        data = zlib.decompressobj().decompress(data, MAX_TEXT_BYTES)
    image = open_image(io.BytesIO(data), ("PNG",))
    has_alpha = image.mode in ("RGBA", "LA") or (image.mode == "P" and image.has_transparency_data)
    values = np.asarray(image.convert("RGBA").getchannel("A") if has_alpha else image.convert("L"))
    return mask_to_outline((values > values.max() // 2).view(np.uint8), *map(round, bitmap.origin))
