"""What the two papers publish for their ablation rows. None of it was measured by datatools."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PublishedMetrics:
    """One row. Scores are fractions; YOLO-NED's paper rounds its parameters to 0.1 million."""

    params: int
    gflops: float
    precision: float
    recall: float
    f1: float
    map50: float
    map50_95: float | None = None


@dataclass(frozen=True)
class Paper:
    title: str
    classes: int
    ratio: str
    rows: dict[str, PublishedMetrics]  # by model name, the baseline first


# Each key is also the name of the paper's training recipe.
PAPERS = {
    "mbav": Paper(
        "MBAV, Table 3",
        classes=5,
        ratio="7:2:1",
        rows={
            "yolov8n": PublishedMetrics(3_006_623, 8.1, 0.923, 0.835, 0.877, 0.883),
            "mbav-m": PublishedMetrics(3_038_715, 8.7, 0.945, 0.841, 0.890, 0.898),
            "mbav-b": PublishedMetrics(2_675_287, 7.3, 0.931, 0.844, 0.885, 0.901),
            "mbav": PublishedMetrics(2_707_379, 8.0, 0.952, 0.827, 0.885, 0.909),
        },
    ),
    "ned": Paper(
        "YOLO-NED, Table 2",
        classes=6,
        ratio="8:1:1",
        rows={
            "yolov8n": PublishedMetrics(3_000_000, 8.1, 0.727, 0.611, 0.664, 0.690, 0.487),
            "ned-nam": PublishedMetrics(3_000_000, 8.1, 0.716, 0.651, 0.682, 0.707, 0.497),
            "ned-nam-evc": PublishedMetrics(7_300_000, 21.4, 0.750, 0.653, 0.698, 0.724, 0.517),
            "ned": PublishedMetrics(7_400_000, 21.1, 0.758, 0.665, 0.708, 0.729, 0.529),
            "ned-inner": PublishedMetrics(7_300_000, 21.6, 0.735, 0.652, 0.695, 0.714, 0.503),
            "ned-odconv": PublishedMetrics(8_600_000, 20.5, 0.757, 0.631, 0.688, 0.710, 0.507),
        },
    ),
}


def find_paper(model: str) -> str | None:
    """Return the key of the paper that `model` belongs to, such as `ned` for ned-nam."""
    family = model.partition("-")[0]
    return family if family in PAPERS else None
