"""Small valid sources, each with one file whose bytes a fuzzer or a property test replaces."""

import base64
import io
import json
import re
import shutil
import tarfile
import zipfile
import zlib
from contextlib import suppress

import numpy as np
import py7zr
import pyarrow.parquet

from datatools import convert, open_dataset
from datatools.core.errors import DatatoolsError
from datatools.formats.export import WRITERS
from datatools.formats.label_studio import rle
from datatools.formats.yolo.class_lists import read_class_lists
from datatools.io import images
from datatools.io.archives import extract_archive
from datatools.io.file_index import build_file_index

EDGE_CASE_TOKENS = [b"1e308", b"-1e308", b"1e999", b"nan", b"inf", b"null", b"true", b"[]", b"{}", b"../"]
EDGE_CASE_TOKENS += [b"\\u0000", b"\\ud800", b"9" * 30, b"1e-320", b"mask", b"points", b"kpt_shape", b"&a"]

IMAGE = images.encode_image(np.full((24, 32, 3), 128, np.uint8), ".png")
ROWS = b"0 0.5 0.5 0.25 0.25\n1 0.1 0.1 0.9 0.2 0.5 0.8\n"
SHAPES = [
    {"label": "a", "shape_type": kind, "points": points, "group_id": 1}
    for kind, points in {
        "polygon": [[1, 2], [20, 3], [9.5, 19]],
        "rectangle": [[1, 2], [20, 13]],
        "circle": [[9, 9], [12, 13]],
        "linestrip": [[1, 2], [20, 3], [9, 19]],
        "oriented_rectangle": [[5, 1], [9, 5], [5, 9], [1, 5]],
    }.items()
]
LABELME = {
    "version": "5.3.1",
    "shapes": SHAPES,
    "imagePath": "a.png",
    "imageData": None,
    "imageWidth": 32,
    "imageHeight": 24,
}
COCO = {
    "images": [{"id": 1, "file_name": "a.png", "width": 32, "height": 24}],
    "categories": [{"id": 0, "name": "a", "supercategory": "none"}, {"id": 2, "name": "b"}],
    "annotations": [
        {"image_id": 1, "category_id": 2, "bbox": [1, 2, 9, 9], "iscrowd": 0},
        {"image_id": 1, "category_id": 0, "segmentation": [[1, 2, 20, 3, 9.5, 19]]},
    ],
}
VOC = b"""<?xml version="1.0" encoding="utf-8"?><annotation><filename>a.png</filename>
<size><width>32</width><height>24</height></size><object><name>a</name><bndbox><xmin>1</xmin>
<ymin>2</ymin><xmax>20</xmax><ymax>19</ymax></bndbox><polygon><x1>1</x1><y1>2</y1><x2>20</x2>
<y2>3</y2><x3>9</x3><y3>19</y3></polygon></object><object><name>b</name><robndbox><cx>9</cx>
<cy>9</cy><w>8</w><h>4</h><angle>0.5</angle></robndbox></object></annotation>"""
YAML = b"path: /data\ntrain: [../images/train]\nval: val.txt\nnc: 2\nnames: {0: a, 1: 'b'}\n"
METADATA = {"file_name": "a.png", "objects": {"bbox": [[12, 9, 8, 6]], "category": ["a"]}}
YOLO_FILES = {
    **{f"images/{name}.png": IMAGE for name in ("train/a", "val/b")},
    **{f"labels/{name}.txt": ROWS for name in ("train/a", "val/b")},
    "val.txt": b"./images/val/b.png\n",
}
MASK = np.zeros((24, 32), np.uint8)
MASK[2:9, 3:12], MASK[15, 4:30] = 255, 128
MASK_FILE = images.encode_image(MASK, ".png")
CVAT = b"""<annotations><meta><task><labels><label><name>a</name></label></labels></task></meta>
<image id="0" name="a.png" width="32" height="24"><box label="a" xtl="5" ytl="6" xbr="20" ybr="13"
rotation="30.5"><attribute name="score">0.5</attribute></box><polygon label="a" group_id="1"
points="1,2;20,3;9.5,19"/><polyline label="a" points="6,7;20,9"/><ellipse label="a" cx="9" cy="9"
rx="4" ry="2"/><mask label="a" rle="0, 3, 1" left="4" top="5" width="2" height="2"/></image>
</annotations>"""
TRACKS = b"""<annotations><meta><original_size><width>32</width><height>24</height></original_size>
</meta><track id="0" label="a"><box frame="0" outside="0" xtl="5" ytl="6" xbr="20" ybr="13"/>
<box frame="2" outside="1" xtl="7" ytl="6" xbr="22" ybr="13"/></track></annotations>"""
REGIONS = [
    {"id": tool, "type": f"{tool}labels", "from_name": "a", "original_width": 32}
    | {"original_height": 24, "value": {f"{tool}labels": ["a"], **value}}
    for tool, value in {
        "rectangle": {"x": 20, "y": 10, "width": 30.5, "height": 20, "rotation": 15},
        "polygon": {"points": [[1, 2], [70, 3], [9.5, 80]]},
        "ellipse": {"x": 50, "y": 50, "radiusX": 10, "radiusY": 20},
        "brush": {"rle": rle.encode_brush_rle(MASK // 255)},
    }.items()
]
TASKS = [{"data": {"image": "/data/upload/1/a.png"}, "annotations": [{"result": REGIONS}]}]
VIA_REGIONS = [
    {"shape_attributes": figure, "region_attributes": {"class": "a"}}
    for figure in (
        {"name": "polygon", "all_points_x": [1, 20, 9.5], "all_points_y": [2, 3, 19]},
        {"name": "rect", "x": 1, "y": 2, "width": 9, "height": 8},
        {"name": "ellipse", "cx": 9, "cy": 9, "rx": 4, "ry": 2, "theta": 0.5},
    )
]
RINGS = {"exterior": [[1, 2], [28, 3], [9, 22]], "interior": [[[8, 6], [14, 6], [9, 12]]]}
BITMAP = {"data": base64.b64encode(zlib.compress(MASK_FILE)).decode(), "origin": [0, 0]}
SUPERVISELY = {
    "size": {"width": 32, "height": 24},
    "objects": [
        {"classTitle": "a", "geometryType": "polygon", "points": RINGS},
        {"classTitle": "a", "geometryType": "rectangle", "points": {"exterior": [[1, 2], [9, 9]]}},
        {"classTitle": "b", "geometryType": "bitmap", "bitmap": BITMAP},
    ],
}
TABLE = b"filename,width,height,class,xmin,ymin,xmax,ymax\na.png,32,24,a,1,2,20.5,19\n"


def _build_parquet():
    """Uncompressed, so that a changed byte changes a value."""
    row = {"image": {"bytes": IMAGE, "path": "a.png"}, "width": 32, "height": 24}
    row["objects"] = {"bbox": [[12.0, 9, 12, 11]], "category": [0], "outline": ['["line",[[[17,14],[19,15]]]]']}
    stream = io.BytesIO()
    table = pyarrow.Table.from_pylist([row])
    pyarrow.parquet.write_table(table, stream, compression="none", store_schema=False)
    return stream.getvalue()


# name -> (file to mutate, its valid content, the other files)
SOURCES = {
    "labelme": ("a.json", json.dumps(LABELME).encode(), {"a.png": IMAGE}),
    "labels-txt": (
        "labels.txt",
        b"__ignore__\n_background_\na\nb\n",
        {"a.png": IMAGE, "a.json": json.dumps(LABELME).encode()},
    ),
    "yolo-rows": ("a.txt", ROWS, {"a.png": IMAGE}),
    "data-yaml": ("data.yaml", YAML, YOLO_FILES),
    "coco": ("train.json", json.dumps(COCO).encode(), {"a.png": IMAGE}),
    "voc": ("a.xml", VOC, {"a.png": IMAGE}),
    "imagefolder": ("metadata.jsonl", json.dumps(METADATA).encode(), {"a.png": IMAGE}),
    "parquet": ("train.parquet", _build_parquet(), {}),
    "cvat": ("annotations.xml", CVAT, {"a.png": IMAGE}),
    "cvat-video": ("annotations.xml", TRACKS, {f"frame_00000{n}.png": IMAGE for n in range(3)}),
    "label-studio": ("tasks.json", json.dumps(TASKS).encode(), {"a.png": IMAGE}),
    "via": ("via.json", json.dumps({"a": {"filename": "a.png", "regions": VIA_REGIONS}}).encode(), {"a.png": IMAGE}),
    "supervisely": ("ann/a.png.json", json.dumps(SUPERVISELY).encode(), {"img/a.png": IMAGE}),
    "dota": ("labelTxt/a.txt", b"gsd:1\n5 1 9 5 5 9.5 1 5 a 0\n", {"images/a.png": IMAGE}),
    "csv": ("boxes.csv", TABLE, {"a.png": IMAGE}),
    "mask": ("masks/a.bmp", images.encode_image(MASK, ".bmp"), {"a.png": IMAGE}),
    "soft-mask": ("masks/a.jpg", images.encode_image(MASK // 255 * 255, ".jpg"), {"a.png": IMAGE}),
    "mask-classes": (
        "classes.txt",
        b"0 background\n255 a\n128,128,128 b\n#ff0000 c\n",
        {"a.png": IMAGE, "masks/a.png": MASK_FILE},
    ),
}


def mutate_tokens(data, rng):
    """Replace one or two tokens, which keeps most files well-formed."""
    tokens = re.findall(rb"[\w.-]+|.", data, re.DOTALL) or [data]
    for _ in range(rng.randint(1, 2)):
        tokens[rng.randrange(len(tokens))] = rng.choice([*EDGE_CASE_TOKENS, b"", rng.randbytes(1), rng.choice(tokens)])
    return b"".join(tokens)


def read_and_export(target, data, temp_directory):
    """Return the box count. Any exception but DatatoolsError is a bug, as is a box out of range."""
    file, _, others = SOURCES[target]
    shutil.rmtree(temp_directory, ignore_errors=True)
    for name, content in {**others, file: data}.items():
        (temp_directory / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        (temp_directory / "source" / name).write_bytes(content)
    with suppress(DatatoolsError):
        source = temp_directory / "source"
        if file == "labels.txt":
            with suppress(DatatoolsError):
                read_class_lists(build_file_index(source))
            source = convert(source, temp_directory / "dataset", classes=source / file).out
        return _check_and_export(source, temp_directory / "out", len(data))
    return 0


def _check_and_export(source, output_directory, choice):
    with open_dataset(source) as opened:
        for sample in opened.dataset.samples:
            low, high = sample.xyxy[:, :2], sample.xyxy[:, 2:]
            assert ((low >= 0) & (low < high) & (high <= (sample.width, sample.height))).all()
        if box_count := sum(len(sample.xyxy) for sample in opened.dataset.samples):
            output_directory.mkdir()
            list(WRITERS.values())[choice % len(WRITERS)](opened.dataset, output_directory)
        return box_count


def build_archive_seeds():
    """Return seed archives, each prefixed with a byte that selects its suffix."""
    zipped, tarred, gzipped, seven_zip = (io.BytesIO() for _ in range(4))
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("set/a.txt", ROWS)
    for stream, mode in ((tarred, "w"), (gzipped, "w:gz")):
        with tarfile.open(fileobj=stream, mode=mode) as archive:
            member = tarfile.TarInfo("set/a.txt")
            member.size = len(ROWS)
            archive.addfile(member, io.BytesIO(ROWS))
    with py7zr.SevenZipFile(seven_zip, "w") as archive:
        archive.set_encoded_header_mode(False)
        archive.writestr(ROWS, "set/a.txt")
    streams = ((0, zipped), (1, tarred), (1, gzipped), (2, seven_zip))
    return [bytes([kind]) + stream.getvalue()[:2048] for kind, stream in streams]


def unpack_archive(data, temp_directory):
    shutil.rmtree(temp_directory, ignore_errors=True)
    temp_directory.mkdir()
    path = temp_directory / ("a.zip", "a.tar.gz", "a.7z")[sum(data[:1]) % 3]
    path.write_bytes(data[1:])
    with suppress(DatatoolsError):
        extract_archive(path, temp_directory / "out")
    assert {child.name for child in temp_directory.iterdir()} == {path.name, "out"}
