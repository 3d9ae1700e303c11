"""The `augment` command: offline augmentation."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from datatools.augmentation.albumentations_pipeline import read_pipeline
from datatools.augmentation.update import apply_settings
from datatools.core.dataset import UNSPLIT
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.settings import AugmentSettings
from datatools.core.text import pluralize
from datatools.ingest.discovery import locate_native_dataset
from datatools.io.files import StrPath
from datatools.store.transaction import open_transaction

MAX_FACTOR = 1000


@dataclass(frozen=True)
class AugmentResult(Displayable):
    data: Path
    photos: int
    tiles: int
    images: int  # photos, tiles and variants
    made: int  # variants made by this call
    findings: list[Finding]


def augment(
    data: StrPath | None = None,
    *,
    factor: int = 5,
    only: str | None = None,
    pipeline: StrPath | None = None,
    seed: int = 0,
) -> AugmentResult:
    """Generate `factor - 1` augmented variants of each photo, replacing any existing ones.

    The transforms are the MBAV paper's, or those of the saved albumentations `pipeline`. With
    `only="train"`, val and test are not augmented. For a tiled photo, its tiles are augmented.
    """
    if not 1 <= factor <= MAX_FACTOR or seed < 0:
        raise UsageError(
            f"--factor must be 1 (no variants) to {MAX_FACTOR} and --seed 0 or more, got {factor} and {seed}."
        )
    if only not in (None, "train"):
        raise UsageError(f"--only must be 'train', got '{only}'.")
    root = locate_native_dataset(data)
    augment_settings = AugmentSettings(factor, seed, only, read_pipeline(Path(pipeline)) if pipeline else None)
    with open_transaction(root) as transaction:
        state = transaction.state
        settings = msgspec.structs.replace(state.settings, augment=augment_settings)
        photos, findings = apply_settings(
            transaction, transaction.photos, settings, revive=lambda image: not image.is_tile
        )
        created_count = sum(transaction.stage.contains_path(v.path) for photo in photos for v in photo.variants)
        if not created_count and any(finding.kind == "pipeline-failed" for finding in findings):
            photos = transaction.photos  # the pipeline failed, so keep the existing variants
        else:
            summary = f"factor {factor}: {pluralize(created_count, 'variant')} made"
            transaction.commit(photos, "augment", summary, settings=settings)
    photos = [photo for photo in photos if photo.usable]
    if only and any(photo.split == UNSPLIT for photo in photos):
        message = "Unsplit photos were augmented too; `split` keeps only the variants in train."
        findings.append(Finding("not-split", "note", (), message))
    image_count = sum(image.usable for photo in photos for image in (photo, *photo.variants))
    tile_count = sum(image.usable and image.is_tile for photo in photos for image in photo.variants)
    return AugmentResult(root, len(photos), tile_count, image_count, created_count, state.findings + findings)
