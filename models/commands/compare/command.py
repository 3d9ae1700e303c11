"""`compare`: train what is missing, then score every model on the same photos."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from datatools.core.dataset import Dataset
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding, sort_by_severity
from datatools.core.text import pluralize
from datatools.ingest.loader import open_dataset
from datatools.io.files import StrPath
from datatools.models.commands.compare.aggregation import Row, aggregate_runs, format_conclusion
from datatools.models.commands.compare.costs import measure_costs
from datatools.models.commands.compare.report import write_report
from datatools.models.commands.compare.runs import RunPlan, find_finished_runs, plan_runs
from datatools.models.commands.compare.table import Comparison
from datatools.models.environment.devices import describe_devices, select_devices
from datatools.models.evaluation.class_mapping import map_class_ids, remap_classes
from datatools.models.evaluation.coco_results import read_coco_results
from datatools.models.evaluation.evaluator import ScoredImages, TunedPredictions, describe_intervals, tune_thresholds
from datatools.models.evaluation.leakage import TrainingHistory, find_dataset
from datatools.models.evaluation.protocol import EvaluationProtocol, plan_evaluation
from datatools.models.evaluation.runner import predict_and_tune, resolve_bands
from datatools.models.evaluation.segmentation.evaluator import PIXEL_METRICS_NOTE
from datatools.models.nets.model_file import read_card, write_thresholds
from datatools.models.nets.papers import PAPERS
from datatools.models.prediction.detector import Detector, load_detector
from datatools.models.prediction.runtimes import Device


def compare(
    models: Sequence[StrPath] = (),
    data: StrPath | None = None,
    *,
    paper: str | None = None,
    seeds: int = 1,
    recipe: StrPath | None = None,
    epochs: int | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    weights: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    split: str | None = None,
    with_variants: bool = False,
    annotations: Sequence[StrPath] = (),
    device: Device = None,
    out: StrPath = "runs/compare",
) -> Comparison:
    """One table of `models`: names, YAML files, finished runs, or other detectors' COCO results.

    `paper` puts that paper's ablation rows first. All are trained with one recipe, by default the
    paper's or the first model's. A run in `out` is reused or resumed only if its network, data,
    split and settings are the same. Only the classes that all models know are scored.
    """
    if paper is not None and paper not in PAPERS:
        raise UsageError(f"There is no paper {paper}. Use {' or '.join(PAPERS)}.")
    published = PAPERS[paper].rows if paper else {}
    entries = list(dict.fromkeys([*published, *map(str, models)]))
    options = {"epochs": epochs, "imgsz": imgsz, "batch": batch}
    overrides = dict(settings or {}) | {key: value for key, value in options.items() if value is not None}
    device_name = describe_devices(select_devices(device)[:1])
    path, out = (find_dataset(data, next(iter(find_finished_runs(entries).values()), None)), Path(out))
    runs = plan_runs(entries, path, paper, recipe, overrides, weights, seeds, out)

    with open_dataset(path) as opened:  # holds the read lock until all models are scored
        full_dataset, findings = opened.dataset, list(opened.findings)
        external = [entry for entry in entries if entry not in {*runs.directories, *runs.finished}]
        classes = [read_card(file).classes for file in runs.finished.values()]
        if external or runs.directories:  # Fail now, not after the training.
            classes += _read_external_classes(external, annotations, full_dataset, split, with_variants)
        dataset, notes = _select_common_classes(full_dataset, classes)
        files, run_findings = runs.train(device)
        findings += notes + run_findings

        cards = [(file, read_card(file)) for model_files in files.values() for file in model_files]
        history = TrainingHistory.from_models(cards) if cards else TrainingHistory.from_splits(dataset)
        protocol = plan_evaluation(dataset, history, split, with_variants)
        findings += protocol.findings
        scored: dict[str, list[ScoredImages]] = {entry: [] for entry in entries}
        costs = {}
        for entry in entries:
            if entry in external:
                predictions, notes = read_coco_results(entry, annotations, full_dataset, protocol)
                findings += notes
                tuned = tune_thresholds(predictions.select_classes(dataset.names), protocol, None, None)
                scored[entry].append(_score_model(tuned, protocol, None, findings))
            for file in files.get(entry, ()):
                detector = load_detector(file, device=device)
                tuned = predict_and_tune(detector, dataset.names, protocol, protocol.primary)
                scored[entry].append(_score_model(tuned, protocol, detector, findings))
                if entry not in costs:
                    costs[entry] = measure_costs(detector, protocol.primary[0])

    baseline = scored[entries[0]]
    rows = [
        Row(
            runs.names[entry],
            files.get(entry, [Path(entry)]),
            *aggregate_runs(by_seed, None if by_seed is baseline else baseline, dataset.names),
            costs.get(entry),
            published.get(entry),
        )
        for entry, by_seed in scored.items()
    ]
    if seeds == 1 and files:
        remedy = " Add --seeds 3." if runs.directories else ""
        message = f"With one run per model, the intervals omit the variance between seeds.{remedy}"
        findings.append(Finding("one-seed", "note", (), message))
    title, scene_count = PAPERS[paper].title if paper else None, len(baseline[0].labels)
    result = Comparison(
        rows=rows,
        task=runs.task,
        split=protocol.split,
        images=len(protocol.primary),
        scenes=scene_count,
        labels={name: overrides.labels for name, overrides in baseline[0].get_class_scores(dataset.names).items()},
        conclusions=[format_conclusion(row, rows[0], scene_count, baseline[0].kind) for row in rows[1:]],
        conditions=_describe_conditions(runs, protocol, rows[0].model, scene_count, device_name, title),
        paper=title,
        markdown=out / "table.md",
        csv=out / "table.csv",
        report=out / "compare.html",
        findings=sort_by_severity(dict.fromkeys(findings)),
    )
    result.write_tables()
    write_report(result, opened.root, [by_seed[0] for by_seed in scored.values()])
    return result


def _read_external_classes(
    external: Sequence[str], annotations: Sequence[StrPath], dataset: Dataset, split: str | None, with_variants: bool
) -> list[list[str]]:
    """Return each external detector's classes. Also validate `split`, if the splits exist yet."""
    if not external and not {"train", "val"} <= set(dataset.splits):
        return []
    protocol = plan_evaluation(dataset, TrainingHistory.from_splits(dataset), split, with_variants)
    return [list(read_coco_results(file, annotations, dataset, protocol)[0].names) for file in external]


def _select_common_classes(dataset: Dataset, classes: Iterable[Sequence[str]]) -> tuple[Dataset, list[Finding]]:
    """Return `dataset` with only the classes that every model has."""
    lists = [dataset.names, *classes]
    all_names = dict.fromkeys(name for names in lists for name in names)
    common = tuple(name for name in all_names if all(name in names for names in lists))
    excluded = ", ".join(repr(name) for name in all_names if name not in common)
    if not common:
        raise DatatoolsError(
            f"The models and the dataset have none of their classes in common: {excluded}. Pass"
            " the right dataset as --data, or convert it with --rename OLD=NEW."
        )
    if not excluded:
        return dataset, []
    ids = map_class_ids(dataset.names, common)
    samples = tuple(remap_classes(sample, ids) for sample in dataset.samples)
    message = (
        f"Scored on the {pluralize(len(common), 'class')} that all the models and the dataset have,"
        f" which leaves out {excluded}."
    )
    note = Finding("classes-differ", "note", (), message)
    return replace(dataset, names=common, samples=samples), [note]


def _score_model(
    tuned: TunedPredictions, protocol: EvaluationProtocol, detector: Detector | None, findings: list[Finding]
) -> ScoredImages:
    """Also save the thresholds to a model that has none, if they come from its own val photos."""
    predictions, thresholds = tuned.predictions, tuned.thresholds
    findings += (note for note in tuned.findings if note.severity != "note")
    if (
        detector
        and not detector.card.thresholds
        and tuned.origin == "val"
        and set(detector.names) == set(predictions.names)
        and detector.card.is_own_val({photo.digest for photo in protocol.tuning})
    ):
        by_name = dict(zip(predictions.names, thresholds, strict=True))
        write_thresholds(detector.path, by_name, bands=resolve_bands(tuned, protocol, detector))
    return predictions.score_images(protocol.primary, thresholds, protocol.scenes)


def _describe_conditions(
    runs: RunPlan, protocol: EvaluationProtocol, baseline: str, scene_count: int, device_name: str, paper: str | None
) -> str:
    text = (
        f"Scored on {pluralize(len(protocol.primary), f'{protocol.split} image')}."
        f" Δ: the difference from {baseline}. {describe_intervals(scene_count)}"
    )
    if runs.task == "segment":
        text += f" {PIXEL_METRICS_NOTE}"
    if runs.directories:
        text += f" {runs.describe_training()}"
    if runs.directories or runs.finished:
        text += f" GFLOPs at 640 px; ms for one photo in PyTorch on {device_name}."
    return text + (f" Published: {paper}, on the authors' own data and split." if paper else "")
