"""Options, printing and exit statuses that all commands share."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, redirect_stdout
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Annotated, NoReturn, Protocol, TypeVar

import typer

from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding, Severity, sort_by_severity
from datatools.core.text import pluralize

DataOption = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The dataset. Default: this directory or the only one in it.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]
BoxFormatOption = Annotated[
    str | None, typer.Option(metavar="xywh|xyxy|cxcywh", help="The coordinate format of the source's boxes.")
]
PruneOption = Annotated[bool, typer.Option("--prune", help="Remove photos deleted from the source.")]
PreferOption = Annotated[
    str | None, typer.Option(metavar="source|dataset", help="Which to keep where a photo has changed in both.")
]
RestoreOption = Annotated[bool, typer.Option("--restore", help="Restore deleted images and corrupt label files.")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Process the photos on a Dask cluster.")]

_MAX_REMEDIES = 8
_MAX_LISTED_FILES = 6
_TRUNCATED_FILE_COUNT = 2  # files listed if there are more than `_MAX_LISTED_FILES`
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


class HasFindings(Protocol):
    @property
    def findings(self) -> Sequence[Finding]: ...


Result = TypeVar("Result", bound=HasFindings)


def run_command(
    command: Callable[[], Result],
    print_result: Callable[[Result], None],
    as_json: bool,
    *,
    scheduler: str | None = None,
    fail_on: Sequence[Severity] = ("error",),
) -> NoReturn:
    """Call `command`, print its findings and call `print_result` (or print JSON), then exit."""
    from datatools.runtime.parallel import cluster

    try:
        # Keep other libraries' output out of --json.
        with redirect_stdout(sys.stderr), cluster(scheduler) if scheduler else nullcontext():
            result = command()
    except DatatoolsError as error:
        _exit_with_error(str(error), as_json, 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        remedy = "Check the path, its permissions and the free disk space, then run it again."
        _exit_with_error(f"{prefix}{error.strerror or error}. {remedy}", as_json, 1)
    if as_json:
        _print_json(result)
    else:
        _print_findings(result.findings)
        print_result(result)
    raise typer.Exit(int(any(finding.severity in fail_on for finding in result.findings)))


def _exit_with_error(message: str, as_json: bool, status: int) -> NoReturn:
    if as_json:
        _print_json({"findings": [Finding("failed", "error", (), _escape_controls(message))]})
    else:
        typer.echo(f"{typer.style('error', fg='red')}: {_escape_controls(message)}", err=True)
    raise typer.Exit(status)


def _print_json(value: object) -> None:
    import json

    import msgspec

    serializable = msgspec.to_builtins(value, enc_hook=_to_builtin, str_keys=True)
    # ASCII output decodes identically in every locale.
    sys.stdout.write(json.dumps(serializable) + "\n")


def _to_builtin(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _escape_controls(text: str) -> str:
    """Escape control characters, so that file and class names cannot inject terminal sequences."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def print_line(text: str = "") -> None:
    typer.echo(_escape_controls(text))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print columns right-aligned, except the first, without wrapping or truncation."""
    from rich.cells import cell_len

    lines = [
        [f"{cell:,}" if isinstance(cell, int) else _escape_controls(str(cell)) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for index, line in enumerate(lines):
        pads = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = [line[0] + pads[0], *map(str.__add__, pads[1:], line[1:])]
        typer.secho("  ".join(cells).rstrip(), bold=index == 0)


def _print_findings(findings: Sequence[Finding]) -> None:
    """Print one line for each distinct severity, kind and remedy."""
    for (severity, kind), group in groupby(sort_by_severity(findings), lambda f: (f.severity, f.kind)):
        by_remedy: dict[str, list[Finding]] = {}
        for finding in group:
            by_remedy.setdefault(_extract_remedy(finding.message), []).append(finding)
        label = typer.style(severity, fg=_COLOURS[severity])
        causes = list(by_remedy.values())
        for cause in causes[:_MAX_REMEDIES]:
            typer.echo(f"{label}: {_escape_controls(_format_group(cause))}")
        if omitted_count := sum(map(len, causes[_MAX_REMEDIES:])):
            typer.echo(f"{label}: {omitted_count:,} more of kind {kind}, with other remedies in --json")
    if findings:
        print_line()


def _extract_remedy(message: str) -> str:
    """Return the last of several sentences, without its numbers unless it contains an option."""
    _, separator, last = message.rpartition(". ")
    return "" if not separator else last if "--" in last else re.sub(r"[\d.,]*\d", "", last)


def _format_group(findings: Sequence[Finding]) -> str:
    first = findings[0]
    files = tuple(dict.fromkeys(file for finding in findings for file in finding.files))
    listed_count = len(files) if len(files) <= _MAX_LISTED_FILES else _TRUNCATED_FILE_COUNT
    if all(finding.message == first.message for finding in findings):
        return replace(first, files=files).format_line(listed_count)
    if listed_count == len(files) > len(first.files):
        summary = f"{len(findings) - 1:,} more in {', '.join(files[len(first.files) :])}"
    else:
        summary = f"{len(findings):,} findings" + f" in {pluralize(len(files), 'file')}" * bool(files)
    return f"{first.format_line(listed_count)} ({summary}; see --json)"
