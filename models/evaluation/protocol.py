"""Selects the images for the primary score, for threshold tuning and for secondary scores."""

from dataclasses import dataclass

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding
from datatools.models.evaluation.leakage import TrainingHistory, find_leakage, restore_run_splits


@dataclass(frozen=True)
class EvaluationProtocol:
    split: str
    primary: list[Sample]
    leaked: list[Sample]  # excluded, because training used them or their scenes
    variants: list[Sample]  # of the photos in `primary`
    tuning: list[Sample]  # the val photos that the model was not trained on
    scenes: dict[str, int]  # by photo name
    findings: list[Finding]

    @property
    def scorable(self) -> list[Sample]:
        return list(dict.fromkeys([*self.primary, *self.leaked, *self.variants]))


def plan_evaluation(
    dataset: Dataset, history: TrainingHistory, split: str | None, with_variants: bool
) -> EvaluationProtocol:
    if split not in (None, "test", "val"):
        raise UsageError(f"--split {split} cannot be scored. Use test or val.")
    dataset, findings = _drop_prelabelled(restore_run_splits(dataset.without_tiles(), history))
    if split is None:
        split = "test" if "test" in dataset.splits else "val"
    if split not in dataset.splits:
        raise DatatoolsError(
            f"The dataset has no {split} photos that the model was not trained on. Pass another"
            " as --data, or hold some out with `datatools split` and train again."
        )
    if split == "val":
        cause = "" if "test" in dataset.splits else "There is no test split, so val is scored. "
        message = f"{cause}The score is optimistic: val also chooses the epoch and the thresholds."
        findings.append(Finding("scored-on-val", "warning" if cause else "note", (), message))

    leakage = find_leakage(dataset, history)
    leaked_names = leakage.in_trained_scenes | (leakage.validated if split == "test" else set())
    images = dataset.subset(split).samples
    counted = [image for image in images if with_variants or image.variant is None]
    primary = [image for image in counted if image.photo not in leaked_names]
    leaked = [image for image in counted if image.photo in leaked_names]
    if not primary:
        raise DatatoolsError(
            f"The model has seen every {split} photo, or another of its scene, so a score would"
            " be invalid. Run `datatools split` and train again, or pass other photos as --data."
        )
    if not any(len(image.class_ids) for image in primary):
        raise DatatoolsError(f"The {split} photos that can be scored have no labels. Label some.")
    if leaked:
        files = tuple(image.file for image in leaked if image.variant is None)
        message = (
            "not counted in the score, because training saw them or other photos of their scenes."
            f" To score all of {split}, run `datatools split` and train again."
        )
        findings.append(Finding("seen-in-training", "warning", files, message))
    variants = [image for image in images if image.variant and image.photo not in leaked_names]
    val = dataset.photos().subset("val").samples
    tuning = [photo for photo in val if photo.name not in leakage.trained]
    return EvaluationProtocol(split, primary, leaked, variants, tuning, leakage.scenes, findings)


def _drop_prelabelled(dataset: Dataset) -> tuple[Dataset, list[Finding]]:
    """Drop unchecked pre-labels: against its own predictions, a model is right by definition."""
    prelabelled = {s.name: s.file for s in dataset.samples if s.guessed and s.split != "train"}
    if not prelabelled:
        return dataset, []
    samples = tuple(sample for sample in dataset.samples if sample.photo not in prelabelled)
    message = "not scored, because their labels are a model's unchecked predictions."
    finding = Finding("guesses-not-scored", "note", tuple(prelabelled.values()), message)
    return Dataset(dataset.names, samples, dataset.commit), [finding]
