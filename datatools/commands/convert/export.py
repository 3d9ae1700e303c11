"""Export a source to another tool's annotation format."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.settings import SourceSettings
from datatools.formats.export import write_format
from datatools.formats.registry import EXPORT_FORMATS
from datatools.ingest.classes import check_class_names
from datatools.ingest.in_place import read_in_place
from datatools.ingest.options import IngestOptions
from datatools.ingest.sources import OpenedSource
from datatools.io import journal
from datatools.io.file_index import is_empty_directory
from datatools.io.journal import METADATA_DIRECTORY
from datatools.io.locking import acquire_lock
from datatools.merge.results import ConvertResult, report_no_photos
from datatools.runtime.parallel import reuse_process_pool
from datatools.store.history import HISTORY_DIRECTORY

_JOURNAL_PATH = f"{METADATA_DIRECTORY}/export.json"


def export_source(
    opened: OpenedSource, output_directory: Path, format_name: str, options: IngestOptions
) -> ConvertResult:
    if format_name not in EXPORT_FORMATS:
        raise UsageError(f"--to must be one of yolo, {', '.join(EXPORT_FORMATS)}; got '{format_name}'.")
    if journal.replay_journal(output_directory.resolve(), _JOURNAL_PATH):
        shutil.rmtree(output_directory / METADATA_DIRECTORY)
        raise DatatoolsError(f"The interrupted export in {output_directory} is now finished. Empty it to rerun.")
    if not is_empty_directory(output_directory):
        raise DatatoolsError(f"{output_directory} is not empty. --to {format_name} requires a new or empty directory.")
    if EXPORT_FORMATS[format_name].supports_prelabels:
        options = replace(options, trust_guesses=True)
    rules, class_names = (options.build_rules(SourceSettings(), opened.source), tuple(options.classes or ()))
    process_pool = reuse_process_pool(len(opened.source.readers))
    with process_pool, read_in_place(opened, rules, class_names) as (dataset, ingestion):
        findings = ingestion.findings + check_class_names(ingestion, options.renames)
        if dataset.samples:
            with _stage_output(output_directory.resolve()) as staging_directory:
                findings += write_format(dataset, staging_directory, format_name)
        else:
            findings.append(report_no_photos())
    image_count = len(dataset.samples)
    return ConvertResult(
        output_directory,
        opened.source.format,
        dataset.names,
        ingestion.build_summary(),
        image_count,
        None,
        None,
        findings,
    )


@contextmanager
def _stage_output(output_directory: Path) -> Iterator[Path]:
    """Yield a staging directory whose contents move to `output_directory` atomically on success."""
    existed = output_directory.exists()  # never replace it: it may be a mount point or the working directory
    work_directory = (
        output_directory / METADATA_DIRECTORY
        if existed
        else output_directory.with_name(f".{output_directory.name}.partial")
    )
    staging_directory = work_directory / "stage-export"
    with acquire_lock(work_directory / "lock", output_directory, exclusive=True):
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        try:
            yield staging_directory
            if existed:
                names = sorted(os.listdir(staging_directory))
                journal.apply_moves(
                    output_directory,
                    [(f"{METADATA_DIRECTORY}/{staging_directory.name}/{n}", n) for n in names],
                    _JOURNAL_PATH,
                )
            else:
                staging_directory.replace(output_directory)
        finally:
            if not (output_directory / _JOURNAL_PATH).exists():
                shutil.rmtree(staging_directory, ignore_errors=True)
    if not (output_directory / HISTORY_DIRECTORY).exists():  # a fully undone dataset still has its history there
        shutil.rmtree(work_directory, ignore_errors=True)
