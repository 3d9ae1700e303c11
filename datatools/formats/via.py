"""VGG Image Annotator (VIA) JSON reader: version 1 and 2 exports, and saved projects."""

from collections import Counter
from functools import partial
from typing import Any

import msgspec

from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.formats import shape_builders
from datatools.formats.annotation_index import ImageEntry, ParsedFile, read_annotation_files
from datatools.formats.shape_builders import Coordinate
from datatools.formats.source import Annotation, Shape, Source
from datatools.io.file_index import FileIndex
from datatools.io.files import read_json, read_json_keys

# VIA has user-defined attributes instead of classes. Likely names of the class one, by priority.
_CLASS_WORDS = ("class", "label", "category", "type", "defect", "damage", "name", "object")


class _ShapeAttributes(msgspec.Struct, gc=False):
    name: str = ""
    all_points_x: list[Coordinate] = []
    all_points_y: list[Coordinate] = []
    x: Coordinate | None = None
    y: Coordinate | None = None
    width: Coordinate | None = None
    height: Coordinate | None = None
    cx: Coordinate | None = None
    cy: Coordinate | None = None
    r: Coordinate | None = None
    rx: Coordinate | None = None
    ry: Coordinate | None = None
    theta: Coordinate | None = None  # radians


class _Region(msgspec.Struct, gc=False):
    shape_attributes: msgspec.Raw  # decoded later, so that a bad value excludes only one image
    region_attributes: dict[str, Any] | None = None


class _ImageMetadata(msgspec.Struct, gc=False):
    filename: str
    regions: list[_Region | None] | dict[str, _Region | None] | None = None  # a dict in version 1

    def list_regions(self) -> list[_Region]:
        regions = self.regions.values() if isinstance(self.regions, dict) else self.regions
        return [region for region in regions or () if region]


class _Attribute(msgspec.Struct):
    options: dict[str, str] = {}  # id -> description


class _Attributes(msgspec.Struct):
    region: dict[str, _Attribute] = {}


class _Project(msgspec.Struct):
    photos: dict[str, _ImageMetadata] = msgspec.field(name="_via_img_metadata")
    attributes: _Attributes = msgspec.field(default_factory=_Attributes, name="_via_attributes")


_decode_shape_attributes = msgspec.json.Decoder(_ShapeAttributes, strict=False).decode


def read_via(tree: FileIndex, files: list[str]) -> Source:
    """Read `files`, using the same region attribute as the class in all of them."""
    projects: dict[str, _Project | FileError] = {}
    attribute_counts: Counter[str] = Counter()
    for file in files:
        try:
            projects[file] = project = _load_project(tree, file)
        except FileError as error:
            projects[file] = error
            continue
        regions = (region for image in project.photos.values() for region in image.list_regions())
        attributes = (item for region in regions for item in (region.region_attributes or {}).items())
        attribute_counts.update(key for key, value in attributes if value or value == 0)
    key = min(attribute_counts, key=lambda key: (_rank_attribute(key), -attribute_counts[key], key), default=None)

    def parse_file(file: str) -> ParsedFile:
        if isinstance(project := projects[file], FileError):
            raise project
        options = project.attributes.region.get(key or "", _Attribute()).options
        entries = [
            ImageEntry(
                (image.filename,),
                partial(
                    _fill_annotation,
                    [(_get_region_classes(r, key, options), r.shape_attributes) for r in image.list_regions()],
                ),
            )
            for image in project.photos.values()
        ]
        return ParsedFile(entries, findings=_report_class_attribute(file, key, list(attribute_counts)))

    return read_annotation_files("via", tree, files, parse_file)


def _load_project(tree: FileIndex, file: str) -> _Project:
    schema: Any = dict[str, _ImageMetadata] | list[_ImageMetadata]
    try:
        images = read_json(tree.root / file, schema)
    except FileError:
        if "_via_img_metadata" not in (read_json_keys(tree.root / file) or ()):
            raise
        return read_json(tree.root / file, _Project)
    return _Project(images if isinstance(images, dict) else {str(n): p for n, p in enumerate(images)})


def _rank_attribute(key: str) -> int:
    words = enumerate(_CLASS_WORDS)
    return next((rank for rank, word in words if word in key.lower()), len(_CLASS_WORDS))


def _report_class_attribute(file: str, key: str | None, keys: list[str]) -> list[Finding]:
    if key is None:
        return [shape_builders.report_unnamed_classes(file)]
    message = (
        f"has the region attributes {', '.join(sorted(keys)[:8])}, and '{key}' is read as the"
        " class. If another is meant, rename it to 'class' in VIA."
    )
    return [Finding("class-attribute", "warning", (file,), message)] * (len(keys) > 1 and _rank_attribute(key) > 0)


def _get_region_classes(region: _Region, key: str | None, options: dict[str, str]) -> list[str]:
    """Return the class names of `region`. A checkbox attribute may give several."""
    if key is None:
        return [shape_builders.DEFAULT_CLASS]
    value = (region.region_attributes or {}).get(key)
    if isinstance(value, dict):
        ids = [option for option, is_checked in value.items() if is_checked]
    else:
        ids = [str(value)] if isinstance(value, str | int) else []
    return [(id.isdecimal() and options.get(id)) or id for id in ids] or [""]


def _fill_annotation(regions: list[tuple[list[str], msgspec.Raw]], annotation: Annotation) -> None:
    annotation.shapes = [_parse_shape(label, geometry) for labels, geometry in regions for label in labels]


def _parse_shape(label: str, raw_json: msgspec.Raw) -> Shape:
    try:
        geometry = _decode_shape_attributes(raw_json)
        points = list(zip(geometry.all_points_x, geometry.all_points_y, strict=True))
    except (ValueError, RecursionError):
        return shape_builders.build_invalid_shape(label, "has a missing or non-numeric coordinate. Draw it again.")
    match geometry:
        case _ShapeAttributes(name="polygon"):
            return shape_builders.build_polygon(label, points)
        case _ShapeAttributes(name="polyline"):
            is_closed = len(points) > 3 and points[0] == points[-1]
            return (
                shape_builders.build_polygon(label, points[:-1])
                if is_closed
                else shape_builders.build_line(label, points)
            )
        case _ShapeAttributes(name="rect", x=float(x), y=float(y), width=float(w), height=float(h)):
            return shape_builders.build_rectangle(label, (x, y), (x + w, y + h))
        case _ShapeAttributes(name="circle", cx=float(x), cy=float(y), r=float(radius)):
            return shape_builders.build_ellipse(label, (x, y), radius, radius)
        case _ShapeAttributes(name="ellipse", cx=float(x), cy=float(y), rx=float(radius_x), ry=float(radius_y)):
            return shape_builders.build_ellipse(label, (x, y), radius_x, radius_y, geometry.theta or 0)
        case _ShapeAttributes(name="point"):
            return shape_builders.build_point(label)
    return shape_builders.build_invalid_shape(label, f"is a '{geometry.name}' that VIA cannot draw. Draw it again.")
