"""The `pick` command: active learning."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from datatools.active_learning.coreset import count_nearest, select_coreset
from datatools.active_learning.features import extract_features
from datatools.active_learning.filters import FilteredPool, filter_pool
from datatools.active_learning.uncertainty import Model, compute_uncertainty
from datatools.core.dataset import Sample
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.dedup.duplicates import open_search_pool
from datatools.formats.labelme.writer import encode_labelme_json
from datatools.ingest.discovery import find_local_datasets
from datatools.ingest.loader import open_dataset
from datatools.ingest.unlabelled import open_unlabelled_photos
from datatools.io.csv_writer import write_csv
from datatools.io.file_index import is_empty_directory, normalize_file_name
from datatools.io.files import StrPath, read_bytes, write_atomically
from datatools.store.manifest import is_dataset

REASONS_FILE = "picked.csv"
_MIN_WEIGHT = 0.05  # weight at zero uncertainty, since a confident model may still be wrong


@dataclass(frozen=True)
class Pick:
    file: str  # relative to both the source and `out`
    reason: str
    guesses: int  # number of predicted objects in its label file


@dataclass(frozen=True)
class PickResult(Displayable):
    out: Path
    data: Path | None  # the dataset that the photos were compared with
    photos: int  # in the source
    candidates: int  # eligible photos; `findings` lists the rest
    picks: list[Pick]  # best first
    findings: list[Finding]


def pick(
    source: StrPath,
    out: StrPath,
    *,
    count: int = 30,
    data: StrPath | None = None,
    detector: Model | None = None,
    seed: int = 0,
) -> PickResult:
    """Copy the `count` most informative photos of `source` to the new directory `out`.

    The selection is diverse relative to itself and to the dataset, which is optional and located as
    in other commands. It excludes blurred photos, duplicates and scenes that occur in val or test.
    With a `detector`, uncertain photos rank higher, and its predictions are written as pre-labels.
    """
    if count < 1 or seed < 0:
        raise UsageError(f"--count must be 1 or more and --seed 0 or more, got {count} and {seed}.")
    source, out = Path(source), Path(out)
    _validate_output_directory(source, out)
    with ExitStack() as stack:
        dataset = stack.enter_context(open_dataset(data)) if data or find_local_datasets() else None
        unlabelled = stack.enter_context(open_unlabelled_photos(source))
        labelled = dataset.dataset.photos().samples if dataset else ()
        stack.enter_context(open_search_pool([*unlabelled.dataset.samples, *labelled]))
        filtered = filter_pool(unlabelled.dataset.samples, labelled)
        reasons = _select_photos(filtered, count, detector, seed) if filtered.pool else {}
        picks = _write_selection(reasons, unlabelled.root, out, detector)
    findings = unlabelled.findings + filtered.findings
    if len(picks) < count:
        message = f"Only {len(picks):,} photos are eligible, but --count is {count:,}. Add photos."
        findings.append(Finding("too-few-photos", "warning", (), message))
    root = dataset.root if dataset else None
    return PickResult(out, root, len(unlabelled.dataset), len(filtered.pool), picks, findings)


def _validate_output_directory(source: Path, output_directory: Path) -> None:
    if output_directory.resolve().is_relative_to(source.resolve()):
        raise UsageError(f"{output_directory} is within the source {source}. Choose a directory outside it.")
    if any(map(is_dataset, output_directory.resolve().parents)):
        raise UsageError(f"{output_directory} is within a dataset. Choose a directory outside it.")
    if not is_empty_directory(output_directory):
        raise UsageError(f"{output_directory} is not empty. Choose a new or empty directory.")


def _select_photos(filtered: FilteredPool, count: int, model: Model | None, seed: int) -> dict[Sample, str]:
    """Select an uncertainty-weighted coreset, and map each of its photos to the reason."""
    pool = filtered.pool
    features = extract_features([*pool, *filtered.labelled])
    uncertainty = compute_uncertainty(model, pool) if model else None
    weights = np.ones(len(pool)) if uncertainty is None else np.sqrt(uncertainty) + _MIN_WEIGHT
    indices = list(islice(select_coreset(features, np.array(filtered.scenes), weights, seed), count))
    others = "any other picked or labelled one" if filtered.labelled else "any other picked one"
    reasons = {}
    for index, cluster_size in zip(indices, count_nearest(features, len(pool), indices).tolist(), strict=True):
        reason = f"stands for {pluralize(cluster_size, 'photo')}" if cluster_size > 1 else f"unlike {others}"
        if uncertainty is not None and (uncertain_count := round(uncertainty[index])):
            reason = f"the model is unsure of {pluralize(uncertain_count, 'object')}; {reason}"
        reasons[pool[index]] = reason
    return reasons


def _write_selection(reasons: dict[Sample, str], root: Path, output_directory: Path, model: Model | None) -> list[Pick]:
    """`output_directory` mirrors the source's subdirectories, which --group-by may need."""
    photos: Sequence[Sample] = list(reasons)
    # Predict before writing, so that a failure leaves no partial output.
    predictions = [model.predict_image(photo, model.read_pixels(photo))[0] if model else photo for photo in photos]
    stem_counts, picks = (Counter(normalize_file_name(os.path.splitext(photo.file)[0]) for photo in photos), [])
    for photo, prediction in zip(photos, predictions, strict=True):
        write_atomically(image_path := output_directory / photo.file, read_bytes(root / photo.file))
        if model and len(prediction.objects):
            stem = os.path.splitext(photo.file)[0]
            label_file = output_directory / f"{photo.file if stem_counts[normalize_file_name(stem)] > 1 else stem}.json"
            write_atomically(label_file, encode_labelme_json(prediction, model.names, image_path.name))
        picks.append(Pick(photo.file, reasons[photo], len(prediction.objects)))
    if picks:
        write_csv(output_directory / REASONS_FILE, [("photo", "reason"), *((p.file, p.reason) for p in picks)])
    return picks
