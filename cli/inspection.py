"""`datatools inspect` and `datatools marker`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import JsonOption, SchedulerOption, print_line, run_command
from datatools.cli.model_options import DeviceOption, InputSizeOption
from datatools.cli.prediction import TileOption, TileSizeOption
from datatools.core.errors import UsageError
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.commands.marker import MarkerSheet
    from datatools.inspection.results import Inspection

_MAX_LISTED_PARTS, _MAX_REASON_LENGTH = 10, 150


def inspect(
    source: Annotated[Path, typer.Argument(metavar="SOURCE", help="A photo, a video or a directory of them.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="For the report and the tables.")],
    model: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="RUN|FILE", help="Find the objects with this model. Repeatable. Default: measure the labels."
        ),
    ] = None,
    mm_per_px: Annotated[
        str | None, typer.Option(metavar="N|FILE", help="The scale, or a table with the columns photo and mm_per_px.")
    ] = None,
    marker: Annotated[
        float | None, typer.Option(metavar="MM", help="Calibrate from markers with this side length.")
    ] = None,
    schedule: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="CSV or XLSX with part, class and count, or with x_mm, y_mm and tolerance_mm."
        ),
    ] = None,
    limit: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CLASS.SIZE=MM", help="The maximum length, width, max_width or area that passes. Repeatable."
        ),
    ] = None,
    part_by: Annotated[
        str | None, typer.Option(metavar="folder|REGEX", help="A photo's part id. Default: its file stem.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with status 1 also if a part needs review.")] = False,
    title: Annotated[str, typer.Option(metavar="TEXT", help="Report title.")] = "Inspection report",
    tile: TileOption = False,
    tile_size: TileSizeOption = None,
    imgsz: InputSizeOption = None,
    device: DeviceOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure objects in millimetres, judge each part, write a report.

    \b
    Example: datatools inspect photos/ out/ --model runs/mbav --marker 100 --schedule parts.csv
    """

    def run_inspect() -> Inspection:
        limits, scale, predictors = _parse_limits(limit or []), _parse_scale(mm_per_px), []
        if model:
            from datatools import models

            options = {"tile": tile, "tile_size": tile_size, "imgsz": imgsz, "device": device}
            predictors = [models.load_finder(path, **options) for path in model]
        elif tile or tile_size or imgsz or device:
            raise UsageError("--tile, --tile-size, --imgsz and --device need --model.")
        return datatools.inspect(
            source,
            out,
            finders=predictors,
            mm_per_px=scale,
            marker=marker,
            schedule=schedule,
            limits=limits,
            part_by=part_by,
            strict=strict,
            title=title,
        )

    run_command(
        run_inspect, lambda result: _print_inspection(result, bool(schedule or limit)), as_json, scheduler=scheduler
    )


def _parse_scale(text: str | None) -> float | Path | None:
    if text is None:
        return None
    try:
        return float(text)
    except ValueError:
        if Path(text).is_file():
            return Path(text)
    raise UsageError(f"--mm-per-px {text} is neither a number, such as 0.13, nor a file.")


def _parse_limits(texts: list[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in texts:
        key, _, number = text.rpartition("=")
        try:
            maximum = float(number.strip().removesuffix("mm"))
        except ValueError:
            raise UsageError(f"--limit {text} has no numeric value. Write it as crack.max_width=0.3") from None
        limits[key.strip()] = min(maximum, limits.get(key.strip(), maximum))
    return limits


def _print_inspection(result: Inspection, has_verdicts: bool) -> None:
    print_line(f"Measured {pluralize(len(result.objects), 'object')} in {pluralize(len(result.photos), 'photo')}.")
    if has_verdicts:
        verdict_counts = ", ".join(f"{number:,} {verdict}" for verdict, number in result.verdicts.items())
        print_line(f"{pluralize(len(result.parts), 'part')}: {verdict_counts}.")
        not_passed = [part for part in result.parts if part.verdict != "pass"]
        for part in not_passed[:_MAX_LISTED_PARTS]:
            ellipsis = "…" * (len(part.reason) > _MAX_REASON_LENGTH)
            print_line(f"  {part.verdict:6}  {part.part}  {part.reason[:_MAX_REASON_LENGTH]}{ellipsis}")
        if omitted_count := len(not_passed[_MAX_LISTED_PARTS:]):
            print_line(f"  and {omitted_count:,} more")
    else:
        print_line("Nothing was judged. For verdicts, add --schedule or --limit.")
    print_line(f"Report: {result.report}\nTables: {result.parts_file}, {result.objects_file}")


def marker(
    out: Annotated[Path, typer.Argument(metavar="FILE.pdf", help="Output file.")] = Path("markers.pdf"),
    size: Annotated[float, typer.Option(metavar="MM", help="The side of the black square.")] = 100,
    number: Annotated[int, typer.Option("--count", metavar="N", help="How many markers.")] = 4,
    paper: Annotated[str, typer.Option(metavar="a4|a3|letter", help="The page's size.")] = "a4",
    as_json: JsonOption = False,
) -> None:
    """Write a sheet of scale markers that prints at true size.

    \b
    Example: datatools marker markers.pdf --size 100
    """

    def print_sheet(sheet: MarkerSheet) -> None:
        print_line(f"Wrote {pluralize(len(sheet.ids), 'marker')} on {pluralize(sheet.pages, 'page')}: {sheet.file}")
        print_line("Print it at actual size, and check its ruler. Place the markers flat, far apart.")
        print_line(f"Then add to `datatools inspect`: --marker {sheet.size_mm:g}")

    run_command(lambda: datatools.marker(out, size=size, count=number, paper=paper), print_sheet, as_json)
