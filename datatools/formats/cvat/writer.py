"""'CVAT for images 1.1' writer: `annotations.xml`, `images/` and the labels for a new task."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree import ElementTree as xml

import msgspec
import numpy as np

from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.core.outlines import BOX_TOLERANCE_PIXELS, Box, Outline
from datatools.formats import writer_utils
from datatools.formats.cvat.shapes import PRELABEL_TAG, Element, hash_cvat_shapes, parse_cvat_shape
from datatools.formats.rasterize import rasterize_object
from datatools.formats.rings import build_single_ring
from datatools.formats.shape_builders import is_rectangle

LABELS_FILE = "cvat-labels.json"  # for the Raw tab of CVAT's label editor


def write_cvat(dataset: Dataset, directory: Path) -> list[Finding]:
    writer_utils.reject_control_characters(dataset)
    photos = dataset.photos()
    has_prelabels = any(sample.guessed for sample in photos.samples)
    if has_prelabels and PRELABEL_TAG in dataset.names:
        raise DatatoolsError(f"The label '{PRELABEL_TAG}' is reserved for pre-labels. Use --rename on that class.")
    labels = [_build_label(name, "any", "score" * has_prelabels) for name in dataset.names]
    labels += [_build_label(PRELABEL_TAG, "tag", "digest")] * has_prelabels
    writer_utils.write_file(directory / LABELS_FILE, msgspec.json.format(msgspec.json.encode(labels)))

    document = xml.Element("annotations")
    xml.SubElement(document, "version").text = "1.1"
    labels_element = xml.SubElement(xml.SubElement(xml.SubElement(document, "meta"), "task"), "labels")
    for label in labels:
        entry = xml.SubElement(labels_element, "label")
        for key in ("name", "type"):
            xml.SubElement(entry, key).text = str(label[key])
    images = writer_utils.export_samples(photos, directory, "images", partial(_build_image_element, dataset.names))
    # CVAT numbers a task's frames in the order of their names.
    for frame_index, image in enumerate(sorted(images, key=lambda image: image.attrib["name"])):
        image.attrib = {"id": str(frame_index)} | image.attrib
        document.append(image)
    xml.indent(document)
    text = xml.tostring(document, "utf-8", xml_declaration=True)
    writer_utils.write_file(directory / "annotations.xml", text + b"\n")
    return writer_utils.report_omitted_variants(dataset)


def _build_label(name: str, label_type: str, attribute: str) -> dict[str, object]:
    text_attribute = {"name": attribute, "input_type": "text", "mutable": False, "values": [""]}
    return {"name": name, "type": label_type, "attributes": [text_attribute] if attribute else []}


def _build_image_element(names: Sequence[str], sample: Sample) -> xml.Element:
    size = {"width": str(sample.width), "height": str(sample.height)}
    image = xml.Element("image", {"name": writer_utils.get_image_filename(sample), "subset": sample.split} | size)
    source, scores = "auto" if sample.guessed else "manual", sample.objects.confidences
    elements = [
        {"label": names[class_id], "source": source, "occluded": "0"}
        | _convert_geometry(sample, box, outline)
        | {"z_order": "0"}
        for class_id, (box, outline) in zip(sample.objects.classes, sample.objects.list_shapes(), strict=True)
    ]
    for row, element in enumerate(elements):
        shape = xml.SubElement(image, element[""], {k: v for k, v in element.items() if k})
        if scores is not None:
            xml.SubElement(shape, "attribute", name="score").text = f"{scores[row]:.3f}"
    if sample.guessed:
        tag = xml.SubElement(image, "tag", label=PRELABEL_TAG, source=source)
        xml.SubElement(tag, "attribute", name="digest").text = hash_cvat_shapes(map(parse_cvat_shape, elements))
    return image


def _convert_geometry(sample: Sample, box: Box, outline: Outline | None) -> Element:
    if outline is None:
        return _build_element("box", xtl=box[0], ytl=box[1], xbr=box[2], ybr=box[3])
    points = outline.parts[0]
    if outline.kind == "rotated" and is_rectangle(points, BOX_TOLERANCE_PIXELS):
        (x, y), (dx, dy) = np.mean(points, axis=0), np.subtract(points[1], points[0])
        half_width, half_height = math.hypot(dx, dy) / 2, math.dist(points[1], points[2]) / 2
        angle = math.degrees(math.atan2(dy, dx)) % 360
        return _build_element(
            "box", xtl=x - half_width, ytl=y - half_height, xbr=x + half_width, ybr=y + half_height, rotation=angle
        )
    if outline.kind == "circle":
        radius = math.dist(*points)
        return _build_element("ellipse", cx=points[0][0], cy=points[0][1], rx=radius, ry=radius)
    if outline.kind == "mask":
        left, top, patch = rasterize_object(box, outline, sample.width, sample.height)
        changes = np.flatnonzero(np.diff(patch.ravel(), prepend=0))
        runs = ", ".join(map(str, np.diff([0, *changes, patch.size])))
        extent = {"left": left, "top": top, "width": patch.shape[1], "height": patch.shape[0]}
        return {"": "mask", "rle": runs} | {key: str(value) for key, value in extent.items()}
    is_line = outline.kind == "line" and not outline.line_width
    ring = points if is_line or outline.is_single_ring else build_single_ring(outline.bounds(), outline)
    text = ";".join(f"{x:.2f},{y:.2f}" for x, y in ring)
    return {"": "polyline" if is_line else "polygon", "points": text}


def _build_element(tag: str, **numbers: float) -> Element:
    """Use two decimals, as CVAT does, so that its export reproduces the values."""
    return {"": tag} | {key: f"{value:.2f}" for key, value in numbers.items()}
