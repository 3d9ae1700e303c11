"""The report's charts of classes and boxes."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from markupsafe import Markup

from datatools.core.box_table import BoxTable
from datatools.core.statistics import DatasetStatistics
from datatools.report import charts

_MAX_BARS, _MAX_MATRIX_CLASSES = 24, 12
_POSITION_BINS = 24


def render_plots(
    table: BoxTable, counts: DatasetStatistics, names: Sequence[str], imgsz: int
) -> Iterator[tuple[str, Markup, str]]:
    """Yield (title, SVG chart, caption) for each plot."""
    if not len(table.class_ids):
        return
    by_frequency = np.argsort(-np.bincount(table.class_ids, minlength=len(names)), kind="stable").tolist()
    top_ids = by_frequency[:_MAX_BARS]
    series = {split: [counts.classes[i].boxes[split] for i in top_ids] for split in counts.splits}
    chart = charts.render_bar_chart([names[i] for i in top_ids], series)
    yield "Class balance", chart, f"Boxes in each split{_describe_truncation(top_ids, names)}."

    sizes = np.sqrt(table.scale_box_sizes(imgsz).prod(axis=1))
    edges = 2.0 ** np.arange(2, np.log2(imgsz) + 0.5, 0.5)
    chart = _render_histogram(sizes, edges, [f"{edge:.0f}" for edge in edges], "pixels", "boxes")
    yield "Box size", chart, f"Mean side, at a training size of {imgsz}."

    powers = np.arange(-6, 7)
    labels = [f"{2 ** max(p, 0)}:{2 ** max(-p, 0)}" for p in powers.tolist()]
    log_aspects = np.log2(table.box_sizes[:, 0] / table.box_sizes[:, 1])
    chart = _render_histogram(log_aspects, powers - 0.5, labels, "width to height", "boxes")
    yield "Box shape", chart, "Tall boxes to the left, wide ones to the right."

    x, y = ((table.xyxy[:, :2] + table.xyxy[:, 2:]) / 2 / table.image_sizes).T
    grid = np.histogram2d(y, x, _POSITION_BINS, [[0, 1], [0, 1]])[0]
    yield "Box position", charts.render_heat_map(grid), "Distribution of box centres in the image."

    step = int(table.box_counts.max()) // 20 + 1
    starts = [0, *range(1, int(table.box_counts.max()) + step + 1, step)]
    labels = [str(a) if b == a + 1 else f"{a}–{b - 1}" for a, b in pairwise(starts)]
    chart = _render_histogram(table.box_counts, np.array(starts[:-1]), labels, "boxes", "images")
    yield "Boxes per image", chart, "Images without a box are backgrounds."

    if len(top_ids := by_frequency[:_MAX_MATRIX_CLASSES]) > 1:
        present = np.zeros((len(top_ids), len(table.samples)))
        for row, class_id in enumerate(top_ids):
            present[row, table.image_indices[table.class_ids == class_id]] = 1
        labels = [names[i] for i in top_ids]
        chart = charts.render_heat_map(present @ present.T, labels, labels)
        yield ("Classes that occur together", chart, f"Images that show both{_describe_truncation(top_ids, names)}.")


def _render_histogram(
    values: np.ndarray, starts: np.ndarray, labels: Sequence[str], x_label: str, y_label: str
) -> Markup:
    """Values outside the range are counted in the first or last bin."""
    counts = np.bincount(np.searchsorted(starts[1:], values, "right"), minlength=len(starts))
    return charts.render_histogram(labels, counts.tolist(), x_label, y_label)


def _describe_truncation(top_ids: Sequence[int], names: Sequence[str]) -> str:
    return f", for the {len(top_ids)} commonest classes" if len(top_ids) < len(names) else ""
