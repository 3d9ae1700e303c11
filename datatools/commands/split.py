"""The `split` command."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from msgspec.structs import replace

from datatools.augmentation.update import apply_settings
from datatools.core.dataset import UNSPLIT, count_by_split
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.settings import SplitSettings
from datatools.ingest.discovery import locate_native_dataset
from datatools.io.files import StrPath
from datatools.splitting.assignment import parse_ratio
from datatools.splitting.update import SplitAssigner, resolve_split_settings
from datatools.store.transaction import open_transaction

MAX_FOLDS = 100


@dataclass(frozen=True)
class SplitResult(Displayable):
    data: Path
    photos: dict[str, int]  # by split
    images: dict[str, int]
    folds: dict[str, int]  # number of validation photos, by the fold's YAML file name
    findings: list[Finding]


def split(
    data: StrPath | None = None,
    *,
    ratio: str | Sequence[float] | None = None,
    group_by: str | None = None,
    folds: int | None = None,
    seed: int | None = None,
    reshuffle: bool = False,
    freeze_test: bool | None = None,
) -> SplitResult:
    """Assign the photos to train, val and test, by default 7:2:1, stratified by class.

    Each scene (duplicates, video frames, overlapping views) and each group stays in one split.
    `group_by` is "folder", a regular expression whose match in a photo's name is the group key, or
    "" for none. Omitted options keep their previous values. Photos keep their split, except that
    leaking ones move to train; a new ratio, seed or grouping, or `reshuffle`, reassigns all. With
    `freeze_test`, later photos go to train and val only. `folds` writes that many YAML files for
    cross-validation, and leaves the split unchanged unless `ratio` is also given.
    """
    if (seed or 0) < 0 or (folds is not None and not 2 <= folds <= MAX_FOLDS):
        raise UsageError(f"--folds must be 2 to {MAX_FOLDS}, and --seed must be 0 or more.")
    weights = None if ratio is None else parse_ratio(ratio)
    root = locate_native_dataset(data)
    with open_transaction(root) as transaction:
        state, settings = transaction.state, transaction.state.settings
        splitter = SplitAssigner(state.names, transaction.photos)
        old = resolve_split_settings(transaction.photos, settings)
        if weights or not folds or freeze_test is not None:
            new = _override_settings(old, weights, seed, group_by)
            new = new if freeze_test is None else replace(new, frozen_test=freeze_test)
            if reason := "--reshuffle was given" if reshuffle else _describe_change(old, new):
                new = splitter.reassign_split(new, reason)
            else:
                new = splitter.repair_split(new)
            # Store no ratio for a source's predefined split, since more of it may be imported.
            if new != old or reason or not any(p.split != UNSPLIT for p in transaction.photos):
                settings = replace(settings, split=new)
        if folds or settings.folds:
            old_folds = settings.folds or replace(settings.split or old, shares=(), frozen_test=False)
            new_folds = _override_settings(old_folds, (1,) * folds if folds else None, seed, group_by)
            keep = new_folds == old_folds and not (reshuffle and folds)
            splitter.assign_folds(new_folds, keep=keep, repair=True)
            settings = replace(settings, folds=new_folds)
        photos, findings = splitter.get_photos(), list(dict.fromkeys(splitter.findings))
        photos, variant_findings = apply_settings(transaction, photos, settings)
        usable = [photo for photo in photos if photo.usable]
        photo_counts = count_by_split(usable)
        summary = ", ".join(f"{photo_count:,} in {name}" for name, photo_count in photo_counts.items())
        transaction.commit(photos, "split", summary, settings=settings)

    image_counts = count_by_split(photo for photo in usable for i in (photo, *photo.variants) if i.usable)
    fold_sizes = Counter(photo.fold for photo in usable if folds and photo.fold and not photo.guessed)
    by_fold = {f"fold{fold}.yaml": fold_sizes[fold] for fold in sorted(fold_sizes)}
    return SplitResult(root, photo_counts, image_counts, by_fold, state.findings + findings + variant_findings)


def _override_settings(
    old: SplitSettings, weights: tuple[int, ...] | None, seed: int | None, group_by: str | None
) -> SplitSettings:
    return replace(
        old,
        shares=weights or old.shares,
        seed=old.seed if seed is None else seed,
        group_by=old.group_by if group_by is None else group_by or None,
    )


def _describe_change(old: SplitSettings, new: SplitSettings) -> str:
    """Return why the photos must be reassigned, or "". 7:2:1 and 70:20:10 compare equal."""
    pairs = zip_longest(old.shares, new.shares, fillvalue=0)
    changed = {
        "ratio": any(old_weight * sum(new.shares) != new_weight * sum(old.shares) for old_weight, new_weight in pairs),
        "seed": old.seed != new.seed,
        "grouping": old.group_by != new.group_by,
    }
    return next((f"the {name} is new" for name, differs in changed.items() if differs), "")
