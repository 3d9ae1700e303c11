"""The run directory: run.json from the start, a checkpoint meanwhile, the model at the end."""

import itertools
import os
import shutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
from ultralytics.utils.plotting import plot_results

from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.io.files import StrPath, read_bytes, read_json, write_atomically
from datatools.models.data.selection import Selection
from datatools.models.nets.model_file import (
    MODEL_FILE,
    RUN_FILE,
    ModelCard,
    decode_card,
    format_resume_command,
    write_model,
)
from datatools.models.training.checkpoint import CHECKPOINT_FILE, RESULTS_FILE, Checkpoint

METRICS_FILE = "metrics.json"
SCRATCH_DIRECTORY = "scratch"


@dataclass(frozen=True)
class ValScores:
    precision: float
    recall: float
    map50: float | None = None  # of a detector
    map50_95: float | None = None
    f1: float | None = None  # of a U-Net
    iou: float | None = None


@dataclass(frozen=True)
class RunMetrics(Displayable):
    """metrics.json. The scores are the best epoch's, on val, which also chose that epoch."""

    epochs: int
    best_epoch: int
    seconds: float
    metrics: ValScores
    classes: dict[str, ValScores]


@dataclass(frozen=True)
class Trained(RunMetrics):
    model: str
    run: Path
    model_file: Path
    findings: list[Finding]


def check_output_directory(output_directory: Path) -> None:
    if (output_directory / RUN_FILE).exists() and not (output_directory / MODEL_FILE).exists():
        raise UsageError(
            f"{output_directory} holds an unfinished run. Choose another --out, or go on with it: "
            f"{format_resume_command(output_directory)}"
        )
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.glob("[!.]*"))):
        raise UsageError(f"{output_directory} is not an empty folder. Choose another --out.")


def create_run_directory(output_directory: StrPath | None, card: ModelCard, selection: Selection) -> Path:
    """By default, it is the first unused one of runs/NAME, runs/NAME-2 and so on."""
    run = _create_numbered_directory(card.name) if output_directory is None else Path(output_directory)
    run.mkdir(parents=True, exist_ok=True)
    _write_run_card(run, card)
    photos = selection.dataset.photos()
    _write_json(run / "split.json", {s: [p.file for p in photos.subset(s).samples] for s in photos.splits})
    return run


def _create_numbered_directory(name: str) -> Path:
    Path("runs").mkdir(exist_ok=True)
    for suffix in itertools.count(1):
        run = Path("runs", name if suffix == 1 else f"{name}-{suffix}")
        try:
            run.mkdir()
        except FileExistsError:
            continue
        break
    return run


def read_run_card(run: Path) -> ModelCard:
    """Return the card that the run's model will have."""
    if not (run / RUN_FILE).is_file():
        raise UsageError(f"{run} has no {RUN_FILE}. Give --resume the folder of a run.")
    card = decode_card(read_bytes(run / RUN_FILE), run / RUN_FILE)
    if card.backbone and card.backbone.startswith("./"):
        card = msgspec.structs.replace(card, backbone=str((run / card.backbone).resolve()))
    return _map_paths(card, lambda path: str((run / path).resolve()))


def _write_run_card(run: Path, card: ModelCard) -> None:
    """Its paths are relative to `run`, so that the run and its dataset can move together."""

    def make_relative(path: str) -> str:
        try:
            return Path(os.path.relpath(path, run.resolve())).as_posix()
        except ValueError:  # on another drive
            return path

    if card.backbone and os.path.isabs(card.backbone):  # Otherwise it is a name on the Hub.
        card = msgspec.structs.replace(card, backbone=os.path.join("./", make_relative(card.backbone)))
    _write_json(run / RUN_FILE, _map_paths(card, make_relative))


def _map_paths(card: ModelCard, convert: Callable[[str], str]) -> ModelCard:
    paths = {"data": convert(card.data), "weights": card.weights and convert(card.weights)}
    return msgspec.structs.replace(card, **paths)


def write_run_outputs(run: Path, card: ModelCard, checkpoint: Checkpoint) -> None:
    """The model file comes last: a run that has one is finished."""
    best = checkpoint["best"]
    card = msgspec.structs.replace(card, settings=card.settings | {"batch": checkpoint["batch"]})
    counts = {"epochs": checkpoint["epochs"], "best_epoch": best["epoch"]}
    _write_json(run / METRICS_FILE, counts | {"seconds": round(checkpoint["seconds"], 1)} | best["scores"])
    _write_run_card(run, card)
    write_atomically(run / RESULTS_FILE, checkpoint["results"])
    if card.settings["plots"]:
        with warnings.catch_warnings(action="ignore"):
            plot_results(file=str(run / RESULTS_FILE))
    write_model(run / MODEL_FILE, {name: w.numpy() for name, w in best["weights"].items()}, card)


def close_run(run: Path, card: ModelCard, findings: list[Finding]) -> Trained:
    """Delete the files that only an unfinished run needs, and return its result."""
    for file in (run / CHECKPOINT_FILE, *run.glob(".*.partial")):
        file.unlink(missing_ok=True)
    shutil.rmtree(run / SCRATCH_DIRECTORY, ignore_errors=True)
    metrics = read_json(run / METRICS_FILE, RunMetrics)
    return Trained(**vars(metrics), run=run, model_file=run / MODEL_FILE, model=card.name, findings=findings)


def _write_json(file: Path, value: object) -> None:
    write_atomically(file, msgspec.json.format(msgspec.json.encode(value)) + b"\n")
