"""`datatools history` and `datatools undo`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import DataOption, JsonOption, print_line, run_command

if TYPE_CHECKING:
    from datatools.commands.history import HistoryEntry, HistoryResult, UndoResult

_MAX_LISTED_CHANGES = 20


def history(
    data: DataOption = None,
    clear: Annotated[bool, typer.Option("--clear", help="Delete the backups that `undo` needs.")] = False,
    keep: Annotated[int, typer.Option(metavar="N", help="With --clear, keep those of the last N changes.")] = 0,
    as_json: JsonOption = False,
) -> None:
    """List the changes made to a dataset.

    Example: datatools history
    """
    run_command(lambda: datatools.history(data, clear=clear, keep=keep), _print_history, as_json)


def _print_history(result: HistoryResult) -> None:
    if len(result.changes) > _MAX_LISTED_CHANGES:
        print_line(f"{len(result.changes) - _MAX_LISTED_CHANGES:,} earlier changes; --json lists all.")
    for change in result.changes[-_MAX_LISTED_CHANGES:]:
        state = " (reverted)" if change.undone else "" if change.can_undo else " (cleared)"
        print_line(f"{change.number:>4}  {change.time:%Y-%m-%d %H:%M}  {_format_change(change)}{state}")
    if result.freed:
        print_line(f"Freed {result.freed / 1e6:,.1f} MB.")
    if backup_bytes := sum(change.bytes for change in result.changes):
        print_line(f"Undo backups use {backup_bytes / 1e6:,.1f} MB. To delete them: datatools history --clear")
    elif not result.changes:
        print_line("No change is recorded yet.")


def undo(
    data: DataOption = None,
    force: Annotated[bool, typer.Option("--force", help="Revert even if its files were edited since.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Revert the last change to a dataset.

    Example: datatools undo
    """
    run_command(lambda: datatools.undo(data, force=force), _print_undo_result, as_json)


def _print_undo_result(result: UndoResult) -> None:
    print_line(f"Reverted change {result.change.number}: {_format_change(result.change)}")


def _format_change(change: HistoryEntry) -> str:
    return f"{change.command:<7}  {change.summary}"
