"""Open a native or external dataset read-only."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from datatools.core.dataset import Dataset, Sample
from datatools.core.display import Displayable
from datatools.core.findings import Finding
from datatools.core.settings import Settings
from datatools.formats.shape_validation import ShapeRules
from datatools.ingest.discovery import locate_dataset
from datatools.ingest.in_place import read_in_place
from datatools.ingest.sources import open_source
from datatools.io.files import StrPath
from datatools.report.notebook import NotebookDataset
from datatools.store.filters import iter_usable_images
from datatools.store.history import find_head_commit
from datatools.store.manifest import is_dataset
from datatools.store.transaction import open_for_reading

NATIVE_FORMAT = "datatools"


@dataclass(frozen=True)
class OpenedDataset(Displayable):
    root: Path  # the base of the relative paths in samples and findings
    dataset: Dataset  # the usable images; `findings` name the others
    findings: list[Finding]
    format: str
    settings: Settings = field(default_factory=Settings)


@contextmanager
def open_dataset(data: StrPath | None = None) -> Iterator[OpenedDataset]:
    """Read a datatools dataset, or any directory or YAML file that `convert` reads.

    Image paths are valid inside the block: commands that would change the dataset are refused,
    and repaired images are kept in a temporary directory.
    """
    with stream_dataset(data) as (opened, images):
        samples = sorted(images, key=lambda s: s.name) if opened.format == NATIVE_FORMAT else images
        names, commit = opened.dataset.names, opened.dataset.commit
        yield replace(opened, dataset=NotebookDataset(names, tuple(samples), commit))


@contextmanager
def stream_dataset(data: StrPath | None) -> Iterator[tuple[OpenedDataset, Iterable[Sample]]]:
    """Like `open_dataset`, but yield the images as a separate, lazy iterable.

    The findings are complete once that iterable is exhausted.
    """
    path = locate_dataset(data)
    yaml_match = re.fullmatch(r"data\.yaml|fold(\d+)\.yaml", path.name)
    root = path.parent if yaml_match else path
    if not is_dataset(root):
        with open_source(path) as source, read_in_place(source, ShapeRules()) as (dataset, ingestion):
            opened = OpenedDataset(source.tree.root, dataset, ingestion.findings, source.source.format)
            yield opened, dataset.samples
        return
    with open_for_reading(root) as (state, photos):
        images = iter_usable_images(state, photos)
        dataset = Dataset(state.names, (), find_head_commit(root))
        opened = OpenedDataset(root, dataset, state.findings, NATIVE_FORMAT, state.settings)
        yield (opened, _apply_fold(images, int(yaml_match[1])) if yaml_match and yaml_match[1] else images)


def _apply_fold(images: Iterable[Sample], fold: int) -> Iterator[Sample]:
    """Set train or val for `fold`. Each photo in `images` must precede its variants."""
    held_out = False
    for image in images:
        held_out = held_out if image.variant else image.fold == fold
        if not (held_out and image.guessed):
            yield msgspec.structs.replace(image, split="val" if held_out else "train")
