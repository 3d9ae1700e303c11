"""labelme JSON writer, limited to the shape types that every version supports."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from datatools.core.dataset import UNSPLIT, Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.outlines import Box, Outline, Ring
from datatools.formats import prelabel_marker
from datatools.formats.rings import build_single_ring
from datatools.formats.writer_utils import (
    export_samples,
    get_image_filename,
    report_omitted_variants,
    round_values,
    write_class_list,
    write_file,
)

_VERSION = "5.3.1"  # the labelme version whose schema is written


def write_labelme(dataset: Dataset, directory: Path) -> list[Finding]:
    photos = dataset.photos()
    subdir = "" if photos.splits == (UNSPLIT,) else "{split}"
    list(
        export_samples(
            photos, directory, subdir, partial(_write_label_file, directory.resolve(), subdir, dataset.names)
        )
    )
    write_class_list(dataset, directory)
    return report_omitted_variants(dataset)


def encode_labelme_json(sample: Sample, names: Sequence[str], image_path: str) -> bytes:
    """Encode `sample`, marking pre-labels. `image_path` is relative to the JSON file."""
    scores = sample.objects.confidences
    shapes: list[dict[str, Any]] = []
    for row, (box, outline) in enumerate(sample.objects.list_shapes()):
        shape_type, points = _convert_geometry(box, outline)
        values = iter(round_values(chain.from_iterable(points)))
        shapes.append(
            {
                "label": names[sample.objects.classes[row]],
                "points": [*zip(values, values, strict=True)],
                "group_id": None,
                "description": "" if scores is None else prelabel_marker.format_score(scores[row]),
                "shape_type": shape_type,
                "flags": {},
            }
        )
        if outline and outline.line_width:
            shapes[-1]["line_width"] = outline.line_width
    content: dict[str, object] = {
        "version": _VERSION,
        "flags": {prelabel_marker.REVIEWED_FLAG: False} if sample.guessed else {},
        "shapes": shapes,
        "imagePath": image_path,
        "imageData": None,
        "imageHeight": sample.height,
        "imageWidth": sample.width,
    }
    if sample.guessed:
        content[prelabel_marker.DIGEST_KEY] = prelabel_marker.hash_shapes((s["label"], s["points"]) for s in shapes)
    return msgspec.json.format(msgspec.json.encode(content))


def _convert_geometry(box: Box, outline: Outline | None) -> tuple[str, Ring]:
    if outline is None:
        return "rectangle", [box[:2], box[2:]]
    points = outline.parts[0]
    if outline.kind == "line":
        return "line" if len(points) == 2 else "linestrip", points
    if outline.kind == "circle":
        return "circle", points
    return "polygon", points if outline.is_single_ring else build_single_ring(outline.bounds(), outline)


def _write_label_file(directory: Path, subdir: str, names: Sequence[str], sample: Sample) -> None:
    path = f"{directory}/{subdir.format(split=sample.split)}/{sample.name}.json"
    write_file(path, encode_labelme_json(sample, names, get_image_filename(sample)))
