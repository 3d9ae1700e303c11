"""Steps shared by all writers: copying each image and writing its label file."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.formats import lineage
from datatools.io.files import StrPath
from datatools.runtime.parallel import parallel_map

Result = TypeVar("Result")

DECIMALS = 4  # for pixel coordinates

_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\ufffe\uffff]")


def get_image_filename(sample: Sample) -> str:
    return sample.name + os.path.splitext(sample.path)[1]


def round_values(values: Iterable[float], decimals: int = DECIMALS) -> list[float]:
    """Round half up; several times faster than `round(value, decimals)`."""
    scale = 10.0**decimals
    return [(value * scale + 0.5) // 1 / scale for value in values]


def write_file(path: StrPath, data: bytes) -> None:
    if not os.path.isdir(directory := os.path.dirname(path)):
        os.makedirs(directory, exist_ok=True)
    with open(path, "wb") as file:
        file.write(data)


def export_samples(
    dataset: Dataset, directory: Path, image_subdir: str, export_labels: Callable[[Sample], Result]
) -> Iterator[Result]:
    """Copy each image to `image_subdir` (may contain `{split}`); yield `export_labels(sample)`."""
    for split in dataset.splits:
        (directory / image_subdir.format(split=split)).mkdir(parents=True, exist_ok=True)
    export_sample = partial(_export_sample, directory.resolve(), image_subdir, export_labels)
    return parallel_map(export_sample, dataset.samples, "Writing", python_bound=True)


def write_class_list(dataset: Dataset, directory: Path) -> None:
    write_file(directory / lineage.CLASS_LIST_FILE, "".join(f"{name}\n" for name in dataset.names).encode())


def report_samples(samples: list[Sample], kind: str, message: str) -> list[Finding]:
    files = tuple(sample.file or get_image_filename(sample) for sample in samples)
    return [Finding(kind, "note", files, message)] if files else []


def report_omitted_variants(dataset: Dataset) -> list[Finding]:
    """Report the variants that an export for a labelling tool omits."""
    message = (
        "variants and tiles are left out, so that each photo is corrected once. Corrections"
        " propagate to them when you convert the export back into its dataset."
    )
    return report_samples([s for s in dataset.samples if s.variant], "variants-left-out", message)


def reject_control_characters(dataset: Dataset) -> None:
    for name in (*dataset.names, *(sample.name for sample in dataset.samples)):
        if _CONTROL_CHARACTER.search(name):
            raise DatatoolsError(f"This format cannot hold the control character in {name!r}. Rename it.")


def _export_sample(
    directory: Path, image_subdir: str, export_labels: Callable[[Sample], Result], sample: Sample
) -> Result:
    subdir = image_subdir.format(split=sample.split)
    shutil.copyfile(sample.path, f"{directory}/{subdir}/{get_image_filename(sample)}")
    return export_labels(sample)
