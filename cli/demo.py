"""`datatools demo`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datatools.cli.common import JsonOption, print_line, run_command

if TYPE_CHECKING:
    from datatools.models.demonstration.command import DemoResult


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Output directory.")] = Path("demo"),
    photos: Annotated[int, typer.Option(help="Number of synthetic photos.")] = 60,
    epochs: Annotated[int, typer.Option(help="Epochs to train.")] = 8,
    as_json: JsonOption = False,
) -> None:
    """Run the whole pipeline on synthetic photos of slabs.

    Example: datatools demo
    """
    from datatools import models

    run_command(lambda: models.demo(folder, photos=photos, epochs=epochs), _print_demo_result, as_json)


def _print_demo_result(result: DemoResult) -> None:
    print_line(f"Dataset:     {result.data}")
    print_line(f"QA report:   {result.report}")
    print_line(f"Model:       {result.run} (mAP50 {result.map50:.2f} on the synthetic test split)")
    print_line(f"Evaluation:  {result.scores}")
    print_line(f"Detections:  {result.picture}")
    verdict_counts = ", ".join(f"{number} {verdict}" for verdict, number in result.verdicts.items())
    print_line(f"Inspection:  {result.inspection} ({verdict_counts}; {result.planted} have an injected defect)")
