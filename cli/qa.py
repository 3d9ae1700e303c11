"""The `qa` command."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import datatools
from datatools.cli.common import DataOption, JsonOption, SchedulerOption, print_line, run_command
from datatools.cli.model_options import load_optional_detector
from datatools.core.findings import SEVERITIES
from datatools.core.shell_quoting import quote_argument
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.commands.qa.command import QaResult

ModelOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Also flag labels that this model contradicts.")]
TrainingSizeOption = Annotated[int, typer.Option(help="The training size at which boxes are checked.")]


def qa(
    data: DataOption = None,
    report: Annotated[Path, typer.Option(metavar="FILE.html", help="The page to write.")] = Path("qa.html"),
    model: ModelOption = None,
    imgsz: TrainingSizeOption = 640,
    fail_on: Annotated[
        Literal["error", "warning"], typer.Option(help="Exit with status 1 from this severity up.")
    ] = "error",
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check labels, images and splits, and write a report.

    \b
    Example: datatools qa --data out/ --fail-on warning
    """

    def run_qa() -> QaResult:
        return datatools.qa(data, report=report, imgsz=imgsz, detector=load_optional_detector(model))

    failing_severities = SEVERITIES[: SEVERITIES.index(fail_on) + 1]
    run_command(run_qa, partial(_print_qa_result, data), as_json, scheduler=scheduler, fail_on=failing_severities)


def _print_qa_result(data: Path | None, result: QaResult) -> None:
    from datatools.checks.registry import DROPPABLE_KINDS, DUPLICATE_KINDS

    severity_counts = (("error", result.errors), ("warning", result.warnings), ("note", result.notes))
    summary = ", ".join(pluralize(number, severity) for severity, number in severity_counts)
    print_line(f"Checked {pluralize(result.images, 'image')} with {pluralize(result.boxes, 'box')}: {summary}.")
    if result.dismissed:
        print_line(f"Not shown: {pluralize(result.dismissed, 'finding')} that you dismissed.")
    print_line(result.verdict)
    if result.report:
        print_line(f"Report: {result.report}")
    actionable = [f for f in result.findings if f.photos and f.severity != "note"]
    data_option = f" --data {quote_argument(data)}" if data else ""
    if actionable:
        print_line(f"To review them in your browser: datatools review{data_option}")
    # The user must choose which of the duplicates with conflicting labels to keep.
    conflicting = {photo for f in actionable if f.kind == "copies-disagree" for photo in f.photos}
    kinds = (f.kind for f in actionable if f.kind not in DUPLICATE_KINDS or conflicting.isdisjoint(f.photos))
    if kind := next(filter(DROPPABLE_KINDS.__contains__, kinds), None):
        print_line(f"To drop one kind: datatools fix{data_option} --drop {kind} --dry-run")
