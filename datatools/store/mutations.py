"""Mutations of a photo. All changes use these, so that variants and provenance stay in sync."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from datatools.core.dataset import Provenance, Sample, crop_objects_to_variants
from datatools.core.findings import Finding
from datatools.core.objects import Objects
from datatools.formats.yolo.labels import encode_yolo_boxes


def relabel_photo(photo: Sample, objects: Objects) -> Sample:
    """Return `photo` with `objects`. Edits to its variants are lost: see `report_lost_edits`."""
    variants = tuple(
        replace(mark_outdated(variant), typed=None)
        if variant.is_from_pipeline
        else replace(variant, objects=visible, rows="", typed=None)
        for variant, visible in zip(photo.variants, crop_objects_to_variants(objects, photo.variants), strict=True)
    )
    return replace(
        photo,
        objects=objects,
        rows="",
        typed=None,
        unlabelled=False,
        variants=variants,
        seen=tuple(_mark_superseded(provenance, set(objects.ids)) for provenance in photo.seen),
        earlier=(*photo.earlier, photo.objects.compute_digest()),
    )


def _mark_superseded(provenance: Provenance, ids: set[int]) -> Provenance:
    """Also drop the shape numbers of objects not in `ids`, because object ids can be reused."""
    shapes = tuple(shape_number * (object_id in ids) for object_id, shape_number in enumerate(provenance.shapes, 1))
    return replace(provenance, superseded=True, shapes=shapes)


def report_lost_edits(photo: Sample) -> Iterator[Finding]:
    """Yield a warning for each edited variant that relabelling `photo` would overwrite."""
    for variant in photo.variants:
        if variant.typed is not None:
            message = "was edited, and then its photo was. It takes the photo's labels."
            yield Finding("edit-replaced", "warning", (variant.file,), message)


def replace_image(photo: Sample, replacement: Sample) -> Sample:
    """Return `photo` with the image file of `replacement`, which is the same view at any scale."""
    objects = photo.objects.scale_geometry(replacement.width / photo.width, replacement.height / photo.height)
    return replace(
        photo,
        objects=objects,
        width=replacement.width,
        height=replacement.height,
        path=replacement.path,
        digest=replacement.digest,
        size=replacement.size,
        scene=0,
        variants=tuple(map(mark_outdated, photo.variants)),
        earlier=photo.earlier if objects is photo.objects else (*photo.earlier, photo.objects.compute_digest()),
    )


def rename_photo(photo: Sample, name: str) -> Sample:
    variants = (replace(v, variant=v.variant and replace(v.variant, parent=name)) for v in photo.variants)
    return replace(photo, name=name, variants=tuple(variants))


def mark_outdated(variant: Sample) -> Sample:
    """Clear the digest, which schedules `variant` for regeneration."""
    return replace(variant, digest="", aside="outdated")


def renumber_classes(image: Sample, new_ids: Sequence[int]) -> Sample:
    """Return `image` with each class id `i` replaced by `new_ids[i]`."""
    objects = image.objects.remap_classes(new_ids)
    variants = tuple(renumber_classes(variant, new_ids) for variant in image.variants)
    if objects.classes == image.objects.classes:
        return replace(image, variants=variants)
    earlier = () if image.variant else (*image.earlier, image.objects.compute_digest())
    image = replace(image, objects=objects, variants=variants, earlier=earlier)
    has_edited_labels = image.variant and image.typed is not None
    # Keep the digest of a missing label file, to recognise the file if it is restored.
    label_digest = image.rows if image.gone and not image.label_file else ""
    return replace(image, rows=label_digest, typed=encode_yolo_boxes(image).decode() if has_edited_labels else None)
