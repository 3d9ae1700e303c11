"""A finding with the samples and boxes that a report needs to display it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from datatools.core.dataset import Provenance, Sample
from datatools.core.findings import Finding, Origin, Severity
from datatools.core.outlines import Box, Outline
from datatools.io.files import hash_bytes_64


@dataclass(frozen=True, slots=True)
class Issue:
    """Each check yields the issues of one kind in descending order of severity."""

    finding: Finding
    samples: Sequence[Sample] = ()
    classes: Sequence[str] = ()
    rows: Sequence[int] = ()  # indices of the affected boxes in the first sample
    predicted: tuple[Box, str] | None = None  # predicted box in the first sample, and its caption
    outline: Outline | None = None  # of a missing object, from a segmentation model
    split: str = ""  # for a finding without samples

    @property
    def photos(self) -> list[Sample]:
        """The samples that are not variants."""
        return [sample for sample in self.samples if not sample.variant]

    def to_keyed_finding(self) -> Finding:
        """Add ids, origins and a key that is stable while kind, photos and objects are the same."""
        photos = tuple(dict.fromkeys(sample.id for sample in self.samples if sample.id))
        objects = tuple(self.samples[0].objects.ids[row] for row in self.rows)
        rounded_box = self.predicted and [round(value, -1) for value in self.predicted[0]]
        finding = self.finding
        class_names = [] if self.samples else sorted(self.classes)
        subject = sorted(photos) or class_names or finding.files or finding.message
        key_fields = (finding.kind, finding.severity, subject, sorted(objects), rounded_box, self.split)
        key = hash_bytes_64(ascii(key_fields).encode())
        origins = tuple(
            _build_origin(sample.seen[-1], () if index else objects)
            for index, sample in enumerate(self.samples)
            if sample.seen
        )
        return replace(finding, photos=photos, objects=objects, key=key, origins=origins)


def _build_origin(provenance: Provenance, object_ids: Sequence[int]) -> Origin:
    shape_refs = (provenance.shapes[object_id - 1] for object_id in object_ids if object_id <= len(provenance.shapes))
    return Origin(provenance.source, provenance.file, tuple(filter(None, shape_refs)))


def create_image_issue(kind: str, severity: Severity, samples: Sequence[Sample], message: str) -> Issue:
    return Issue(Finding(kind, severity, tuple(s.file for s in samples), message), samples)


def create_box_issue(
    kind: str, severity: Severity, sample: Sample, rows: Sequence[int], names: Sequence[str], message: str
) -> Issue:
    """`message` is prefixed with the first box of `rows`, as "the 'crack' box at (10, 20)"."""
    classes = [names[sample.class_ids[row]] for row in rows]
    message = f"the '{classes[0]}' box at {format_box_centre(sample.xyxy[rows[0]].tolist())} {message}"
    return Issue(Finding(kind, severity, list_sample_files(sample), message), [sample], classes, rows)


def list_sample_files(sample: Sample) -> tuple[str, ...]:
    """Return the label file, if any, and then the image file."""
    return tuple(dict.fromkeys(filter(None, (sample.label_file, sample.file))))


def format_box_centre(box: Sequence[float]) -> str:
    return f"({(box[0] + box[2]) / 2:.0f}, {(box[1] + box[3]) / 2:.0f})"
