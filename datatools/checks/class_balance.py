"""Checks for classes that are missing from a split, or too rare to evaluate."""

from collections.abc import Iterator

from datatools.checks.issues import Issue
from datatools.core.dataset import SPLITS
from datatools.core.findings import Finding
from datatools.core.statistics import DatasetStatistics
from datatools.core.text import pluralize

MIN_EVALUATION_BOXES = 10  # with fewer, one miss changes the recall by more than 0.1


def check_class_balance(photo_counts: DatasetStatistics) -> Iterator[Issue]:
    """`photo_counts` must exclude variants, which are not independent samples."""
    for counts in photo_counts.classes:
        for split in (split for split in SPLITS if split in photo_counts.splits):
            box_count, total = counts.boxes[split], sum(counts.boxes.values())
            remedy = "Split again, or label more photos of it."
            if total and not box_count:
                consequence = "learnt" if split == "train" else "measured there"
                message = f"'{counts.name}' is not in {split}, so it cannot be {consequence}. {remedy}"
                finding = Finding("class-missing", "warning", (), message)
            elif split != "train" and 0 < box_count < MIN_EVALUATION_BOXES:
                message = (
                    f"'{counts.name}' has {pluralize(box_count, 'box')} in the {split}"
                    " photos, too few"
                    f" for a trustworthy score. {remedy}"
                )
                is_very_rare = 2 * box_count < MIN_EVALUATION_BOXES
                finding = Finding("class-rare", "warning" if is_very_rare else "note", (), message)
            else:
                continue
            yield Issue(finding, classes=[counts.name], split=split)
