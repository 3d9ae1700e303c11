"""All checks, grouped into families that can run separately."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from datatools.checks.class_balance import check_class_balance
from datatools.checks.duplicates import check_duplicates, check_groups
from datatools.checks.image_quality import check_image_quality
from datatools.checks.issues import Issue
from datatools.checks.label_errors import find_label_errors
from datatools.checks.labels import check_label_quality
from datatools.checks.options import Detector
from datatools.core.dataset import Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.settings import Settings
from datatools.core.statistics import compute_statistics

# Readers repair these and only warn, but an external trainer would use the directory as it is.
_LEAKAGE_KINDS = ("train-is-val", "splits-overlap", "split-misdirected")


def create_ingest_issues(findings: Iterable[Finding]) -> Iterator[Issue]:
    """Wrap the findings from opening the dataset, raising leakage to the severity "error"."""
    return (Issue(replace(f, severity="error") if f.kind in _LEAKAGE_KINDS else f) for f in findings)


@dataclass
class CheckRunner:
    dataset: Dataset
    settings: Settings
    imgsz: int  # training size in pixels, at which box sizes are checked
    _corrupt: set[Sample] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.photos = self.dataset.photos().samples
        self._variants = [sample for sample in self.dataset.samples if sample.variant]

    def check_labels(self) -> Iterator[Issue]:
        yield from check_label_quality(self.dataset, self.imgsz)
        yield from check_class_balance(compute_statistics(self.dataset.names, self.photos))

    def check_images(self) -> Iterator[Issue]:
        for issue in check_image_quality(self.photos, self._variants):
            if issue.finding.severity == "error":
                self._corrupt.add(issue.samples[0])
            yield issue

    def check_duplicates(self) -> Iterator[Issue]:
        yield from check_duplicates(self.photos, self._variants, self.dataset.names)
        yield from check_groups(self.photos, self.settings.split)

    def check_with_model(self, detector: Detector) -> Iterator[Issue]:
        """Call after `check_images`, which identifies the corrupt images to skip."""
        readable = [photo for photo in self.photos if photo not in self._corrupt]
        return find_label_errors(readable, self.dataset.names, detector)
