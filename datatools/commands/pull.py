"""The `pull` command."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from datatools.core.errors import DatatoolsError
from datatools.core.statistics import compute_statistics
from datatools.formats import box_formats
from datatools.formats.yolo.class_lists import add_class_list
from datatools.hub import ned_dataset
from datatools.hub.download import download_snapshot, extract_snapshot
from datatools.ingest.loader import open_dataset
from datatools.ingest.options import IngestOptions
from datatools.ingest.sources import open_source
from datatools.io.files import StrPath
from datatools.io.tempdir import open_temp_directory
from datatools.merge.importer import import_source
from datatools.merge.results import ConvertResult


@dataclass(frozen=True)
class PullResult(ConvertResult):
    repo_id: str
    commit: str
    beside_paper: list[ned_dataset.CountComparison]  # for the defect set only


def pull(
    repo_id: str,
    out: StrPath | None = None,
    *,
    revision: str | None = None,
    box_format: str | None = None,
    prune: bool = False,
    prefer: str | None = None,
    restore: bool = False,
) -> PullResult:
    """Download a dataset repository, or "defects", and import it as a validated dataset in `out`.

    `out` defaults to the repository's name. `box_format`, `prune`, `prefer` and `restore` are
    as for `convert`.
    """
    parsed_box_format = box_formats.parse_box_format(box_format)
    options = IngestOptions(prefer=prefer, prune=prune, restore=restore, lenient=True, box_format=parsed_box_format)
    out = Path(repo_id.rpartition("/")[2] if out is None else out)
    repo_id = ned_dataset.REPO_ID if repo_id == ned_dataset.ALIAS else repo_id
    commit, snapshot = download_snapshot(repo_id, revision)
    with open_temp_directory() as directory:
        try:
            extraction_findings = extract_snapshot(snapshot, directory)
            if repo_id == ned_dataset.REPO_ID:
                add_class_list(directory, ned_dataset.BOX_COUNTS)
            with open_source(directory) as opened:
                settings = msgspec.structs.replace(opened.source.settings, pulled={repo_id: commit})
                findings = [*extraction_findings, *opened.source.findings]
                source = replace(opened.source, settings=settings, findings=findings)
                converted = import_source(
                    replace(opened, source=source, confined=True),
                    out,
                    label=repo_id,
                    location=repo_id,
                    options=options,
                    command="pull",
                )
        except DatatoolsError as error:
            # The temporary directory no longer exists when this message is shown.
            raise DatatoolsError(str(error).replace(str(directory), repo_id)) from error
    counts = []
    if repo_id == ned_dataset.REPO_ID and converted.images:
        with open_dataset(out) as imported:
            counts = ned_dataset.compare_with_paper(
                compute_statistics(imported.dataset.names, imported.dataset.photos().samples)
            )
        converted = replace(converted, findings=converted.findings + ned_dataset.check_counts(counts))
    return PullResult(**vars(converted), repo_id=repo_id, commit=commit, beside_paper=counts)
