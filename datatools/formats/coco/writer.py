"""COCO writer: `images/<split>/` and `annotations/instances_<split>.json`."""

import json
from itertools import chain, count
from pathlib import Path

import msgspec

from datatools.core.dataset import Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.outlines import Box, Outline
from datatools.formats.rings import build_rings, compute_ring_area
from datatools.formats.writer_utils import export_samples, get_image_filename, round_values, write_file

FIRST_COCO_ID = 1  # pycocotools treats annotation id 0 as "not matched"


def assign_image_ids(dataset: Dataset) -> dict[str, int]:
    """Number the images in name order across splits. A category id is class id + FIRST_COCO_ID."""
    return dict(zip(sorted(sample.name for sample in dataset.samples), count(FIRST_COCO_ID)))


def write_coco(dataset: Dataset, directory: Path) -> list[Finding]:
    categories = [
        {"id": category_id, "name": name, "supercategory": ""}
        for category_id, name in enumerate(dataset.names, FIRST_COCO_ID)
    ]
    images: dict[str, list[object]] = {split: [] for split in dataset.splits}
    annotations: dict[str, list[object]] = {split: [] for split in dataset.splits}
    ids, object_ids = assign_image_ids(dataset), count(FIRST_COCO_ID)
    exported = export_samples(dataset, directory, "images/{split}", _encode_objects)
    for sample, objects in zip(dataset.samples, exported, strict=True):
        image_id = ids[sample.name]
        size = {"width": sample.width, "height": sample.height}
        images[sample.split].append({"id": image_id, "file_name": get_image_filename(sample), **size})
        annotations[sample.split] += (
            msgspec.Raw(b'{"id":%d,"image_id":%d,%b' % (next(object_ids), image_id, obj[1:])) for obj in objects
        )
    for split in dataset.splits:
        document = {
            "info": {},
            "licenses": [],
            "categories": msgspec.Raw(_encode_ascii_json(categories)),
            "images": msgspec.Raw(_encode_ascii_json(images[split])),
            "annotations": annotations[split],
        }
        write_file(directory / "annotations" / f"instances_{split}.json", msgspec.json.encode(document))
    return []


def _encode_ascii_json(value: object) -> str:
    """Escape non-ASCII characters, because pycocotools opens the file in the locale's encoding."""
    return json.dumps(value, separators=(",", ":"))


def _encode_objects(sample: Sample) -> list[bytes]:
    """Encode each object as JSON, which is fast to return from a worker."""
    objects = []
    for class_id, (box, outline) in zip(sample.objects.classes, sample.objects.list_shapes(), strict=True):
        x1, y1, x2, y2 = box
        pixel_area, segmentation = _build_segmentation(sample, box, outline)
        *bbox, pixel_area = round_values((x1, y1, x2 - x1, y2 - y1, pixel_area))
        fields = {"category_id": class_id + FIRST_COCO_ID, "bbox": bbox, "area": pixel_area, "iscrowd": 0}
        objects.append(msgspec.json.encode(fields | {"segmentation": segmentation}))
    return objects


def _build_segmentation(sample: Sample, box: Box, outline: Outline | None) -> tuple[float, object]:
    """Return the area in pixels and the value of COCO's `segmentation` field."""
    if outline is None:
        return (box[2] - box[0]) * (box[3] - box[1]), []
    if outline.kind == "mask":
        from datatools.core import masks  # needs NumPy

        if (mask := masks.render_mask_outline(outline, sample.width, sample.height)).any():
            rle = {"size": [sample.height, sample.width], "counts": masks.encode_mask(mask).counts}
            return int((mask > 0).sum()), rle
    parts = build_rings(box, outline)
    return sum(map(compute_ring_area, parts)), [round_values(chain.from_iterable(part)) for part in parts]
