"""Pascal VOC XML reader, for the dialects of labelImg, roLabelImg, CVAT and Roboflow."""

import io
import math
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError
from datatools.core.outlines import Outline
from datatools.formats.box_formats import build_box_shape, convert_to_xyxy, rotate_box
from datatools.formats.path_resolver import PathResolver
from datatools.formats.source import Annotation, Problem, Shape, Source
from datatools.formats.splits import parse_split_name, resolve_split_overlaps, resolve_splits
from datatools.formats.yolo.class_lists import find_class_lists, merge_class_lists, read_class_lists
from datatools.io.file_index import (
    IMAGE_SUFFIXES,
    FileIndex,
    get_base_name,
    get_stem,
    normalize_file_name,
    pair_by_name,
    pair_remaining_labels,
)
from datatools.io.files import MAX_NESTING_DEPTH, read_bytes, read_text

MAX_XML_BYTES = 16 << 20

_ORIGINAL_TAG = "spelt"
_FLAG_GROUPS = ("defect", "defects", "damage", "classes", "labels")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}


def read_voc(tree: FileIndex) -> Source:
    files = tree.list_by_suffix(".xml")
    # Match by stem first: <filename> becomes stale when a pair is renamed.
    images = pair_by_name(files, tree.list_images())
    paired = {image for matches in images.values() for image in matches}
    unpaired = PathResolver(image for image in tree.list_images() if image not in paired)
    for file in files:
        if file not in images:
            images[file] = unpaired.find_matches(_read_declared_filename(tree.root / file), posixpath.dirname(file))
    distant_matches = pair_remaining_labels(files, tree.list_images(), images)
    images |= distant_matches
    list_paths = [file for file in tree.list_by_suffix(".txt") if "imagesets" in file.lower().split("/")]
    splits, findings = resolve_split_overlaps(_read_image_sets(tree, list_paths, files), tuple(list_paths))
    readers = [
        partial(_read_annotation, tree.root, file, images[file], split, file in distant_matches)
        for file, split in resolve_splits(files, splits).items()
    ]
    return Source(
        "voc", readers, merge_class_lists(read_class_lists(tree)), findings, list_paths + find_class_lists(tree)
    )


def _read_image_sets(tree: FileIndex, list_paths: list[str], files: list[str]) -> dict[str, set[str]]:
    members = defaultdict(set)
    resolver = PathResolver(files)
    main_lists = [file for file in list_paths if "main" in file.lower().split("/")] or list_paths
    for file in main_lists:
        name = get_stem(file).lower()
        if (split := name if name == "trainval" else parse_split_name(name)) != UNSPLIT:
            for line in filter(None, map(str.strip, read_text(tree.root / file).splitlines())):
                image_id = get_stem(line) if line.lower().endswith(IMAGE_SUFFIXES) else line
                members[split].update(resolver.find_matches(f"{image_id}.xml", posixpath.dirname(file)))
    members["train"] |= members.pop("trainval", set()) - members["val"] - members["test"]
    return members


def _parse_xml(path: Path) -> Element:
    data, depth = read_bytes(path, MAX_XML_BYTES).lstrip(), 0
    if b"<!ENTITY" in data.replace(b"\0", b""):  # in UTF-16 too
        raise FileError(path, "declares XML entities, which are not read. Remove them.")
    try:
        for event, _ in (events := iterparse(io.BytesIO(data), ("start", "end"))):
            if (depth := depth + (1 if event == "start" else -1)) > MAX_NESTING_DEPTH:
                raise FileError(path, f"is nested over {MAX_NESTING_DEPTH} levels deep. Remove it.")
    except (ParseError, ValueError, LookupError) as error:
        reason = f"is not valid UTF-8 XML ({error}). Save it again as UTF-8, or restore a backup."
        raise FileError(path, reason) from error
    root: Element = events.root  # type: ignore[attr-defined]
    nonstandard_tags = {tag for tag in {e.tag for e in root.iter()} if "}" in tag or not tag.islower()}
    for element in root.iter() if nonstandard_tags else ():
        if element.tag in nonstandard_tags:
            element.set(_ORIGINAL_TAG, element.tag.rpartition("}")[2])
            element.tag = element.attrib[_ORIGINAL_TAG].lower()
    return root


def _get_text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _read_declared_filename(path: Path) -> str:
    try:
        return _get_text(_parse_xml(path), "filename")
    except FileError:
        return ""  # _read_annotation reports the error


def _read_annotation(root: Path, file: str, images: list[str], split: str, is_distant_match: bool) -> Annotation:
    annotation = Annotation(file, is_distant_match=is_distant_match, split=split, related=images, box_format="xyxy")
    try:
        document = _parse_xml(root / file)
    except FileError as error:
        annotation.problem = Problem("unreadable-file", error.reason)
        return annotation
    if document.tag != "annotation":
        message = "is not a Pascal VOC file, so it is skipped. Move it out of the source."
        return Annotation(file, problem=Problem("not-voc", message, is_warning=True))
    annotation.shapes = [shape for element in document.iter("object") for shape in _parse_object(element)]
    size = _parse_fields(document, "size", ("width", "height"))
    annotation.size = (round(size[0]), round(size[1])) if size and min(size) >= 1 else None
    declared_path = _get_text(document, "filename").replace("\\", "/")
    name_matches = [
        image
        for image in images
        if normalize_file_name(get_base_name(image)) == normalize_file_name(get_base_name(declared_path))
    ]
    candidates = name_matches or images
    annotation.assign_image(
        candidates,
        ambiguous_message=f"could belong to {' or '.join(candidates[:3])}. Correct its <filename>.",
        missing_message=(f"its image '{declared_path}' is missing. Pass a directory that contains both."),
    )
    return annotation


def _parse_numbers(texts: Iterable[str | None]) -> list[float]:
    """Return an empty list unless every item of `texts` is a finite number."""
    try:
        values = [float(text or "") for text in texts]
    except ValueError:
        return []
    return values if math.isfinite(sum(values)) else []


def _parse_fields(element: Element, parent: str, tags: tuple[str, ...]) -> list[float]:
    parent_element = element.find(parent)
    return [] if parent_element is None else _parse_numbers(map(parent_element.findtext, tags))


def _parse_object(element: Element) -> list[Shape]:
    return [_parse_shape(element, label) for label in _parse_labels(element)]


def _parse_labels(element: Element) -> list[str]:
    """Return the object's classes. CODEBRIM names each `defect`, with class flags in a child."""
    name = _get_text(element, "name")
    groups = (name.lower(), *_FLAG_GROUPS)
    flags = [
        (flag.get(_ORIGINAL_TAG, flag.tag), _FLAGS.get((flag.text or "").strip().lower()))
        for child in element[:]  # slicing is faster than iterating
        if child.tag in groups
        for flag in child
    ]
    if not flags or any(is_set is None for _, is_set in flags):
        return [name]
    set_flags = [label for label, is_set in flags if is_set]
    classes = [label for label in set_flags if label.lower() != "background"]
    return classes or ["_background_" if set_flags else name]


def _parse_shape(element: Element, label: str) -> Shape:
    message = "has no <bndbox> of four numbers with decimal points. Correct it."
    if len(element.findall("bndbox")) > 1:
        message = "has several boxes. Give each its own <object>."
    elif box := _parse_fields(element, "bndbox", ("xmin", "ymin", "xmax", "ymax")):
        subpixel_box = _parse_numbers(_get_text(element, "subpixel").split())
        if len(subpixel_box) == 4 and list(round_box_to_pixels(subpixel_box)) == box:  # an unedited datatools export
            box = subpixel_box
        if rotation := _parse_numbers([_get_attribute(element, "rotation") or "0"]):
            shape = build_box_shape(label, (box[0], box[1], box[2], box[3]), "xyxy", rotation[0] % 360)
            shape.outline = shape.outline or _parse_polygon(element)
            return shape
        message = "has a non-numeric rotation. Correct it."
    elif box := _parse_fields(element, "robndbox", ("cx", "cy", "w", "h", "angle")):
        axis_aligned = convert_to_xyxy((box[0], box[1], box[2], box[3]), "cxcywh")
        outline = rotate_box(axis_aligned, math.degrees(box[4] % math.tau))
        return Shape(label, outline.bounds(), outline)
    return Shape(label, problem=Problem("unusable-shape", message))


def round_box_to_pixels(box: list[float]) -> tuple[int, int, int, int]:
    """Round `box`, as many tools read only integers. A thin box keeps its centre pixel."""
    x1, y1, x2, y2 = map(round, box)
    x, y = math.floor((box[0] + box[2]) / 2), math.floor((box[1] + box[3]) / 2)
    return min(x1, x), min(y1, y), max(x2, x + 1), max(y2, y + 1)


def _list_children(element: Element, tag: str) -> list[Element]:
    """Avoid a path with a slash, which ElementTree evaluates in Python, much more slowly."""
    return [child for parent in element.findall(tag) for child in parent]


def _get_attribute(element: Element, name: str) -> str:
    """Return the value of an entry in CVAT's <attributes> element."""
    for attribute in _list_children(element, "attributes"):
        if _get_text(attribute, "name") == name:
            return _get_text(attribute, "value")
    return ""


def _parse_polygon(element: Element) -> Outline | None:
    """Parse Roboflow's <polygon><x1/><y1/>... element."""
    if element.find("polygon") is None:
        return None
    values = _parse_numbers(child.text for child in _list_children(element, "polygon"))
    if len(values) < 6 or len(values) % 2:
        return None
    return Outline("polygon", [list(zip(values[::2], values[1::2], strict=True))])
