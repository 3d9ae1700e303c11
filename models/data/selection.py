"""Selects the training and validation samples of a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from datatools.commands.split import split
from datatools.core.dataset import UNSPLIT, Dataset, Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.ingest.loader import open_dataset
from datatools.io.files import hash_bytes
from datatools.models.nets.papers import PAPERS, find_paper
from datatools.splitting.assignment import assign_splits


@dataclass(frozen=True)
class Selection:
    dataset: Dataset
    train: tuple[Sample, ...]
    val: tuple[Sample, ...]
    split_by_run: bool
    findings: list[Finding]
    outlines: bool = False  # whether masks are targets, as for a U-Net
    tile: int | None = None  # the side of the tiles in `train`

    @property
    def train_photos(self) -> tuple[Sample, ...]:
        """The original photos from which the images in `train` derive."""
        return self.dataset.subset("train").photos().samples

    def compute_digest(self) -> str:
        """Hash the class names, and the images, labels and splits that training uses."""
        parts = [
            [(s.digest, s.class_ids.tolist(), s.xyxy.round(2).tolist()) for s in samples]
            for samples in (self.train, self.val)
        ]
        if self.outlines:
            parts.append([(s.objects.compute_digest(), [], []) for s in (*self.train, *self.val)])
        return hash_bytes(msgspec.json.encode([self.dataset.names, parts]))


@contextmanager
def open_selection(data: Path, model: str, ratio: str | None, outlines: bool) -> Iterator[Selection]:
    """Open the dataset and hold its lock within the block.

    An unsplit dataset is split first, by default in the ratio of the model's paper.
    """
    ratio = ratio or PAPERS[find_paper(model) or "mbav"].ratio
    with open_dataset(data) as opened:
        if opened.format != "datatools" or opened.dataset.splits != (UNSPLIT,):
            yield select_samples(opened.dataset, ratio, opened.findings, outlines)
            return
    result = split(data, ratio=ratio)
    message = f"The dataset was not split, so it has now been split {ratio}."
    findings = [Finding("split", "note", (), message), *result.findings]
    with open_dataset(data) as opened:
        findings += [finding for finding in opened.findings if finding not in findings]
        yield select_samples(opened.dataset, ratio, findings, outlines)


def select_samples(dataset: Dataset, ratio: str, findings: list[Finding], outlines: bool) -> Selection:
    """Val holds only originals: variants would duplicate them at five times the cost."""
    findings = list(findings)
    train, val, duplicates = _partition_samples(dataset)
    split_by_run = not train or not val
    if split_by_run:
        dataset, split_findings = _split_in_memory(dataset, ratio)
        train, val, duplicates = _partition_samples(dataset)
        # The reader's train-is-val finding no longer applies.
        findings = [f for f in findings if f.kind != "train-is-val"] + split_findings
    if duplicates:
        message = f"Not validating on {pluralize(len(duplicates), 'photo')} that train also contains."
        findings.append(Finding("val-in-train", "warning", tuple(s.file for s in duplicates), message))
    # The U-Net's loader samples its own crops.
    source = dataset.without_tiles() if outlines else dataset.as_tiles()
    train = source.subset("train").samples
    for name, samples in (("train", train), ("val", val)):
        if not any(len(sample.class_ids) for sample in samples):
            raise DatatoolsError(
                f"The {name} split has no labels ({pluralize(len(samples), 'image')}). Label more "
                "photos or split again; `datatools qa` names label files that cannot be read."
            )
    return Selection(dataset, train, val, split_by_run, findings, outlines, source.tile)


def _partition_samples(dataset: Dataset) -> tuple[tuple[Sample, ...], tuple[Sample, ...], list[Sample]]:
    train, val = dataset.subset("train").samples, dataset.subset("val").photos().samples
    train_digests = {sample.digest for sample in train}
    return (
        train,
        tuple(s for s in val if s.digest not in train_digests),
        [s for s in val if s.digest in train_digests],
    )


def _split_in_memory(dataset: Dataset, ratio: str) -> tuple[Dataset, list[Finding]]:
    """Split the non-test samples into train and val. An existing test split is unchanged."""
    non_test = tuple(replace(s, split=UNSPLIT) for s in dataset.samples if s.split != "test")
    test = dataset.subset("test").samples
    ratio = ratio.rpartition(":")[0] if test else ratio
    assigned, findings = assign_splits(Dataset(dataset.names, non_test), ratio)
    message = (
        f"The dataset has no separate train and val splits, so this run splits it {ratio}. "
        "The dataset is unchanged; split.json in the run directory lists the photos."
    )
    findings = [Finding("split", "note", (), message), *findings]
    return Dataset(dataset.names, assigned.samples + test, dataset.commit), findings
