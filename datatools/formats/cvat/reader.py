"""CVAT XML 1.1 reader, for images and video."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import partial
from itertools import pairwise
from pathlib import Path
from xml.parsers import expat

from datatools.core.errors import FileError
from datatools.formats.annotation_index import ImageEntry, ParsedFile, read_annotation_files
from datatools.formats.cvat.shapes import PRELABEL_TAG, Element, hash_cvat_shapes, parse_cvat_shape
from datatools.formats.source import Annotation, Source
from datatools.io.file_index import FileIndex, get_stem
from datatools.io.files import MAX_NESTING_DEPTH, read_bytes

_INTERPOLATED_KEYS = ("xtl", "ytl", "xbr", "ybr", "cx", "cy", "rx", "ry")


class _Document:
    """Streaming (SAX) parser: the element tree of a large export would be many times its size."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.images: list[tuple[Element, list[Element]]] = []
        self.tracks: list[tuple[Element, list[Element]]] = []
        self.labels: list[dict[str, str]] = []
        self.sizes: list[dict[str, str]] = []  # of videos
        self._open_tags: list[str] = []
        self._shapes: list[Element] = []
        self._text_target: tuple[dict[str, str], str] | None = None
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = (self._on_start_element, self._on_end_element)
        parser.CharacterDataHandler, parser.EntityDeclHandler = self._on_text, self._reject_entity
        try:
            parser.Parse(read_bytes(path).lstrip(), True)
        except (expat.ExpatError, ValueError, LookupError) as error:
            reason = f"is not valid UTF-8 XML ({error}). Export it again, or restore a backup."
            raise FileError(path, reason) from error

    def _on_start_element(self, tag: str, fields: dict[str, str]) -> None:
        path = self._open_tags
        path.append(tag)
        depth = len(path)
        if depth == 3 and path[1] in ("image", "track"):
            fields[""] = tag
            self._shapes.append(fields)
        elif depth == 2 and tag in ("image", "track"):
            self._shapes = []
            (self.images if tag == "image" else self.tracks).append((fields, self._shapes))
        elif depth == 4 and tag == "attribute" and path[1] in ("image", "track"):
            self._text_target = self._shapes[-1], "@" + fields.get("name", "")
        elif depth > MAX_NESTING_DEPTH:
            raise FileError(self.path, f"is nested over {MAX_NESTING_DEPTH} levels deep. Remove it.")
        elif depth > 2 and path[1] == "meta":
            groups = {"label": self.labels, "original_size": self.sizes}
            if tag in groups:
                groups[tag].append({})
            elif path[-2] in groups:
                self._text_target = groups[path[-2]][-1], tag

    def _on_text(self, text: str) -> None:
        if self._text_target:
            fields, key = self._text_target
            fields[key] = fields.get(key, "") + text

    def _on_end_element(self, tag: str) -> None:
        self._open_tags.pop()
        self._text_target = None

    def _reject_entity(self, *declaration: object) -> None:
        raise FileError(self.path, "declares XML entities, which are not read. Remove them.")


def read_cvat(tree: FileIndex, files: list[str]) -> Source:
    return read_annotation_files("cvat", tree, files, partial(_parse_file, tree))


def _parse_file(tree: FileIndex, file: str) -> ParsedFile:
    document = _Document(tree.root / file)
    label_types = {label.get("name", "").strip(): label.get("type", "").strip() for label in document.labels}
    names = [
        label.get("name", "").strip()
        for label in document.labels
        if label.get("type") not in ("tag", "points", "skeleton")
    ]
    has_prelabel_tag = label_types.get(PRELABEL_TAG) == "tag"
    frames = _collect_frames(tree, file, document) if document.tracks else []
    entries = [
        ImageEntry(
            (image.get("name", ""),),
            partial(_fill_annotation, image, elements, has_prelabel_tag),
            image.get("subset", ""),
        )
        for image, elements in frames or document.images
    ]
    return ParsedFile(entries, filter(None, names))


def _collect_frames(tree: FileIndex, file: str, document: _Document) -> list[tuple[Element, list[Element]]]:
    """Return each video frame with its track shapes. A frame outside all tracks has none."""
    if len({track.get("task_id") for track, _ in document.tracks}) > 1:
        reason = "holds the videos of several tasks. Export the project as 'CVAT for images 1.1'."
        raise FileError(document.path, reason)
    size = document.sizes[0] if document.sizes else {}
    prefix = file[: file.rfind("/") + 1]
    frame_matches = (re.fullmatch(r"frame_(\d{1,9})", get_stem(i)) for i in tree.list_images() if i.startswith(prefix))
    shapes: dict[int, list[Element]] = defaultdict(list, {int(m[1]): [] for m in frame_matches if m})
    try:
        images = {int(image["id"]): image for image, _ in document.images}
        shapes.update((int(image["id"]), elements) for image, elements in document.images)
        frame_numbers = sorted(shapes)
        for track, elements in document.tracks:
            key_frames = sorted(((int(e["frame"]), track | e) for e in elements), key=lambda s: s[0])
            for frame, element in [*key_frames, *_interpolate_track(key_frames, frame_numbers)]:
                if element.get("outside") != "1":
                    shapes[frame].append(element)
    except (KeyError, ValueError) as error:
        reason = f"has a track with a missing or wrong number ({error}). Export it again."
        raise FileError(document.path, reason) from error
    subset = document.tracks[0][0].get("subset", "")
    return [
        (images.get(frame) or size | {"name": f"frame_{frame:06d}", "subset": subset}, elements)
        for frame, elements in sorted(shapes.items())
    ]


def _interpolate_track(key_frames: list[tuple[int, Element]], frames: list[int]) -> list[tuple[int, Element]]:
    """Interpolate linearly between key frames. CVAT writes every frame; other programs do not."""
    interpolated = []
    for (first, start), (last, end) in pairwise(key_frames):
        for frame in frames[bisect_right(frames, first) : bisect_left(frames, last)]:
            fraction = (frame - first) / (last - first)
            values = {
                key: str(float(start[key]) * (1 - fraction) + float(end[key]) * fraction)
                for key in _INTERPOLATED_KEYS
                if key in start
            }
            angles = float(start.get("rotation", 0)), float(end.get("rotation", 0))
            values["rotation"] = str(angles[0] + math.remainder(angles[1] - angles[0], 360) * fraction)
            can_interpolate = len(values) > 1 or start.get("points", 0) == end.get("points", 1)
            interpolated.append((frame, start | (values if can_interpolate else {"": "gap between key frames"})))
    return interpolated


def _fill_annotation(image: Element, elements: list[Element], has_prelabel_tag: bool, annotation: Annotation) -> None:
    sides = [image.get(side, "").strip() for side in ("width", "height")]
    if all(side.isdecimal() and len(side) < 9 and int(side) for side in sides):
        annotation.size = int(sides[0]), int(sides[1])
    shape_elements = [element for element in elements if element[""] != "tag"]
    annotation.shapes = list(map(parse_cvat_shape, shape_elements))
    digests = [e.get("@digest") for e in elements if e[""] == "tag" and e.get("label") == PRELABEL_TAG]
    if digests or has_prelabel_tag:
        annotation.guessed = bool(digests) and digests[0] in (None, hash_cvat_shapes(annotation.shapes))
    else:  # CVAT changes `source` to semi-auto when a user edits a predicted shape
        annotation.guessed = bool(shape_elements) and all(e.get("source") == "auto" for e in shape_elements)
    if annotation.guessed:
        for shape, element in zip(annotation.shapes, shape_elements, strict=True):
            score = element.get("@score", "").strip()
            shape.score = float(score) if re.fullmatch(r"[01](\.\d+)?", score) else None
