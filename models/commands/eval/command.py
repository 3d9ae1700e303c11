"""`eval`: score a model, or another detector's results, on a dataset's held-out photos."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from datatools.core.dataset import Sample
from datatools.core.errors import FileError, UsageError
from datatools.core.findings import Finding, sort_by_severity
from datatools.ingest.loader import OpenedDataset, open_dataset
from datatools.io.files import StrPath
from datatools.models.commands.eval.error_analysis import find_mistakes
from datatools.models.commands.eval.report import write_report
from datatools.models.commands.eval.result import Evaluation, Robustness
from datatools.models.commands.eval.segmentation_report import write_segmentation_report
from datatools.models.evaluation.bootstrap import estimate_delta
from datatools.models.evaluation.class_mapping import check_same_classes
from datatools.models.evaluation.coco_results import read_coco_results, write_coco_results
from datatools.models.evaluation.evaluator import BoxScores, Predictions, tune_thresholds
from datatools.models.evaluation.leakage import TrainingHistory, find_dataset
from datatools.models.evaluation.protocol import EvaluationProtocol, plan_evaluation
from datatools.models.evaluation.runner import predict_and_tune, resolve_bands
from datatools.models.evaluation.segmentation.evaluator import MaskPredictions
from datatools.models.evaluation.uncertainty_bands import Band, score_counting
from datatools.models.nets.model_file import MODEL_FILE
from datatools.models.prediction.detector import Detector, load_detector, save_thresholds
from datatools.models.prediction.postprocessing import apply_thresholds
from datatools.models.prediction.runtimes import Device


def eval(
    model: StrPath | None = None,
    data: StrPath | None = None,
    *,
    split: str | None = None,
    with_variants: bool = False,
    recall: float | None = None,
    keep: bool | None = None,
    predictions: StrPath | None = None,
    annotations: Sequence[StrPath] = (),
    save_predictions: StrPath | None = None,
    report: StrPath | None = None,
    imgsz: int | str | None = None,
    device: Device = None,
) -> Evaluation:
    """Score `model` (a run, its model file or an export), or the COCO results in `predictions`.

    Thresholds are chosen on val, for the best F1 or for `recall`. They are saved with the model,
    unless val differs from its training run's, `imgsz` is given, or they would replace thresholds
    chosen for a recall; `keep` overrides this. `annotations` are the COCO files that define the
    ids in `predictions`. A U-Net is scored per pixel.
    """
    if (model is None) == (predictions is None):
        raise UsageError("Name either a model, as in `datatools eval runs/mbav`, or --predictions.")
    if annotations and predictions is None:
        raise UsageError("--annotations only defines the ids in --predictions. Omit it.")
    if recall is not None and not 0 < recall <= 1:
        raise UsageError(f"--recall {recall} must be above 0 and at most 1, such as 0.95.")
    detector = None if model is None else load_detector(model, imgsz=imgsz, device=device, fastest=True)
    source = detector.path if detector else Path(predictions or "")

    with open_dataset(find_dataset(data, source if detector else None)) as opened:
        dataset, names = opened.dataset, opened.dataset.names
        findings = _get_non_train_findings(opened)
        if detector:
            check_same_classes(detector.names, names, source)
            history = TrainingHistory.from_models([(source, detector.card)])
            protocol = plan_evaluation(dataset, history, split, with_variants)
            tuned = predict_and_tune(detector, names, protocol, protocol.scorable, recall)
        else:
            protocol = plan_evaluation(dataset, TrainingHistory.from_splits(dataset), split, with_variants)
            outputs, notes = read_coco_results(source, annotations, dataset, protocol)
            check_same_classes(outputs.names, names, source)
            tuned = tune_thresholds(outputs.select_classes(names), protocol, recall, None)
            findings += notes
        outputs, thresholds = tuned.predictions, tuned.thresholds
        bands = resolve_bands(tuned, protocol, detector)
        findings += protocol.findings + tuned.findings
        by_name = dict(zip(names, thresholds, strict=True))

        is_saved = False
        if detector and tuned.origin == "val" and (keep or (keep is None and imgsz is None)):
            is_saved, notes = _try_save_thresholds(detector, by_name, bands, recall, protocol, bool(keep))
            findings += notes
        if save_predictions is not None:
            split_samples = (s for s in outputs.by_name.values() if s.split == protocol.split)
            write_coco_results(Path(save_predictions), dataset, split_samples)

        primary, leaked = protocol.primary, protocol.leaked
        scored, with_leaked = outputs.score_images(primary, thresholds, protocol.scenes), None
        if leaked and all(image.name in outputs.by_name for image in leaked):
            with_leaked = outputs.score_images([*primary, *leaked], thresholds, protocol.scenes).get_scores()
        predicted, mistakes, counting = outputs.get_samples(primary), None, None
        if not isinstance(outputs, MaskPredictions):
            mistakes = find_mistakes(primary, [apply_thresholds(s, thresholds) for s in predicted], names)
        if bands:
            counting = score_counting(primary, predicted, thresholds, list(bands.values()))
        report_path = Path(report) if report is not None else _get_report_path(source, protocol.split)
        result = Evaluation(
            model=source,
            data=opened.root,
            split=protocol.split,
            overall=scored.get_scores(),
            classes=scored.get_class_scores(names),
            with_seen=with_leaked,
            variants=_score_variants(outputs, protocol, thresholds),
            thresholds=by_name,
            thresholds_from=tuned.origin,
            recall_goal=recall,
            thresholds_kept=is_saved,
            unsure=bands,
            counting=counting,
            confusion=mistakes.confusion.tolist() if mistakes else [],
            report=report_path,
            findings=sort_by_severity(findings),
        )
        try:
            if isinstance(outputs, MaskPredictions):
                write_segmentation_report(report_path, result, primary, outputs)
            elif scored.ranked and mistakes:
                write_report(report_path, result, scored.ranked, mistakes)
        except FileError as error:
            failed = Finding("report-not-written", "error", (str(report_path),), error.reason)
            return replace(result, report=None, findings=[failed, *result.findings])
    return result


def _get_non_train_findings(opened: OpenedDataset) -> list[Finding]:
    """Return the dataset's findings, except those on training images, which affect no score."""
    train = opened.dataset.subset("train").samples
    files = {file for image in train for file in (image.file, image.label_file)}
    return [f for f in opened.findings if not f.files or not files.issuperset(f.files)]


def _get_report_path(source: Path, split: str) -> Path:
    prefix = "" if source.name == MODEL_FILE else f"{source.name}."
    return source.with_name(f"{prefix}eval-{split}.html")


def _try_save_thresholds(
    detector: Detector,
    thresholds: dict[str, float],
    bands: dict[str, Band],
    recall: float | None,
    protocol: EvaluationProtocol,
    forced: bool,
) -> tuple[bool, list[Finding]]:
    card = detector.card
    if not forced and not card.is_own_val({photo.digest for photo in protocol.tuning}):
        message = (
            "These val photos are not those of the model's training, so the thresholds chosen on"
            " them are not saved with the model. --keep saves them for `predict`."
        )
        return False, [Finding("thresholds-not-kept", "note", (), message)]
    if recall is None and card.thresholds_recall is not None and not forced:
        message = (
            f"The model keeps the thresholds chosen for a recall of {card.thresholds_recall:g}, and"
            " `predict` uses those. --keep replaces them with these."
        )
        return False, [Finding("thresholds-not-kept", "note", (), message)]
    old = [(card.thresholds.get(name, 0), *card.unsure.get(name, (0, 0))) for name in thresholds]
    new = [(value, *bands.get(name, (0, 0))) for name, value in thresholds.items()]
    try:
        if card.thresholds_recall != recall or not np.allclose(new, old, rtol=1e-3):
            save_thresholds(detector.path, thresholds, recall, bands)
    except OSError as error:
        message = f"cannot be written ({error.strerror}), so `predict` will not get the thresholds."
        return False, [Finding("thresholds-not-kept", "warning", (detector.path.name,), message)]
    return True, []


def _score_variants(
    predictions: Predictions, protocol: EvaluationProtocol, thresholds: Sequence[float]
) -> dict[str, Robustness]:
    photos = {image.name: image for image in protocol.primary if image.variant is None}
    by_step: dict[str, list[Sample]] = {}
    for image in protocol.variants:
        if image.variant and image.name in predictions.by_name and image.photo in photos:
            by_step.setdefault(image.variant.step, []).append(image)
    results = {}
    for step, images in sorted(by_step.items()):
        originals = [photos[name] for name in dict.fromkeys(image.photo for image in images)]
        if predictions.can_score(images) and predictions.can_score(originals):
            augmented, original = (
                predictions.score_images(subset, thresholds, protocol.scenes) for subset in (images, originals)
            )
            get_delta = partial(estimate_delta, [augmented.bootstrap], [original.bootstrap])
            results[step] = Robustness(
                augmented.get_scores(), get_delta("f1"), get_delta("map50") if augmented.kind is BoxScores else None
            )
    return results
