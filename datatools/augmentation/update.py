"""Update each photo's variants and tiles to match the settings, rendering only missing ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec
from msgspec.structs import replace

from datatools.augmentation.variant_plan import Slot, get_slot_key, is_reproducible, list_slots
from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.core.settings import AugmentSettings, Settings
from datatools.io.files import build_image_cache_key, hash_bytes
from datatools.runtime.cache import open_cache
from datatools.runtime.parallel import parallel_map
from datatools.store.filters import get_effective_split
from datatools.store.mutations import mark_outdated
from datatools.store.transaction import Transaction


def apply_settings(
    transaction: Transaction,
    photos: Sequence[Sample],
    settings: Settings,
    *,
    revive: Callable[[Sample], bool] | None = None,
) -> tuple[list[Sample], list[Finding]]:
    """A variant that the user deleted is rendered again only if `revive(variant)` is true."""
    augment = settings.augment
    basis = hash_bytes(msgspec.json.encode([augment.seed, augment.pipeline]))[:8] if augment else ""
    updated, missing = [], {}
    for index, photo in enumerate(photos):
        if photo.guessed:
            photo = replace(photo, split=get_effective_split(photo))
        if photo.variants or augment or settings.tile:
            current, requested = _partition_variants(photo, settings, basis, revive)
            photo = replace(photo, variants=tuple(sorted(current, key=get_slot_key)))
            if requested:
                missing[index] = requested
        updated.append(photo)
    findings = _render_missing(transaction, updated, missing, augment, basis) if missing else []
    for old, new in zip(photos, updated, strict=True):
        findings += _report_lost_edits(old, new) if old.variants else ()
    return updated, findings


def _render_missing(
    transaction: Transaction,
    photos: list[Sample],
    missing: dict[int, dict[Slot, Sample | None]],
    augment: AugmentSettings | None,
    basis: str,
) -> list[Finding]:
    """Render `missing`, and update `photos` in place."""
    from datatools.augmentation.render import (
        plan_variants,
        render_variants,  # needs OpenCV
    )

    names = transaction.create_name_allocator(photos)
    tasks = [
        replace(photos[index], variants=plan_variants(photos[index], requested, augment, basis, names))
        for index, requested in missing.items()
    ]
    render_task = partial(render_variants, augment, transaction.stage)
    title = "Tiling" if any(task.variants[0].window for task in tasks) else "Augmenting"
    findings, encoded = [], []
    for index, task, rendered in zip(missing, tasks, parallel_map(render_task, tasks, title), strict=True):
        if isinstance(rendered, Finding):
            findings.append(rendered)
            rendered = [_drop_image(variant) for variant in task.variants if variant.file]
        else:
            encoded += rendered
        variants = sorted((*photos[index].variants, *rendered), key=get_slot_key)
        photos[index] = replace(photos[index], variants=tuple(variants))
    with open_cache() as cache:  # lets `qa` and `train` skip decoding them
        cache.put([(build_image_cache_key("encoded", image), b"yes") for image in encoded])
    return findings


def _partition_variants(
    photo: Sample, settings: Settings, basis: str, revive: Callable[[Sample], bool] | None
) -> tuple[list[Sample], dict[Slot, Sample | None]]:
    """Return the up-to-date variants, and the slots to render with their old records, if any."""
    if photo.gone:
        return [replace(_drop_image(v), label_file="") for v in photo.variants], {}
    if photo.aside:
        return [v if photo.path and v.digest else _drop_image(v) for v in photo.variants], {}
    existing = {get_slot_key(variant): variant for variant in photo.variants}
    current, requested = [], {}
    for cut, number in list_slots(photo, settings):
        old = existing.pop((cut.window if cut else (), number), None)
        if old and old.variant and old.variant.cut != cut:
            typed = old.typed if old.digest else None  # the window's content may have changed
            old = replace(old, variant=replace(old.variant, cut=cut), typed=typed)
        if old and (not (revive and revive(old)) if old.gone else _is_current(old, basis)):
            current.append(old)
        else:
            requested[cut, number] = old
    # Keep a deleted variant's record, or a restored file would be taken for a photo.
    current += (replace(v, label_file="") for v in existing.values() if v.gone)
    return current, requested


def _is_current(variant: Sample, basis: str) -> bool:
    return bool(variant.digest) and is_reproducible(variant, basis)


def _report_lost_edits(old: Sample, new: Sample) -> Iterator[Finding]:
    edited = {variant.name for variant in new.variants if variant.typed is not None}
    for variant in old.variants:
        if variant.typed is not None and variant.file and variant.name not in edited:
            message = (
                "was edited by hand, and is now replaced or removed. To keep the edit, run"
                " datatools undo, and apply it to the photo's labels."
            )
            yield Finding("edit-replaced", "warning", (variant.file,), message)


def _drop_image(variant: Sample) -> Sample:
    """The label file is kept, and the image is rendered again once its photo is usable."""
    return variant if variant.gone else replace(mark_outdated(variant), path="")
