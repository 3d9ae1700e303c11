"""Export of a dataset in a registered format."""

from pathlib import Path

from datatools.core.dataset import Dataset
from datatools.core.findings import Finding
from datatools.formats import lineage
from datatools.formats.autodetect import read_source
from datatools.formats.registry import EXPORT_FORMATS
from datatools.io.file_index import build_file_index

WRITERS = {to: format.writers[to] for to, format in EXPORT_FORMATS.items()}


def write_format(dataset: Dataset, output_directory: Path, to: str) -> list[Finding]:
    findings = WRITERS[to](dataset, output_directory)
    lineage.write_lineage(dataset, output_directory, read_source(build_file_index(output_directory)))
    return findings
