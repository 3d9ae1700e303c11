"""Starts or resumes a run, and takes it to its model file."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

import msgspec

from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding, sort_by_severity
from datatools.core.text import pluralize
from datatools.dedup.decode_check import find_corrupt_images
from datatools.ingest.discovery import locate_dataset
from datatools.io.files import StrPath
from datatools.models.config.recipes import Recipe, load_recipe, override_recipe
from datatools.models.data.selection import Selection, open_selection
from datatools.models.data.tiling import select_tiles
from datatools.models.environment.devices import (
    PRECISION_NAMES,
    describe_devices,
    explain_unused_gpu,
    select_devices,
    select_precision,
)
from datatools.models.nets.model_file import MODEL_FILE, ModelCard, format_resume_command
from datatools.models.nets.papers import PAPERS
from datatools.models.training import run_directory
from datatools.models.training.checkpoint import CHECKPOINT_FILE, read_checkpoint
from datatools.models.training.detection import DetectionTask
from datatools.models.training.launcher import launch_training
from datatools.models.training.memory_check import check_memory
from datatools.models.training.progress import log_message
from datatools.models.training.run_config import add_photo_history, open_run_config
from datatools.models.training.run_directory import Trained
from datatools.models.training.task import Task
from datatools.models.training.trainer import TrainingJob


def start_run(
    model: StrPath,
    data: StrPath | None,
    *,
    recipe: StrPath | None,
    settings: Mapping[str, Any],
    weights: StrPath | None,
    ratio: str | None,
    device: str | int | None,
    output_directory: StrPath | None,
    backbone: StrPath | None = None,
    start_time: float | None = None,
) -> Trained:
    """--minutes counts from `start_time`."""
    start_time = start_time or time.time()
    select_devices(device)
    if output_directory is not None:
        run_directory.check_output_directory(Path(output_directory))
    with open_run_config(model, data, recipe, settings, weights, ratio, backbone, device) as (card, selection):
        return _execute_run(add_photo_history(card, selection), selection, device, output_directory, start_time)


def resume_run(
    run: Path, card: ModelCard, data: StrPath | None, device: str | int | None, start_time: float
) -> Trained:
    select_devices(device)
    if (run / MODEL_FILE).exists():
        return run_directory.close_run(run, card, [Finding("finished", "note", (), f"{run} is finished.")])
    path = locate_dataset(data or card.data)
    with open_selection(path, card.name, card.ratio, card.task == "segment") as selection:
        selection = select_tiles(selection, card.settings.get("tile", 0))
        if selection.compute_digest() != card.data_digest:
            raise DatatoolsError(
                f"The images, labels or splits of {path} have changed since {run} began. "
                "Give the dataset as it was with --data, or start a new run."
            )
        card = msgspec.structs.replace(card, data=str(path))
        return _execute_run(card, selection, device, run, start_time)


def _execute_run(
    card: ModelCard, selection: Selection, device: str | int | None, output_directory: StrPath | None, start_time: float
) -> Trained:
    if corrupt := find_corrupt_images([*{image.path: image for image in selection.train}.values(), *selection.val]):
        files = tuple(image.file for image in corrupt)
        message = "its pixels are damaged, so it cannot be decoded. Restore or remove it."
        raise DatatoolsError(Finding("unreadable-image", "error", files, message).format_line(max_files=5))
    recipe = override_recipe(Recipe(), card.settings)
    resume = output_directory is not None and Path(output_directory, CHECKPOINT_FILE).exists()
    devices = select_devices(device)
    dtype = select_precision(recipe.amp, devices[0])
    task = create_task(card, recipe, selection, resume)
    findings = [*task.findings, *_check_run(card, selection)]
    if devices[0].type == "cpu":
        # A detector's batch holds each image once; a U-Net's may hold many crops of one.
        limit = len(selection.train) if card.task == "detect" else recipe.batch
        check_memory(task.network, recipe.imgsz, min(recipe.batch, limit), dtype)
        if device is None and (unused_gpu := explain_unused_gpu()):
            findings.append(unused_gpu)

    run = run_directory.create_run_directory(output_directory, card, selection)
    _log_findings(selection.findings, findings)
    findings = selection.findings + findings
    length = f"{recipe.minutes:g} min" if recipe.minutes else pluralize(recipe.epochs, "epoch")
    log_message(
        f"{'Resuming' if resume else 'Training'} {card.name} in {run} on "
        f"{describe_devices(devices)}, {PRECISION_NAMES[dtype]}: "
        f"{length} of {task.description}, recipe {card.recipe}."
    )
    if not ((checkpoint := read_checkpoint(run)) and checkpoint["finished"]):
        start_time -= checkpoint["seconds"] if checkpoint else 0
        try:
            findings += launch_training(TrainingJob(task, run, recipe.batch, start_time), devices)
        except KeyboardInterrupt:
            log_message(f"Stopped. To continue after the last whole epoch: {format_resume_command(run)}")
            raise
        checkpoint = read_checkpoint(run)
    assert checkpoint
    if checkpoint["batch"] != recipe.batch:
        message = f"Training ran out of memory, so --batch was lowered to {checkpoint['batch']}."
        findings.append(Finding("batch-lowered", "warning", (), message))
    run_directory.write_run_outputs(run, card, checkpoint)
    return run_directory.close_run(run, card, findings)


def create_task(card: ModelCard, recipe: Recipe, selection: Selection, resume: bool) -> Task:
    if card.task == "segment":
        from datatools.models.training.segmentation import SegmentationTask  # slow to import

        return SegmentationTask(card, recipe, selection, resume)
    return DetectionTask(card, recipe, selection, resume)


def _log_findings(data_findings: list[Finding], run_findings: list[Finding]) -> None:
    """Log before training, while stopping costs nothing. The result repeats them in full."""
    for finding in (*(f for f in data_findings if f.kind in ("split", "chosen")), *run_findings):
        log_message(f"{finding.severity}: {finding.message}")
    problems = sort_by_severity(finding for finding in data_findings if finding.severity != "note")
    for _, (first, *others) in groupby(problems, lambda finding: finding.kind):
        files = dict.fromkeys(file for finding in (first, *others) for file in finding.files)
        log_message(f"{first.severity}: {replace(first, files=tuple(files)).format_line(max_files=1)}")


def _check_run(card: ModelCard, selection: Selection) -> Iterator[Finding]:
    trained_on = set(card.trained_on)
    if leaked := tuple(sample.file for sample in selection.val if sample.digest in trained_on):
        message = (
            f"The model in --weights was trained on {pluralize(len(leaked), 'photo')}"
            " now in val, so "
            "the val scores are too good. `datatools eval` leaves such photos out."
        )
        yield Finding("val-in-train", "warning", leaked, message)
    if card.recipe in PAPERS:
        intended_epochs = load_recipe(card.recipe, {}).epochs
        if card.settings["epochs"] <= intended_epochs / 3:
            message = (
                f"The {card.recipe} recipe is meant for {intended_epochs} epochs and learns"
                f" little in {card.settings['epochs']}. For a short run, add --recipe fast."
            )
            yield Finding("short-run", "note", (), message)
