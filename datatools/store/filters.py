"""Select the usable images of a dataset, as its next commit would write them."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.store.filenames import to_label_path
from datatools.store.state import DatasetState


def iter_usable_images(state: DatasetState, photos: Iterable[Sample]) -> Iterator[Sample]:
    """Yield each usable photo, then its variants. Inconsistencies that would mislead another
    program reading the directory are appended to `state.findings`."""
    outdated, corrupt, held_out_prelabels = [], [], []
    command = "tile" if state.settings.tile else "augment"
    remedy = f"datatools handles this; before another program reads it, run {command} or split."
    for photo in photos:
        present = [variant for variant in photo.variants if variant.path]
        for variant in present:
            if variant.aside == "unreadable-image":
                corrupt.append(variant.file)
            elif not (photo.usable and variant.usable and variant.rows):
                outdated.append(variant.file)
        if not photo.usable:
            continue
        if any(variant.split != photo.split for variant in present):
            files = tuple(image.file for image in (photo, *present))
            message = f"a photo and its variants are in different splits. {remedy}"
            state.findings.append(Finding("leak", "error", files, message))
        if photo.guessed and photo.split in ("val", "test"):
            held_out_prelabels.append(photo.file)
        split = get_effective_split(photo)
        for image in (photo, *present):
            if image.usable:
                is_consistent = image.label_file and image.split == split
                yield (image if is_consistent else replace(image, split=split, label_file=to_label_path(image.file)))
    if outdated:
        message = f"these variants are older than their photo, or lack labels. {remedy}"
        state.findings.append(Finding("outdated-variants", "warning", tuple(outdated), message))
    if corrupt:
        message = f"this variant is corrupt. To regenerate it, run: datatools {command}"
        state.findings.append(Finding("unreadable-image", "error", tuple(corrupt), message))
    if held_out_prelabels:
        message = f"has unchecked predictions as labels, so it belongs in train. {remedy}"
        state.findings.append(Finding("guess-held-out", "warning", tuple(held_out_prelabels), message))


def get_effective_split(photo: Sample) -> str:
    """Return train for a pre-labelled photo in val or test: predictions are not ground truth."""
    return "train" if photo.guessed and photo.split in ("val", "test") else photo.split
