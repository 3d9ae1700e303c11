"""Serialize photos to JSON for the page."""

from collections.abc import Collection, Sequence
from typing import Any

from datatools.core.dataset import Sample
from datatools.core.findings import Origin
from datatools.editing.operations import LabelledShape, compute_labels_version, index_shapes
from datatools.store.filenames import escape_surrogates

Json = dict[str, Any]


def serialize_photo(
    photo: Sample, names: Sequence[str], outline_ids: Collection[int] | None, collection: str = "photos"
) -> Json:
    """Include outlines for the objects in `outline_ids`, or for all objects if it is None."""
    # A photo is excluded if one of its classes was deleted from data.yaml.
    objects = index_shapes(photo, names) if photo.usable else {}
    scores = dict(zip(objects, photo.objects.confidences or (), strict=False))
    provenance = photo.seen[-1] if photo.seen else None
    return {
        "id": photo.id,
        "shelf": collection,
        "name": escape_surrogates(photo.name),
        "file": escape_surrogates(photo.file),
        "width": photo.width,
        "height": photo.height,
        "split": photo.split,
        "scene": photo.scene,
        "origin": str(Origin(provenance.source, provenance.file)) if provenance else "",
        "guessed": photo.guessed,
        "aside": photo.aside,
        "gone": bool(photo.gone),
        "digest": photo.digest,
        "version": compute_labels_version(photo, names) if photo.usable else "",
        "objects": [
            {
                "id": object_id,
                "version": shape.version,
                "label": shape.label,
                "box": shape.box,
                "score": scores.get(object_id),
                "kind": shape.outline.kind if shape.outline else "box",
                **(_serialize_rings(shape) if outline_ids is None or object_id in outline_ids else {}),
            }
            for object_id, shape in objects.items()
        ],
    }


def _serialize_rings(shape: LabelledShape) -> Json:
    """Return polygon rings. A circle, line or mask is approximated, for display only."""
    outline = shape.outline
    if outline and outline.kind not in ("polygon", "rotated"):
        from datatools.core.geometry import build_region, region_to_outline  # slow to import

        outline = region_to_outline(build_region(shape.box, outline))
    return {"parts": outline.parts, "holes": outline.holes} if outline else {}
