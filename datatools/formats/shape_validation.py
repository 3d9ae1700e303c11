"""Validation, merging and clipping of an image's shapes, with a finding for each rejected shape."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import msgspec

from datatools.core.findings import Finding, Severity
from datatools.core.objects import Objects
from datatools.core.outlines import BOX_TOLERANCE_PIXELS, BoxFormat, Outline, box_to_corners, compute_bounds
from datatools.formats.source import Problem, Shape

RESERVED_LABELS = ("__ignore__", "_background_")
_INVISIBLE_CHARACTERS = str.maketrans("\xa0", " ", "\0\u200b\ufeff")  # invisible, so unintended
_MINOR_OVERFLOW_FRACTION = 0.05  # of the longer image side


@dataclass(frozen=True)
class ShapeRules:
    renames: Mapping[str, str] = field(default_factory=dict)
    classes: frozenset[str] | None = None  # allowlist; None allows all
    merge_groups: bool = False
    trust_guesses: bool = False
    box_format: BoxFormat | None = None


class ValidatedShapes(msgspec.Struct):
    shapes: list[Shape] = []  # renamed, in pixels and clipped
    positions: list[int] = []  # of each shape in its file: line number, else 1-based index
    findings: list[Finding] = []
    clipped_count: int = 0
    merged_count: int = 0  # into another shape of their group
    source_labels: set[str] = set()  # before renaming
    dropped_count: int = 0  # renamed to one of RESERVED_LABELS
    grouped_count: int = 0  # share a group id but were not merged
    is_excluded: bool = False

    def to_objects(self, ids: Mapping[str, int], *, guessed: bool = False) -> Objects:
        return Objects.from_boxes(
            [shape.box for shape in self.shapes],
            [ids[shape.label] for shape in self.shapes],
            scores=[shape.score or 0.0 for shape in self.shapes] if guessed else None,
            outlines=[shape.outline for shape in self.shapes],
        )


@lru_cache(maxsize=4096)
def normalize_class_name(label: str) -> str:
    """Normalize Unicode and whitespace, so that visually identical labels compare equal."""
    return unicodedata.normalize("NFC", label).translate(_INVISIBLE_CHARACTERS).strip()


def validate_shapes(
    file: str, shapes: list[Shape], size: tuple[int, int], rules: ShapeRules, *, normalised: bool = False
) -> ValidatedShapes:
    """Rename, validate, merge, clip and deduplicate `shapes`, which are modified in place."""
    result = ValidatedShapes()

    def add_finding(number: int, shape: Shape, kind: str, severity: Severity, message: str) -> None:
        location = f"shape {number}" if shape.line is None else f"line {shape.line}"
        location += f" ('{shape.label}')" if shape.label else ""
        result.findings.append(Finding(kind, severity, (file,), f"{location} {message}"))

    valid_shapes: dict[int, Shape] = {}
    for number, shape in enumerate(shapes, 1):
        label = normalize_class_name(shape.label)
        shape.label = rules.renames.get(label, label)
        result.source_labels.add(label)
        if normalised:
            _to_pixels(shape, *size)
        if shape.label in RESERVED_LABELS and shape.label != label:
            result.dropped_count += 1
        elif shape.label in RESERVED_LABELS:
            add_finding(number, shape, "not-a-class", "note", "marks no object, so it gets no box.")
        elif problem := shape.problem or _find_problem(shape, size, rules):
            add_finding(number, shape, problem.kind, problem.severity, problem.message)
            result.is_excluded |= not problem.is_warning
        else:
            valid_shapes[number] = shape
            if warning := shape.warning:
                add_finding(number, shape, warning.kind, "warning", warning.message)

    groups = defaultdict(list)
    for number, shape in valid_shapes.items():
        if shape.group is not None:
            groups[shape.label, shape.group].append(number)
    for first, *others in groups.values():
        if others and rules.merge_groups:
            _merge_shapes(valid_shapes[first], [valid_shapes.pop(number) for number in others])
            result.merged_count += len(others)
        elif others:
            result.grouped_count += 1 + len(others)

    width, height = size
    shapes_by_box: dict[tuple[object, ...], Shape] = {}
    for number, shape in valid_shapes.items():
        x1, y1, x2, y2 = shape.box
        overflow = 0.0
        if x1 < 0 or y1 < 0 or x2 > width or y2 > height:
            overflow = max(-x1, -y1, x2 - width, y2 - height)
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
            shape.box = (x1, y1, x2, y2)
        key = (shape.label, round(x1 * 100), round(y1 * 100), round(x2 * 100), round(y2 * 100))
        if key in shapes_by_box:
            _merge_outline(shapes_by_box[key], shape)
            message = "duplicates the box of another shape, so the two are one object. Delete one."
            add_finding(number, shape, "repeated-box", "warning", message)
            continue
        shapes_by_box[key] = shape
        result.shapes.append(shape)
        result.positions.append(shape.line or number)
        if overflow > BOX_TOLERANCE_PIXELS:
            result.clipped_count += 1
            is_major = overflow > max(_MINOR_OVERFLOW_FRACTION * max(size), 10)
            message = f"reaches {overflow:.3g} px past the edge, so its box is clipped."
            add_finding(number, shape, "out-of-frame", "warning" if is_major else "note", message)

    if len(shapes) > result.dropped_count and not result.shapes and not result.is_excluded:
        result.is_excluded = True
        message = "no shape gives a box. Draw one, or delete all shapes if it shows no object."
        result.findings.append(Finding("no-box-left", "warning", (file,), message))
    return result


def _to_pixels(shape: Shape, width: int, height: int) -> None:
    x1, y1, x2, y2 = shape.box
    shape.box = (x1 * width, y1 * height, x2 * width, y2 * height)
    if shape.outline:
        parts = [[(x * width, y * height) for x, y in part] for part in shape.outline.parts]
        shape.outline = msgspec.structs.replace(shape.outline, parts=parts)


def _find_problem(shape: Shape, size: tuple[int, int], rules: ShapeRules) -> Problem | None:
    x1, y1, x2, y2 = shape.box
    if not shape.label:
        return Problem("no-label", "has no label. Give it one, or delete it.")
    if rules.classes is not None and shape.label not in rules.classes:
        return Problem("unknown-class", "is not in the --classes file. Add it, or use --rename.")
    if not math.isfinite(x1 + y1 + x2 + y2):
        return Problem("unusable-shape", "has a coordinate that is not a number. Draw it again.")
    if x2 - x1 < BOX_TOLERANCE_PIXELS or y2 - y1 < BOX_TOLERANCE_PIXELS:
        return Problem("empty-box", "has no area, so it is dropped. Delete or redraw it.", True)
    if min(x2, y2, size[0] - x1, size[1] - y1) < BOX_TOLERANCE_PIXELS:
        message = "lies outside the image, so it is dropped. Delete or move it."
        return Problem("outside-image", message, True)
    return None


def _merge_outline(shape: Shape, duplicate: Shape) -> None:
    """Merge the outline of `duplicate` into `shape`: two crossing cracks can have the same box."""
    if shape.outline is None:
        shape.outline = duplicate.outline
    elif duplicate.outline not in (None, shape.outline):
        shape.outline = _union_outlines([shape, duplicate]) or shape.outline


def _merge_shapes(shape: Shape, others: list[Shape]) -> None:
    members = [shape, *others]
    shape.outline = _union_outlines(members)
    shape.box = compute_bounds([corner for member in members for corner in box_to_corners(member.box)])


def _union_outlines(shapes: list[Shape]) -> Outline | None:
    """Return the union. Polygons without holes become its parts, with unchanged vertices."""
    outlines = [shape.outline or Outline("polygon", [box_to_corners(shape.box)]) for shape in shapes]
    if all(outline.kind in ("polygon", "rotated") and not outline.holes for outline in outlines):
        return Outline("polygon", [part for outline in outlines for part in outline.parts])
    from datatools.core.geometry import union_shapes  # needs NumPy

    return union_shapes((shape.box, shape.outline) for shape in shapes)
