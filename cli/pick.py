"""`datatools pick`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import datatools
from datatools.cli.common import DataOption, JsonOption, SchedulerOption, SeedOption, print_line, run_command
from datatools.cli.model_options import load_optional_detector
from datatools.core.shell_quoting import quote_argument
from datatools.core.text import pluralize

if TYPE_CHECKING:
    from datatools.commands.pick import PickResult

_MAX_LISTED_PICKS = 10


def pick(
    source: Annotated[Path, typer.Argument(metavar="PHOTOS", help="Photos without labels.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A new directory for the selection.")],
    count: Annotated[int, typer.Option(metavar="N", help="How many to pick.")] = 30,
    data: DataOption = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Prefer photos it is uncertain on, and pre-label them.")
    ] = None,
    seed: SeedOption = 0,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
) -> None:
    """Choose which photos to label next.

    Example: datatools pick photos/ next/ --count 30
    """

    def run_pick() -> PickResult:
        detector = load_optional_detector(model)
        return datatools.pick(source, out, count=count, data=data, detector=detector, seed=seed)

    run_command(run_pick, _print_pick_result, as_json, scheduler=scheduler)


def _print_pick_result(result: PickResult) -> None:
    if not result.picks:
        return
    for selection in result.picks[:_MAX_LISTED_PICKS]:
        print_line(f"{selection.file}: {selection.reason}")
    if omitted_count := len(result.picks[_MAX_LISTED_PICKS:]):
        print_line(f"and {omitted_count:,} more, in {result.out / 'picked.csv'}")
    reference = f"the dataset {result.data.name}" if result.data else "no dataset (see --data)"
    print_line(f"\nPicked {len(result.picks):,} of {pluralize(result.photos, 'photo')}, for {reference}.")
    dataset = result.data or Path("out")
    if dataset.is_relative_to(Path.cwd()):
        dataset = dataset.relative_to(Path.cwd())
    print_line(f"Label them, and then: datatools convert {quote_argument(result.out)} {quote_argument(dataset)}")
