"""Edit operations on one photo and its objects, with optimistic concurrency control.

An edit lists only the objects that it changes, so the others keep their exact geometry. It may
carry the versions that its author saw, and is rejected if they are no longer current.
"""

import math
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.objects import Objects
from datatools.core.outlines import BOX_TOLERANCE_PIXELS, Box, Outline
from datatools.io.files import hash_bytes_64
from datatools.store.mutations import relabel_photo


class EditConflictError(DatatoolsError):
    """An edit would overwrite a change that its author has not seen."""


class ObjectEdit(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    id: int = 0  # 0 adds an object
    seen: str = ""  # the expected `LabelledShape.version`
    remove: bool = False
    label: str | None = None
    box: Box | None = None  # the outline is refitted to it
    polygon: Outline | None = None  # the box is derived from it


class PhotoEdit(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    photo: int
    objects: Sequence[ObjectEdit] = ()
    drop: bool = False
    checked: bool = False  # accept the predictions as labels
    picture: str = ""  # the expected image digest
    seen: str = ""  # the expected `compute_labels_version`, if the edit depends on all labels


class LabelledShape(NamedTuple):
    """An object with its class name, because class ids shift when a class is removed."""

    label: str
    box: Box
    outline: Outline | None

    @property
    def version(self) -> str:
        return hash_bytes_64(msgspec.json.encode(self))


def index_shapes(photo: Sample, names: Sequence[str]) -> dict[int, LabelledShape]:
    objects = photo.objects
    rows = zip(objects.ids, objects.classes, objects.list_shapes(), strict=True)
    return {object_id: LabelledShape(names[class_id], *shape) for object_id, class_id, shape in rows}


def compute_labels_version(photo: Sample, names: Sequence[str]) -> str:
    objects = photo.objects
    labels = msgspec.json.encode([names[class_id] for class_id in objects.classes])
    return hash_bytes_64(b"".join((labels, objects.boxes, objects.drawn)))


def apply_edit(photo: Sample, edit: PhotoEdit, names: Sequence[str]) -> Sample:
    """Return `photo` itself if it already matches `edit`, which makes edits idempotent."""
    if photo.gone and edit.drop:
        return photo
    if photo.gone or (photo.aside and not edit.drop):
        status = "was removed from the dataset" if photo.gone else f"is excluded ({photo.aside})"
        raise EditConflictError(f"{photo.file} {status}.")
    if edit.picture not in ("", photo.digest):
        raise EditConflictError(f"The image {photo.file} has changed meanwhile.")
    if edit.seen and edit.seen != compute_labels_version(photo, names):
        raise EditConflictError(f"The labels of {photo.file} have changed meanwhile.")
    if edit.drop:
        return replace(photo, gone="deleted", aside="")

    before = index_shapes(photo, names)
    after = _apply_object_edits(photo, edit.objects, before)
    if after == before and not (edit.checked and photo.guessed):
        return photo
    if unknown := {shape.label for shape in after.values()}.difference(names):
        raise EditConflictError(f"The dataset has no class '{min(unknown)}'. It may have been renamed.")
    scores = dict(zip(before, photo.objects.confidences or (), strict=False))
    objects = Objects.from_boxes(
        [shape.box for shape in after.values()],
        [names.index(shape.label) for shape in after.values()],
        scores=[scores.get(n, 1.0) for n in after] if photo.guessed and not edit.checked else None,
        outlines=[shape.outline for shape in after.values()],
        ids=after,
    )
    return relabel_photo(photo, objects)


def _apply_object_edits(
    photo: Sample, edits: Sequence[ObjectEdit], before: dict[int, LabelledShape]
) -> dict[int, LabelledShape]:
    after, new_ids = dict(before), count(max(before, default=0) + 1)
    for edit in edits:
        old = after.get(edit.id)
        if not edit.id:
            if (new := _apply_shape_edit(photo, None, edit)) not in after.values():
                after[next(new_ids)] = new
            continue
        if edit.remove and not old:
            continue
        requested = None if edit.remove or not old else _apply_shape_edit(photo, old, edit)
        if not old or (requested != old and edit.seen not in ("", old.version)):
            raise EditConflictError(f"An object in {photo.file} has been changed or deleted meanwhile.")
        if requested:
            after[edit.id] = requested
        else:
            del after[edit.id]
    return after


def _apply_shape_edit(photo: Sample, old: LabelledShape | None, edit: ObjectEdit) -> LabelledShape:
    if old is None and not (edit.label and (edit.box or edit.polygon)):
        raise UsageError("A new object needs a class, and a box or a polygon.")
    label, box, outline = old or ("", (0.0, 0.0, 0.0, 0.0), None)
    if polygon := edit.polygon:
        rings = [*polygon.parts, *(hole for holes in polygon.holes for hole in holes)]
        is_well_formed = polygon.kind == "polygon" and len(polygon.holes) in (0, len(polygon.parts))
        if not (is_well_formed and polygon.parts and all(rings) and max(map(len, polygon.parts)) > 2):
            raise UsageError("A polygon needs at least three points.")
        box, outline = _clip_box(polygon.bounds(), photo), polygon
    elif edit.box and (moved := _clip_box(edit.box, photo)) != box:
        from datatools.core.geometry import fit_outline_to_box  # needs NumPy

        box, outline = moved, outline and fit_outline_to_box(outline, box, moved)
    return LabelledShape(edit.label or label, box, outline)


def _clip_box(box: Box, photo: Sample) -> Box:
    limits = (photo.width, photo.height) * 2
    x1, y1, x2, y2 = (float(min(max(v, 0), limit)) for v, limit in zip(box, limits, strict=True))
    if not math.isfinite(sum(box)) or min(x2 - x1, y2 - y1) < BOX_TOLERANCE_PIXELS:
        raise UsageError(f"An object has no area inside {photo.file}. Move it or delete it.")
    return x1, y1, x2, y2
