"""The `qa` command."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from datatools.checks.issues import Issue
from datatools.checks.options import Detector, validate_imgsz
from datatools.checks.registry import get_finding_priority
from datatools.checks.runner import CheckRunner, create_ingest_issues
from datatools.commands.qa.report import write_report
from datatools.core.display import Displayable
from datatools.core.errors import FileError, UsageError
from datatools.core.findings import SEVERITIES, Finding
from datatools.formats.autodetect import NoLabelsError
from datatools.ingest.discovery import locate_dataset
from datatools.ingest.loader import NATIVE_FORMAT, OpenedDataset, open_dataset
from datatools.ingest.unlabelled import UNLABELLED_FORMAT, open_unlabelled_photos
from datatools.io.file_index import build_file_index
from datatools.io.files import StrPath
from datatools.store.dismissals import read_dismissed

_VERDICTS = {
    "error": "Fix this dataset before you train on it or trust its scores.",
    "warning": "This dataset can be used, but some things deserve a look.",
    "note": "This dataset is ready to use.",
}
_UNLABELLED_VERDICTS = {
    "error": "Some of these photos cannot be used as they are.",
    "warning": "Some of these photos deserve a look before you label them.",
    "note": "These photos are ready to label.",
}


@dataclass(frozen=True)
class QaResult(Displayable):
    data: Path
    report: Path | None
    verdict: str
    images: int  # usable images; `findings` lists the rest
    boxes: int
    errors: int
    warnings: int
    notes: int
    dismissed: int  # number of findings omitted because they were dismissed in `review`
    findings: list[Finding]  # most urgent first


def qa(
    data: StrPath | None = None,
    *,
    report: StrPath | None = "qa.html",
    imgsz: int = 640,
    detector: Detector | None = None,
) -> QaResult:
    """Check the labels, images and splits of a dataset, of any directory that `convert` reads, or
    of a directory of unlabelled photos.

    `data` is not modified. An HTML report is written unless `report` is None. Boxes are checked at
    the training size `imgsz`. A `detector` also flags labels that it confidently contradicts.
    """
    if report is not None and Path(report).suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report must be an HTML file name, such as qa.html, got {report}.")
    validate_imgsz(imgsz)
    with _open_data(locate_dataset(data)) as opened:
        dataset = opened.dataset
        dismissed_keys = read_dismissed(opened.root) if opened.format == NATIVE_FORMAT else frozenset()
        all_issues = sorted(_run_checks(opened, imgsz, detector), key=lambda issue: get_finding_priority(issue.finding))
        keyed_issues = (replace(issue, finding=issue.to_keyed_finding()) for issue in all_issues)
        issues = [issue for issue in keyed_issues if issue.finding.key not in dismissed_keys]
        findings, dismissed_count = ([issue.finding for issue in issues], len(all_issues) - len(issues))
        verdicts = _UNLABELLED_VERDICTS if opened.format == UNLABELLED_FORMAT else _VERDICTS
        verdict = verdicts[findings[0].severity if findings else "note"]
        report_path = None
        try:
            if report is not None:
                report_path = write_report(report, opened, issues, verdict, imgsz, dismissed_count)
        except FileError as error:  # still return the findings
            findings.insert(0, Finding("report-not-written", "error", (), str(error)))
    box_count = sum(len(sample.class_ids) for sample in dataset.without_tiles().samples)
    counts = Counter(finding.severity for finding in findings)
    errors, warnings, notes = (counts[severity] for severity in SEVERITIES)
    image_count = len(dataset.samples)
    return QaResult(
        opened.root, report_path, verdict, image_count, box_count, errors, warnings, notes, dismissed_count, findings
    )


@contextmanager
def _open_data(path: Path) -> Iterator[OpenedDataset]:
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(open_dataset(path))
        except NoLabelsError:
            if not (path.is_dir() and build_file_index(path).list_images()):
                raise
            opened = None
        yield (opened if opened and _has_labels(opened) else stack.enter_context(open_unlabelled_photos(path)))


def _has_labels(opened: OpenedDataset) -> bool:
    """Rule out a directory of photos that a stray JSON file made autodetection read as labelme."""
    kinds = {finding.kind for finding in opened.findings} - {"other-files", "not-labelme"}
    return bool(opened.dataset.samples) or kinds != {"unlabelled-image"}


def _run_checks(opened: OpenedDataset, imgsz: int, detector: Detector | None) -> Iterator[Issue]:
    is_labelled = opened.format != UNLABELLED_FORMAT
    if detector and not is_labelled:
        raise UsageError(f"{opened.root} has no labels for --model to check. Omit --model.")
    checks = CheckRunner(opened.dataset, opened.settings, imgsz)
    yield from create_ingest_issues(opened.findings)
    yield from checks.check_images()
    yield from checks.check_labels() if is_labelled else ()
    yield from checks.check_duplicates()
    yield from checks.check_with_model(detector) if detector else ()
