"""The HTML page of a comparison."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datatools.models.commands.compare.table import Comparison
from datatools.models.evaluation.evaluator import ScoredImages
from datatools.models.evaluation.metrics import RECALL_STEPS, compute_precision_curve
from datatools.report.templating import write_page


def write_report(result: Comparison, data: Path, scored: Sequence[ScoredImages]) -> None:
    """`scored` holds each row's first seed."""
    curves, changes, key = {}, {}, result.kind.deciding
    for row, seed in zip(result.rows, scored, strict=True):
        if seed.ranked:
            labelled = np.flatnonzero(seed.labels.any(axis=0)).tolist()
            class_curves = [compute_precision_curve(seed.ranked, class_id) for class_id in labelled]
            curves[row.model] = RECALL_STEPS, np.mean(class_curves, 0)
    for row in result.rows[1:]:
        deltas = [("all", row.differences[key])]
        deltas += [(name, class_row.differences[key]) for name, class_row in row.classes.items()]
        changes[row.model] = [(name, delta.value, delta.low, delta.high) for name, delta in deltas]
    write_page(result.report, "comparison.html", result=result, data=data.name, curves=curves, changes=changes)
