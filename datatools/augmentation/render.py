"""Plan and render the variants of one photo."""

import os
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from datatools.augmentation.albumentations_pipeline import PipelineError, run_pipeline
from datatools.augmentation.photometric import get_step
from datatools.augmentation.variant_plan import Slot, is_reproducible
from datatools.core.dataset import Sample, Variant, crop_objects_to_variants
from datatools.core.errors import FileError, ImageError
from datatools.core.findings import Finding
from datatools.core.objects import Objects
from datatools.core.settings import AugmentSettings
from datatools.formats.yolo.labels import encode_yolo_boxes
from datatools.io import images
from datatools.io.files import hash_bytes
from datatools.store.filenames import NameAllocator, build_image_path, to_label_path
from datatools.store.label_files import hash_rows
from datatools.store.staging import StagingArea


def plan_variants(
    photo: Sample,
    requested: Mapping[Slot, Sample | None],
    settings: AugmentSettings | None,
    basis: str,
    names: NameAllocator,
) -> tuple[Sample, ...]:
    """Return records to render. One with unchanged settings keeps its parameters and edits."""
    planned = []
    for (cut, number), old in requested.items():
        if old and is_reproducible(old, basis):
            planned.append(replace(old, name=names.allocate_name(old.name)))
            continue
        suffix = "_tile_x{}_y{}".format(*cut.window) if cut else ""
        if number:
            assert settings
            step = "pipeline" if settings.pipeline else get_step(number).name
            variant = Variant(photo.name, step, {}, number, basis, cut=cut)
            suffix += f"_{step}{number}"
        else:
            variant = Variant(photo.name, "tile", number=0, cut=cut)
        name = names.allocate_name(photo.name, suffix)
        planned.append(Sample(name, photo.width, photo.height, variant=variant, id=photo.id))
    return tuple(planned)


def render_variants(settings: AugmentSettings | None, stage: StagingArea, photo: Sample) -> list[Sample] | Finding:
    """Render `photo.variants`, decoding the photo only once."""
    try:
        pixels, rows = images.read_image(photo.path), encode_yolo_boxes(photo)
        visible_objects = crop_objects_to_variants(photo.objects, photo.variants)
        return [
            _render_variant(settings, stage, photo, plan, pixels, objects, rows)
            for plan, objects in zip(photo.variants, visible_objects, strict=True)
        ]
    except (FileError, ImageError) as error:
        kind, reason = "unreadable-image", error.reason
    except PipelineError as error:
        kind, reason = "pipeline-failed", str(error)
    noun = "tiles" if any(plan.window for plan in photo.variants) else "variants"
    return Finding(kind, "error", (photo.file or photo.origin,), f"gets no {noun}: {reason}")


def _render_variant(
    settings: AugmentSettings | None,
    stage: StagingArea,
    photo: Sample,
    image: Sample,
    pixels: images.Pixels,
    objects: Objects,
    rows: bytes,
) -> Sample:
    assert image.variant
    variant = image.variant
    if settings and variant.number and not variant.params:
        variant = _sample_params(variant, settings.seed)
    if image.window:
        x1, y1, x2, y2 = image.window
        pixels = np.ascontiguousarray(pixels[y1:y2, x1:x2])
        shift = (1, 0, -x1, 0, 1, -y1, 0, 0, 1)
        variant = replace(variant, transform=tuple(map(float, shift)))
    if image.is_from_pipeline:
        assert settings and settings.pipeline
        pixels, objects, matrix = run_pipeline(settings.pipeline, pixels, objects, variant.params["seed"])
        if matrix and image.window:
            composed = np.reshape(matrix, (3, 3)) @ np.reshape(variant.transform, (3, 3))
            matrix = tuple(composed.round(9).ravel().tolist())
        variant = replace(variant, transform=matrix)
    elif variant.number:
        if variant.params.keys() != (step := get_step(variant.number)).parameters:
            raise PipelineError("their recorded parameters are corrupt. Run: datatools augment")
        pixels = step.apply(pixels, **variant.params)
    height, width = pixels.shape[:2]
    if image.typed is not None:
        objects = image.objects.scale_geometry(width / image.width, height / image.height)
    image = replace(image, width=width, height=height, objects=objects, variant=variant)
    if image.typed is not None or image.moves_boxes:
        rows = encode_yolo_boxes(image) if image.typed is None else image.typed.encode()
    suffix = os.path.splitext(photo.path)[1].lower()
    data, relative_path = (images.encode_image(pixels, suffix), build_image_path(photo.split, image.name, suffix))
    return replace(
        image,
        path=stage.write_file(relative_path, data),
        label_file=stage.to_relative_path(stage.write_file(to_label_path(relative_path), rows)),
        digest=hash_bytes(data),
        size=len(data),
        rows=hash_rows(rows),
        gone="",
        aside="",
    )


def _sample_params(variant: Variant, seed: int) -> Variant:
    """The RNG is seeded by name, so it is independent of other photos, split and worker count."""
    name = int(hash_bytes(variant.parent.encode()), 16)
    window = variant.cut.window if variant.cut else ()
    rng = np.random.default_rng([seed, name, variant.number, *window])
    if variant.step == "pipeline":
        return replace(variant, params={"seed": int(rng.integers(2**31))})
    return replace(variant, params=get_step(variant.number).sample_params(rng))
