"""Build labelme directories, and read datasets back as a trainer does."""

import base64
import io
import json
import os
import subprocess
import sys
import zlib

import cv2
import numpy as np
import yaml
from PIL import Image

import datatools
from datatools.editing.commit import ChangeSet, commit_change
from datatools.editing.operations import ObjectEdit, PhotoEdit
from datatools.store.transaction import read_photos

IMAGE_SIZE = (96, 64)
BOLT = ("bolt", 10, 8, 34, 24)
NUT = ("nut", 56, 36, 86, 56)
CLI_COMMAND = (sys.executable, "-c", "from datatools.cli.app import main; main()")


def make_image(seed, boxes=(), size=IMAGE_SIZE):
    """Return a dark texture that is unique to `seed`, with a bright patch in each of `boxes`."""
    rng = np.random.default_rng(zlib.crc32(str(seed).encode()))
    coarse = rng.integers(20, 130, (12, 16, 3), np.uint8)
    pixels = cv2.resize(coarse, size, interpolation=cv2.INTER_LINEAR)
    for _, x1, y1, x2, y2 in boxes:
        pixels[y1:y2, x1:x2] = rng.integers(190, 250, 3)
    return Image.fromarray(pixels)


def encode_image(image, image_format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, image_format, **options)
    return stream.getvalue()


def encode_base64(image, image_format="JPEG"):
    return base64.b64encode(encode_image(image, image_format)).decode()


def make_shape(label, points, shape_type="polygon", **fields):
    return {"label": label, "points": points, "shape_type": shape_type, **fields}


def make_rectangle(label, x1, y1, x2, y2, **fields):
    return make_shape(label, [[x1, y1], [x2, y2]], "rectangle", **fields)


def write_labelme(path, shapes, size=IMAGE_SIZE, **fields):
    """Write a labelme file. A shape is a dict, or a box such as BOLT."""
    document = {
        "version": "5.3.1",
        "shapes": [s if isinstance(s, dict) else make_rectangle(*s) for s in shapes],
        "imagePath": f"{path.stem}.jpg",
        "imageData": None,
        "imageWidth": size[0],
        "imageHeight": size[1],
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(json.dumps(document | fields, ensure_ascii=False, indent=2).encode())


def write_labelled_photo(path, shapes=(BOLT,), size=IMAGE_SIZE, seed=None, **fields):
    """Write a photo at `path`, and its labelme file in the same directory."""
    write_labelme(path.with_suffix(".json"), shapes, size, **({"imagePath": path.name} | fields))
    make_image(seed or f"{path.parent.name}/{path.name}", size=size).save(path)


def write_labelled_photos(directory, count, start=0):
    for number in range(start, start + count):
        shapes = [BOLT, NUT] if number % 3 else [make_shape("bolt", [[5, 5], [40, 9], [20, 30]])]
        write_labelled_photo(directory / f"p{number:03d}.jpg", shapes, seed=f"photo {number}")
    return directory


def list_images(root):
    return {path.stem: path for path in sorted(root.glob("images/*/*"))}


def read_splits(root):
    return {name: path.parent.name for name, path in list_images(root).items()}


def get_label_path(root, name):
    return root / "labels" / read_splits(root)[name] / f"{name}.txt"


def read_class_names(root):
    return list(yaml.safe_load((root / "data.yaml").read_bytes())["names"].values())


def read_boxes(root):
    names, boxes = read_class_names(root), {}
    for name, path in list_images(root).items():
        with Image.open(path) as image:
            scale = np.tile(image.size, 2)
        boxes[name] = []
        for row in (root / "labels" / path.parent.name / f"{name}.txt").read_bytes().splitlines():
            class_id, *values = row.split()
            x, y, w, h = np.array(values, float) * scale
            corners = np.round([x - w / 2, y - h / 2, x + w / 2, y + h / 2], 2).tolist()
            boxes[name].append((names[int(class_id)], *corners))
    return boxes


def read_outlines(root):
    with datatools.open_dataset(root) as opened:
        return {sample.name: sample.outlines() for sample in opened.dataset.samples}


def commit_boxes(root, objects):
    """Replace the boxes of each photo id in `objects`, as the review page would."""
    state, photos = read_photos(root, objects.keys())
    edits = []
    for photo in photos:
        new = zip(objects[photo.id].classes, objects[photo.id].list_boxes(), strict=True)
        removed = [ObjectEdit(object_id, remove=True) for object_id in photo.objects.ids]
        added = [ObjectEdit(label=state.names[class_id], box=box) for class_id, box in new]
        edits.append(PhotoEdit(photo.id, removed + added))
    return commit_change(root, ChangeSet(edits), "review")


def snapshot_files(directory):
    """Map each relative path to its bytes, except in .datatools, which contains timestamps."""
    paths = (path for path in sorted(directory.rglob("*")) if ".datatools" not in path.parts)
    files = (path for path in paths if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def summarize_findings(result, severity=None):
    """Return the set of (kind, first file) of the findings with `severity`, or of all."""
    findings = (f for f in result.findings if severity in (None, f.severity))
    return {(finding.kind, next(iter(finding.files), None)) for finding in findings}


def run_cli(*arguments, cwd, **environment):
    process = subprocess.run(
        [*CLI_COMMAND, *map(str, arguments)],
        cwd=cwd,
        env=os.environ | {"PYTHONIOENCODING": "utf-8"} | environment,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    assert "Traceback" not in process.stderr, process.stderr
    return process


def index_findings(result):
    return {finding.kind: finding for finding in result.findings}
