"""`datatools eval` and `compare`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datatools.cli.common import DataOption, JsonOption, print_line, print_table, run_command
from datatools.cli.model_options import MODEL_HELP, DeviceOption, InputSizeOption
from datatools.cli.training import parse_settings

if TYPE_CHECKING:
    from datatools.models.commands.compare.table import Comparison
    from datatools.models.commands.eval.result import Evaluation

SplitOption = Annotated[str | None, typer.Option(metavar="NAME", help="test or val. Default: test, if there is one.")]
WithVariantsOption = Annotated[
    bool, typer.Option("--with-variants", help="Include augmented variants, as the MBAV paper does.")
]
AnnotationsOption = Annotated[
    list[Path] | None, typer.Option(metavar="FILE", help="The COCO file that defines the results' ids. Repeatable.")
]
RecipeOverride = Annotated[int | None, typer.Option(metavar="N", help="Default: the recipe's.")]


def eval(
    model: Annotated[Path | None, typer.Argument(metavar="RUN|FILE", help=MODEL_HELP)] = None,
    data: DataOption = None,
    split: SplitOption = None,
    with_variants: WithVariantsOption = False,
    recall: Annotated[
        float | None, typer.Option(metavar="R", help="Choose thresholds for this recall, not for the best F1.")
    ] = None,
    keep: Annotated[
        bool | None,
        typer.Option(
            help="Save the thresholds with the model. Default: yes, unless it was trained on other"
            " data, --imgsz is given, or they would replace ones chosen for a recall."
        ),
    ] = None,
    predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Score another detector's COCO results.")
    ] = None,
    annotations: AnnotationsOption = None,
    save_predictions: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the boxes as COCO results.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="HTML report. Default: next to the model.")
    ] = None,
    imgsz: InputSizeOption = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Evaluate a model on unseen photos, and choose its thresholds.

    \b
    Example: datatools eval runs/mbav --recall 0.95
    """

    def run_eval() -> Evaluation:
        from datatools import models

        return models.eval(
            model,
            data,
            split=split,
            with_variants=with_variants,
            recall=recall,
            keep=keep,
            predictions=predictions,
            annotations=annotations or (),
            save_predictions=save_predictions,
            report=report,
            imgsz=imgsz,
            device=device,
        )

    run_command(run_eval, _print_evaluation, as_json)


def _print_evaluation(result: Evaluation) -> None:
    print_line(f"{result.model} on {result.data}\n")
    print_table(*result.table())
    if result.variants:
        print_line()
        print_table(*result.variants_table())
    print_line(f"\n{result.legend()}" + " They are saved with the model." * result.thresholds_kept)
    if result.counting:
        print_line(result.counting.text())
    if result.report:
        print_line(f"Curves, false negatives and false positives: {result.report}")


def compare(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL...", help="Models as for `train`, finished runs, or other detectors' COCO results (.json)."
        ),
    ] = None,
    data: DataOption = None,
    paper: Annotated[str | None, typer.Option(metavar="NAME", help="mbav or ned: that paper's ablation rows.")] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Runs of each model.")] = 1,
    recipe: Annotated[
        str | None, typer.Option(metavar="NAME", help="For all models. Default: the paper's or the first's.")
    ] = None,
    epochs: RecipeOverride = None,
    imgsz: RecipeOverride = None,
    batch: RecipeOverride = None,
    weights: Annotated[Path | None, typer.Option(metavar="FILE", help="Initial weights for every model.")] = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="As for `train`. Repeatable.")
    ] = None,
    split: SplitOption = None,
    with_variants: WithVariantsOption = False,
    annotations: AnnotationsOption = None,
    device: DeviceOption = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the runs and the table.")] = Path("runs/compare"),
    as_json: JsonOption = False,
) -> None:
    """Compare finished runs, or train models and compare them.

    \b
    Example: datatools compare runs/mbav runs/mbav-2
    Example: datatools compare yolov8n mbav ned --recipe fast --seeds 3
    """

    def run_compare() -> Comparison:
        overrides = parse_settings(settings or [])
        from datatools import models

        return models.compare(
            names or (),
            data,
            paper=paper,
            seeds=seeds,
            recipe=recipe,
            epochs=epochs,
            imgsz=imgsz,
            batch=batch,
            weights=weights,
            settings=overrides,
            split=split,
            with_variants=with_variants,
            annotations=annotations or (),
            device=device,
            out=out,
        )

    def print_comparison(result: Comparison) -> None:
        print_table(*result.table())
        if len(result.rows) == 2:  # with more models, per-class tables would fill the screen
            print_line()
            print_table(*result.class_table(result.rows[1]))
        print_line(f"\n{result.conditions}")
        print_line(f"Per-class results and curves: {result.report}, next to table.md and table.csv")
        for sentence in result.conclusions:
            print_line(sentence)

    run_command(run_compare, print_comparison, as_json)
