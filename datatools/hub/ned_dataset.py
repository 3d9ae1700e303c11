"""The building surface defect dataset of the YOLO-NED paper, and the paper's counts for it."""

from dataclasses import dataclass

from datatools.core.findings import Finding
from datatools.core.statistics import DatasetStatistics

ALIAS = "defects"
REPO_ID = "xueaidezhouzhou/buildingsurfacedefectdetection"

# In class id order. The paper's tables swap the last two.
BOX_COUNTS = {
    "exposed_reinforcement": 8019,
    "rust_stain": 7211,
    "crack": 10983,
    "spalling": 7627,
    "efflorescence": 4239,
    "delamination": 1005,
}
PHOTO_COUNTS = {"train": 5882, "val": 736, "test": 736}

_COUNT_TOLERANCE = 0.05  # relative to the paper's count


@dataclass(frozen=True)
class CountComparison:
    what: str
    here: int
    paper: int


def compare_with_paper(statistics: DatasetStatistics) -> list[CountComparison]:
    """Classes are matched by name, or by id if the publisher names them otherwise."""
    photos = {split: counts.photos for split, counts in statistics.splits.items()}
    boxes = {c.name.lower().replace(" ", "_"): sum(c.boxes.values()) for c in statistics.classes}
    if boxes.keys() != BOX_COUNTS.keys():
        boxes = dict(zip(BOX_COUNTS, boxes.values(), strict=False))
    return [
        *(
            CountComparison(f"{split} photos", photos.get(split, 0), expected)
            for split, expected in PHOTO_COUNTS.items()
        ),
        *(CountComparison(f"{name} boxes", boxes.get(name, 0), expected) for name, expected in BOX_COUNTS.items()),
    ]


def check_counts(counts: list[CountComparison]) -> list[Finding]:
    mismatches = [count.what for count in counts if abs(count.here - count.paper) > _COUNT_TOLERANCE * count.paper]
    message = (
        f"The counts of {', '.join(mismatches)} differ from the paper's by over"
        f" {_COUNT_TOLERANCE:.0%}, so the"
        " data or its class order may differ, and results may not be comparable. To view the"
        " classes, run: datatools qa --report qa.html"
    )
    return [Finding("differs-from-paper", "warning", (), message)] if mismatches else []
