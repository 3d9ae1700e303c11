"""`datatools tile`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import DataOption, JsonOption, SchedulerOption, print_line, run_command
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.commands.tile import TileResult


def tile(
    data: DataOption = None,
    size: Annotated[int | None, typer.Option(metavar="N", help="A tile's side in pixels. Default: 640.")] = None,
    overlap: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Overlap as a fraction of a tile's side. Default: 0.2.")
    ] = None,
    empty: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Fraction of the empty tiles to keep. Default: 0.2.")
    ] = None,
    remove: Annotated[bool, typer.Option("--remove", help="Delete all tiles.")] = False,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Cut large photos into overlapping tiles to train on.

    The photos are kept, and their tiles are updated with them. A rerun reuses the previous options.

    Example: datatools tile --size 640
    """
    run_command(
        lambda: datatools.tile(data, size=size, overlap=overlap, empty=empty, remove=remove),
        _print_tile_result,
        as_json,
        scheduler=scheduler,
    )


def _print_tile_result(result: TileResult) -> None:
    summary = f"{result.data.name} has {pluralize(result.images, 'image')}"
    if result.settings is None:
        print_line(f"{summary}, and no tiles.")
        return
    print_line(
        f"{pluralize(result.tiles, 'tile')} of {result.settings.size} px from"
        f" {result.tiled_photos:,}"
        f" of {pluralize(result.photos, 'photo')}; {result.empty_tiles:,} show no object."
    )
    print_line(f"{summary} ({result.made:,} new).")
