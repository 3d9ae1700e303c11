"""Writers for YOLO segmentation and oriented boxes. Plain boxes are datatools' native format."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from datatools.core.dataset import UNSPLIT, Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.outlines import Box, Outline, Ring
from datatools.formats.rings import build_single_ring
from datatools.formats.writer_utils import export_samples, report_samples, write_file
from datatools.io.yaml_files import dump_yaml

RingBuilder = Callable[[Sample, Box, Outline | None], Ring]


def write_yolo_seg(dataset: Dataset, directory: Path) -> list[Finding]:
    return _write_dataset(dataset, directory, _build_segment_ring)


def write_yolo_obb(dataset: Dataset, directory: Path) -> list[Finding]:
    return _write_dataset(dataset, directory, _build_obb_ring)


def _build_segment_ring(sample: Sample, box: Box, outline: Outline | None) -> Ring:
    return build_single_ring(box, outline)


def _build_obb_ring(sample: Sample, box: Box, outline: Outline | None) -> Ring:
    from datatools.formats.polygon_clipping import (
        fit_rotated_rectangle,  # needs NumPy
        to_ring,
    )

    return to_ring(fit_rotated_rectangle(box, outline, sample.width, sample.height))


def _write_dataset(dataset: Dataset, directory: Path, build_ring: RingBuilder) -> list[Finding]:
    write_labels = partial(_write_rows, directory.resolve(), build_ring)
    outline_flags = list(export_samples(dataset, directory, "images/{split}", write_labels))
    splits = [split for split in dataset.splits if split != UNSPLIT]
    split_paths = {split: f"images/{split}" for split in splits} or {"train": f"images/{UNSPLIT}"}
    write_file(directory / "data.yaml", dump_yaml({**split_paths, "names": dict(enumerate(dataset.names))}))
    box_only_samples = [
        sample for sample, has_outlines in zip(dataset.samples, outline_flags, strict=True) if not has_outlines
    ]
    message = "objects without an outline are written as upright rectangles. Draw polygons for more."
    findings = report_samples(box_only_samples, "no-outline", message)
    if not splits:
        message = "data.yaml has no val, as the dataset is not split. Split it, then export again."
        findings.append(Finding("not-split", "note", (), message))
    return findings


def _write_rows(directory: Path, build_ring: RingBuilder, sample: Sample) -> bool:
    """Write the label file, and return whether every object has an outline."""
    shapes = sample.objects.list_shapes()
    rows, width, height = [], sample.width, sample.height
    for class_id, (box, outline) in zip(sample.objects.classes, shapes, strict=True):
        values = [v for x, y in build_ring(sample, box, outline) for v in (x / width, y / height)]
        rows.append(f"{class_id}{' %.7f' * len(values) % tuple(values)}\n")
    write_file(f"{directory}/labels/{sample.split}/{sample.name}.txt", "".join(rows).encode())
    return all(outline for _, outline in shapes)
