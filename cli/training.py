"""`datatools models` and `datatools train`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from datatools.cli.common import DataOption, JsonOption, print_line, print_table, run_command
from datatools.core.errors import UsageError
from datatools.core.shell_quoting import quote_argument

if TYPE_CHECKING:
    from datatools.models.commands.list_models import ListedModels
    from datatools.models.training.run_directory import Trained


def models(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="Names or YAML files. Default: all built in.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the networks, with their sizes and the papers' figures.

    \b
    Example: datatools models
    """

    def list_models() -> ListedModels:
        from datatools import models

        return models.models(names or ())

    run_command(list_models, _print_models, as_json)


def _print_models(listing: ListedModels) -> None:
    print_table(
        ("model", "classes", "parameters", "in the paper", "GFLOPs", "in the paper"),
        (
            (m.name, m.classes, m.params, m.paper_params or "", f"{m.gflops:.2f}", m.paper_gflops or "")
            for m in listing.models
        ),
    )
    print_line("\nCounted with batch norms fused, for one image of 640 x 640.")


def train(
    model: Annotated[
        str | None,
        typer.Argument(
            metavar="MODEL",
            help="auto, unet, mbav, ned, another name from `datatools models`, an Ultralytics "
            "detector such as yolo11n, or a YAML file.",
        ),
    ] = None,
    data: DataOption = None,
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="fast, mbav, ned, ultralytics or a YAML file. Default: the model's paper's."),
    ] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Default: the recipe's.")] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="Shorten the whole schedule, so that it ends in this time.")
    ] = None,
    imgsz: Annotated[int | None, typer.Option(metavar="N", help="The longer side in pixels. Default: 640.")] = None,
    batch: Annotated[int | None, typer.Option(metavar="N", help="Default: the recipe's.")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="D", help="cpu, 0 or 0,1. Default: a GPU if there is one.")
    ] = None,
    backbone: Annotated[
        str | None, typer.Option(metavar="NAME", help="A pretrained timm network: name, directory or file.")
    ] = None,
    weights: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from a run, its model, or yolov8n.pt.")
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="N", help="Default: 0.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run directory. Default: runs/MODEL.")] = None,
    resume: Annotated[Path | None, typer.Option(metavar="RUN", help="Resume an interrupted run.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, such as lr0=0.005. Repeatable."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train a detection or segmentation model.

    \b
    Example: datatools train auto --minutes 30
    """

    def run_train() -> Trained:
        overrides = parse_settings(settings or [])
        from datatools import models

        result = models.train(
            model,
            data,
            recipe=recipe,
            epochs=epochs,
            minutes=minutes,
            imgsz=imgsz,
            batch=batch,
            device=device,
            backbone=backbone,
            weights=weights,
            seed=seed,
            out=out,
            resume=resume,
            settings=overrides,
        )
        # These findings were already printed when the run started.
        findings = [finding for finding in result.findings if as_json or finding.kind != "chosen"]
        return replace(result, findings=findings)

    run_command(run_train, _print_train_result, as_json)


def parse_settings(pairs: list[str]) -> dict[str, str | bool]:
    """Parse `--set` pairs. Numbers remain strings, since the library knows each setting's type."""
    settings: dict[str, str | bool] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise UsageError(f"--set {pair} has no value. Write it like --set lr0=0.005")
        settings[key] = {"true": True, "false": False}.get(value.lower(), value)
    return settings


def _print_train_result(result: Trained) -> None:
    titles = {"map50": "mAP50", "map50_95": "mAP50-95", "f1": "F1", "iou": "IoU"}
    keys = [key for key, score in vars(result.metrics).items() if score is not None]
    print_table(
        ("val", *(titles.get(key, key) for key in keys)),
        (
            (name, *(f"{getattr(scores, key):.3f}" for key in keys))
            for name, scores in (("all", result.metrics), *result.classes.items())
        ),
    )
    print_line(f"\nSaved the best epoch, {result.best_epoch} of {result.epochs}: {result.model_file}")
    print_line(f"Next: datatools eval {quote_argument(str(result.run))}")
