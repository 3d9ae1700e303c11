"""Plans and trains the runs of a comparison. A directory name contains a hash of its inputs."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.io.files import StrPath
from datatools.models.config.recipes import get_default_recipe, load_recipe
from datatools.models.nets.model_file import MODEL_FILE, RUN_FILE, find_model_file, read_card
from datatools.models.nets.papers import PAPERS, find_paper
from datatools.models.nets.registry import find_architecture, get_task
from datatools.models.prediction.runtimes import Device
from datatools.models.training.run import resume_run, start_run
from datatools.models.training.run_config import compute_run_key
from datatools.models.training.run_directory import read_run_card


@dataclass(frozen=True)
class RunPlan:
    names: dict[str, str]  # display names, by entry
    directories: dict[str, list[Path]]  # run directories of each entry to train, by seed
    finished: dict[str, Path]  # the model file of each entry that was trained beforehand
    data: Path
    options: dict[str, Any]  # recipe, weights and ratio
    settings: Mapping[str, Any]
    seeds: int
    task: str  # of all the models

    def train(self, device: Device) -> tuple[dict[str, list[Path]], list[Finding]]:
        """Return the model files. Seeds are the outer loop, so a partial table is ready early."""
        files: dict[str, list[Path]] = {entry: [] for entry in self.directories}
        files |= {entry: [file] for entry, file in self.finished.items()}
        findings: list[Finding] = []
        for seed in range(self.seeds):
            for entry, directories in self.directories.items():
                if (directories[seed] / RUN_FILE).exists():
                    card = read_run_card(directories[seed])
                    result = resume_run(directories[seed], card, self.data, device, time.time())
                else:
                    result = start_run(
                        entry,
                        self.data,
                        device=device,
                        output_directory=directories[seed],
                        settings={**self.settings, "seed": seed},
                        **self.options,
                    )
                files[entry].append(result.model_file)
                findings += (finding for finding in result.findings if finding.kind != "finished")
        return files, findings

    def describe_training(self) -> str:
        default_weights = "a pretrained encoder" if self.task == "segment" else "scratch"
        recipe, weights = (self.options["recipe"], Path(self.options["weights"] or default_weights).name)
        settings = load_recipe(recipe, self.settings)
        changed = [f"{k}={v}" for k, v in self.settings.items() if k not in ("epochs", "imgsz")]
        spread_note = " ±: the standard deviation over seeds." if self.seeds > 1 else ""
        finished_note = "".join(f" {self.names[e]} was trained separately." for e in self.finished)
        description = ", ".join([Path(recipe).name, *changed])
        return (
            f"Recipe {description}: {pluralize(settings.epochs, 'epoch')} at"
            f" {settings.imgsz} px from {weights}, {pluralize(self.seeds, 'seed')}."
            f"{spread_note}{finished_note}"
        )


def plan_runs(
    entries: Sequence[str],
    data: Path,
    paper: str | None,
    recipe: StrPath | None,
    settings: Mapping[str, Any],
    weights: StrPath | None,
    seeds: int,
    output_directory: Path,
) -> RunPlan:
    """Validate every model and setting before any training. An unsplit dataset is split."""
    if not entries:
        raise UsageError("Name the models, as in `datatools compare yolov8n mbav`, or a --paper.")
    if seeds < 1 or "seed" in settings:
        raise UsageError("compare runs seeds from 0. Set only their count, such as --seeds 3.")
    finished = find_finished_runs(entries)
    to_train = (e for e in entries if e not in finished and not e.lower().endswith(".json"))
    architectures = {entry: find_architecture(entry) for entry in to_train}
    networks = {entry: name for entry, (name, _) in architectures.items()}
    unets = [entry for entry, (_, config) in architectures.items() if get_task(config) == "segment"]
    unets += [entry for entry, file in finished.items() if read_card(file).task == "segment"]
    if unets and (others := [entry for entry in entries if entry not in unets]):
        raise UsageError(
            f"{unets[0]} is scored by its pixels and {others[0]} by its boxes, so one table would"
            " mislead. Compare U-Nets with U-Nets, and detectors with detectors."
        )
    task = "segment" if unets else "detect"
    names = {entry: networks.get(entry) or _get_display_name(Path(entry)) for entry in entries}
    name_counts = Counter(names.values())
    reference = paper or next(iter(networks.values()), "")
    options: dict[str, Any] = {
        "recipe": recipe or get_default_recipe("unet" if unets else reference),
        "weights": weights,
        "ratio": PAPERS[find_paper(reference) or "mbav"].ratio,
    }
    directories: dict[str, list[Path]] = {entry: [] for entry in networks}
    for entry, name in networks.items():
        for seed in range(seeds):
            key = compute_run_key(entry, data, settings={**settings, "seed": seed}, **options)
            directories[entry].append(output_directory / f"{name}-seed{seed}-{key[:10]}")
    display_names = {
        entry: name if name_counts[name] == 1 else _find_unique_suffix(entry, entries) for entry, name in names.items()
    }
    return RunPlan(display_names, directories, finished, data, options, settings, seeds, task)


def find_finished_runs(entries: Sequence[str]) -> dict[str, Path]:
    """Return the model file of each entry that is a run or model file, and not a network name."""
    finished = {}
    for entry in entries:
        if Path(entry).is_dir() or Path(entry).suffix == ".safetensors":
            try:
                find_architecture(entry)
            except UsageError:
                finished[entry] = find_model_file(entry)
    return finished


def _get_display_name(path: Path) -> str:
    path = path.resolve()
    if path.name == MODEL_FILE and (path.parent / RUN_FILE).exists():
        path = path.parent
    return path.name if path.is_dir() else path.stem


def _find_unique_suffix(entry: str, entries: Sequence[str]) -> str:
    """Return the shortest unique suffix of the path, so that a shared table reveals little."""
    parts = Path(entry).resolve().parts
    others = {Path(other).resolve().parts for other in entries} - {parts}
    suffixes = (parts[-length:] for length in range(1, len(parts)))
    return "/".join(next((t for t in suffixes if all(o[-len(t) :] != t for o in others)), parts[1:]))
