"""`datatools fix` and `datatools review`."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import DataOption, JsonOption, SchedulerOption, print_line, run_command
from datatools.cli.model_options import load_optional_detector
from datatools.cli.qa import ModelOption, TrainingSizeOption
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.commands.fix.command import FixResult
    from datatools.commands.fix.removal import DroppedItem
    from datatools.webui.command import ReviewServer

_MAX_ITEMS_PER_KIND = 4


def fix(
    data: DataOption = None,
    drop: Annotated[
        list[str] | None, typer.Option(metavar="KIND", help="Drop what this kind of finding flags. Repeatable.")
    ] = None,
    rename: Annotated[
        list[str] | None, typer.Option(metavar="OLD=NEW", help="Rename or merge a class. Repeatable.")
    ] = None,
    drop_class: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Remove a class and its objects. Repeatable.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")] = False,
    imgsz: TrainingSizeOption = 640,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Drop what qa finds, and rename or drop classes.

    \b
    Example: datatools fix --drop copies --drop blurred-image --dry-run
    """
    renames = {old: new for old, _, new in (pair.partition("=") for pair in rename or ())}
    run_command(
        lambda: datatools.fix(
            data, drop=drop or (), rename=renames, drop_class=drop_class or (), dry_run=dry_run, imgsz=imgsz
        ),
        _print_fix_result,
        as_json,
        scheduler=scheduler,
    )


def _print_fix_result(result: FixResult) -> None:
    renamed, dropped = ("Would rename", "Would drop") if result.dry_run else ("Renamed", "Dropped")
    for change in result.classes:
        objects = pluralize(change.objects, "object")
        if change.new:
            print_line(f"{renamed} '{change.old}' to '{change.new}': {objects}")
        else:
            print_line(f"{dropped} the class '{change.old}': {objects}")
    by_kind: dict[str, list[DroppedItem]] = {}
    for item in result.dropped:
        by_kind.setdefault(item.kind, []).append(item)
    for kind, items in by_kind.items():
        print_line(f"{dropped} {pluralize(len(items), 'object' if items[0].object else 'photo')} for {kind}:")
        for item in items[:_MAX_ITEMS_PER_KIND]:
            detail = f", object {item.object}" if item.object else ""
            print_line(f"  {item.file}{detail}" + f" (kept {item.kept})" * bool(item.kept))
        if len(items) > _MAX_ITEMS_PER_KIND:
            print_line(f"  and {len(items) - _MAX_ITEMS_PER_KIND:,} more; --json lists all")
    if not result.summary:
        print_line("There is nothing to change.")
    elif result.dry_run:
        print_line(f"{pluralize(result.photos, 'photo')} would be left. Nothing was changed.")
    else:
        print_line(f"The dataset has {pluralize(result.photos, 'photo')}. To revert: datatools undo")


def review(
    prelabels: Annotated[Path | None, typer.Argument(help="Also review the pre-labels in this directory.")] = None,
    data: DataOption = None,
    model: ModelOption = None,
    imgsz: TrainingSizeOption = 640,
    port: Annotated[int | None, typer.Option(help="Default: a port specific to the dataset.")] = None,
    browser: Annotated[bool, typer.Option(help="Open the page, if run in a terminal.")] = True,
    as_json: JsonOption = False,
) -> None:
    """Review findings and correct labels in a browser.

    \b
    Example: datatools review --model runs/mbav
    Example: datatools review prelabels/
    """
    with ExitStack() as stack:

        def start_server() -> ReviewServer:
            detector = load_optional_detector(model)
            server = datatools.review(prelabels, data, detector=detector, imgsz=imgsz, port=port)
            stack.enter_context(server)
            stack.callback(_serve_review, server, browser and not as_json)  # runs after the URL is printed
            return server

        run_command(start_server, _print_review_url, as_json, fail_on=())


def _print_review_url(result: ReviewServer) -> None:
    print_line(f"Reviewing {result.data.name} at {result.url}")
    print_line("Only this machine can open it. Press Ctrl-C to stop.")


def _serve_review(server: ReviewServer, open_browser: bool) -> None:
    sys.stdout.flush()
    # Without a display, a text-mode browser would take over the terminal.
    has_display = sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())
    if open_browser and has_display and sys.stdout.isatty():
        typer.launch(server.url)
    server.wait()
