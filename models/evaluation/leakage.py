"""Data leakage: finds the photos that a model was trained on, their duplicates and scenes."""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError, UsageError
from datatools.dedup import Relation, compute_scene_ids, find_duplicates, match_signatures
from datatools.ingest.discovery import locate_dataset
from datatools.ingest.loader import open_dataset
from datatools.io.files import StrPath
from datatools.models.nets.model_file import ModelCard, find_run_dataset

# Photo digest to signature. A signature identifies duplicates of a photo that is unavailable.
Signatures = dict[str, bytes]


@dataclass(frozen=True)
class TrainingHistory:
    trained: Signatures
    validated: Signatures
    scenes: list[dict[str, int]] = field(default_factory=list)  # each model's `ModelCard.scenes`
    datasets: set[Path] = field(default_factory=set)  # which may still contain the photos

    @classmethod
    def from_models(cls, models: Iterable[tuple[Path, ModelCard]]) -> "TrainingHistory":
        """Return the union of the histories of `models`."""
        history = cls({}, {})
        for file, card in models:
            history.trained.update(card.get_signatures(card.trained_on))
            history.validated.update(card.get_signatures(card.validated_on))
            history.scenes.append(card.scenes)
            history.datasets.update(filter(None, [find_run_dataset(file.parent)]))
        return history

    @classmethod
    def from_splits(cls, dataset: Dataset) -> "TrainingHistory":
        """For an external detector, which is assumed to have used the current splits."""
        photos = (dataset.photos().subset(split).samples for split in ("train", "val"))
        trained, validated = ({s.digest: b"" for s in samples} for samples in photos)
        return cls(trained, validated)

    def get_scene(self, digest: str) -> Hashable:
        """A photo without a recorded scene is its own scene."""
        recorded = ((n, scene_ids[digest]) for n, scene_ids in enumerate(self.scenes) if digest in scene_ids)
        return next(recorded, digest)

    def is_outside_scenes(self, digest: str, scenes: set[Hashable]) -> bool:
        """Return whether every model's dataset had this photo, in a scene outside `scenes`."""
        return all(digest in scene_ids for scene_ids in self.scenes) and self.get_scene(digest) not in scenes


@dataclass(frozen=True)
class Leakage:
    """All keys and members are photo names."""

    scenes: dict[str, int]
    trained: set[str]  # training photos and their duplicates
    validated: set[str]  # validation photos and their duplicates
    in_trained_scenes: set[str]


def find_dataset(data: StrPath | None, model_file: Path | None) -> Path:
    """Locate the dataset as every command does, or fall back to the model's training dataset."""
    try:
        return locate_dataset(data)
    except UsageError:
        if data is None and model_file and (path := find_run_dataset(model_file.parent)):
            return path
        raise


def restore_run_splits(dataset: Dataset, history: TrainingHistory) -> Dataset:
    """If `dataset` lacks train and val splits, restore the run's. Unused photos become test."""
    if {"train", "val"} <= set(dataset.splits):
        return dataset
    roles = dict.fromkeys(history.validated, "val")
    roles |= dict.fromkeys(history.trained, "train")
    run_splits = {s.name: roles[s.digest] for s in dataset.photos().samples if s.digest in roles}
    has_holdout = "test" in dataset.splits or ("val" in dataset.splits and not run_splits)

    def get_split(sample: Sample) -> str:
        if sample.split == "test":
            return "test"
        return run_splits.get(sample.photo, sample.split if has_holdout else "test")

    return Dataset(dataset.names, tuple(replace(s, split=get_split(s)) for s in dataset.samples))


def find_leakage(dataset: Dataset, history: TrainingHistory) -> Leakage:
    photos = _apply_recorded_scenes(dataset.photos().samples, history)
    names = [photo.name for photo in photos]
    with ExitStack() as stack:
        all_photos = [*photos, *_load_missing_photos(photos, history, stack)]
        scenes = compute_scene_ids(all_photos)
        duplicates = _find_cross_split_duplicates(all_photos, scenes, history)
    available = {photo.digest for photo in all_photos}
    holdout = [index for index, photo in enumerate(photos) if photo.split in ("val", "test")]

    def match_photos(signatures: Signatures) -> tuple[set[int], set[int]]:
        """Return indices of `signatures`' photos or duplicates, and of views of missing photos."""
        # Signatures are coarse, so they are used only for photos whose pixels are unavailable.
        missing = ((signature, history.get_scene(key)) for key, signature in signatures.items() if key not in available)
        used_scenes = set(map(history.get_scene, signatures))
        queries = [index for index in holdout if not history.is_outside_scenes(photos[index].digest, used_scenes)]
        relations = match_signatures([photos[i] for i in queries], [scenes[i] for i in queries], missing)
        matches = list(zip(queries, relations, strict=True))
        same = {index for index, relation in matches if relation == Relation.SAME}
        same |= {index for index, photo in enumerate(all_photos) if photo.digest in signatures}
        same = same.union(*(group for group in duplicates if not same.isdisjoint(group)))
        return same, {index for index, relation in matches if relation == Relation.OVERLAPPING}

    def get_names(indices: Iterable[int]) -> set[str]:
        return {names[index] for index in indices if index < len(names)}

    trained, similar = match_photos(history.trained)
    used_scenes = {scenes[index] for index in trained | similar}
    same_scene = {index for index, scene in enumerate(scenes) if scene in used_scenes}
    for recorded in history.scenes:
        used_scenes = {recorded[key] for key in history.trained if key in recorded}
        same_scene |= {index for index, p in enumerate(photos) if recorded.get(p.digest) in used_scenes}
    validated, _ = match_photos(history.validated)
    return Leakage(dict(zip(names, scenes, strict=False)), *map(get_names, (trained, validated, same_scene)))


def _apply_recorded_scenes(photos: Sequence[Sample], history: TrainingHistory) -> Sequence[Sample]:
    """Prefer recorded scenes: a split may have divided a long scene that pixels would rejoin."""
    if not all(photo.scene for photo in photos):
        for recorded in history.scenes:
            if all(photo.digest in recorded for photo in photos):
                return [replace(photo, scene=recorded[photo.digest]) for photo in photos]
    return photos


def _load_missing_photos(photos: Sequence[Sample], history: TrainingHistory, stack: ExitStack) -> list[Sample]:
    """Load the photos of `history` that `photos` lacks, from the datasets that still exist."""
    missing = {*history.trained, *history.validated} - {photo.digest for photo in photos}
    loaded = []
    for path in sorted(history.datasets):
        if missing:
            with suppress(DatatoolsError, OSError):
                samples = stack.enter_context(open_dataset(path)).dataset.photos().samples
                loaded += [replace(photo, scene=0) for photo in samples if photo.digest in missing]
                missing -= {photo.digest for photo in loaded}
    return loaded


def _find_cross_split_duplicates(
    photos: Sequence[Sample], scenes: Sequence[int], history: TrainingHistory
) -> list[list[int]]:
    """Duplicates share a scene, so only scenes that span several splits are searched."""
    roles: dict[int, set[tuple[bool, bool]]] = {}
    for photo, scene in zip(photos, scenes, strict=True):
        role = photo.digest in history.trained, photo.digest in history.validated
        roles.setdefault(scene, set()).add(role)
    mixed = [index for index, scene in enumerate(scenes) if len(roles[scene]) > 1]
    groups = find_duplicates([photos[index] for index in mixed]).groups if mixed else []
    return [[mixed[index] for index in group] for group in groups]
