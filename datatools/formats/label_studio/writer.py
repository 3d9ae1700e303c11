"""Label Studio writer: `tasks.json`, `images/<split>/` and the labelling interface config."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree as xml

import msgspec
import numpy as np

from datatools.core.dataset import Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.outlines import BOX_TOLERANCE_PIXELS, Box, Outline
from datatools.formats import writer_utils
from datatools.formats.label_studio import rle
from datatools.formats.rasterize import rasterize_object
from datatools.formats.rings import build_single_ring
from datatools.formats.shape_builders import is_rectangle

CONFIG_FILE = "label-studio-config.xml"


def write_label_studio(dataset: Dataset, directory: Path) -> list[Finding]:
    writer_utils.reject_control_characters(dataset)
    encode_task = partial(_encode_task, dataset.names)
    tasks, tools = [], {"rectangle"}
    for task, task_tools in writer_utils.export_samples(dataset.photos(), directory, "images/{split}", encode_task):
        tasks.append(task)
        tools |= task_tools
    writer_utils.write_file(directory / "tasks.json", b"[\n" + b",\n".join(tasks) + b"\n]\n")

    view = xml.Element("View")
    xml.SubElement(view, "Image", name="image", value="$image", zoom="true")
    for tool in sorted(tools):
        control = xml.SubElement(view, f"{tool.title()}Labels", name=tool, toName="image")
        for name in dataset.names:
            xml.SubElement(control, "Label", value=name)
    xml.indent(view)
    writer_utils.write_file(directory / CONFIG_FILE, xml.tostring(view, "utf-8") + b"\n")
    return writer_utils.report_omitted_variants(dataset)


def _encode_task(names: Sequence[str], sample: Sample) -> tuple[bytes, set[str]]:
    """Return the task's JSON and the tools it uses. Pre-labels become predictions to submit."""
    objects, results = sample.objects, []
    for row, (box, outline) in enumerate(objects.list_shapes()):
        tool, value = _convert_geometry(sample, box, outline)
        result: dict[str, Any] = {
            "id": f"object{objects.ids[row]}",
            "type": f"{tool}labels",
            "from_name": tool,
            "to_name": "image",
            "original_width": sample.width,
            "original_height": sample.height,
            "image_rotation": 0,
            "value": value | {f"{tool}labels": [names[objects.classes[row]]]},
        }
        if objects.confidences is not None:
            result["score"] = objects.confidences[row]
        results.append(result)
    path = quote(f"images/{sample.split}/{writer_utils.get_image_filename(sample)}", errors="surrogateescape")
    task: dict[str, object] = {"data": {"image": f"/data/local-files/?d={path}"}}
    if objects.confidences is None:
        task["annotations"] = [{"result": results}]
    else:
        min_score = min(objects.confidences, default=0.0)
        task["predictions"] = [{"model_version": "datatools", "score": min_score, "result": results}]
    return msgspec.json.encode(task), {result["from_name"] for result in results}


def _convert_geometry(sample: Sample, box: Box, outline: Outline | None) -> tuple[str, dict[str, object]]:
    scale_x, scale_y = 100 / sample.width, 100 / sample.height

    def build_rectangle(x: float, y: float, width: float, height: float, angle: float) -> dict[str, object]:
        origin = {"x": x * scale_x, "y": y * scale_y}
        return {**origin, "width": width * scale_x, "height": height * scale_y, "rotation": angle}

    if outline is None:
        return "rectangle", build_rectangle(*box[:2], box[2] - box[0], box[3] - box[1], 0)
    points = outline.parts[0]
    if outline.kind == "rotated" and is_rectangle(points, BOX_TOLERANCE_PIXELS):
        a, b, c, d = points
        if (b[0] - a[0]) * (c[1] - b[1]) < (b[1] - a[1]) * (c[0] - b[0]):
            b = d  # the corners must go clockwise
        angle = math.degrees(math.atan2(b[1] - a[1], b[0] - a[0])) % 360
        return "rectangle", build_rectangle(*a, math.dist(a, b), math.dist(b, c), angle)
    if outline.kind == "circle":
        (x, y), radius = points[0], math.dist(*points)
        radii = {"radiusX": radius * scale_x, "radiusY": radius * scale_y}
        return "ellipse", {"x": x * scale_x, "y": y * scale_y, **radii, "rotation": 0}
    if outline.kind == "mask":
        left, top, patch = rasterize_object(box, outline, sample.width, sample.height)
        mask = np.zeros((sample.height, sample.width), np.uint8)
        mask[top : top + patch.shape[0], left : left + patch.shape[1]] = patch
        return "brush", {"format": "rle", "rle": rle.encode_brush_rle(mask)}
    ring = points if outline.is_single_ring else build_single_ring(box, outline)
    return "polygon", {"points": np.multiply(ring, (scale_x, scale_y)).tolist(), "closed": True}
