import json
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import MagicMock

import cv2
import numpy as np
import pytest
from format_samples import NAMES, YOLO_ROW, assert_datasets_equal, make_random_dataset, write_files
from pycocotools.coco import COCO

import datatools
from datatools.core.outlines import Outline
from datatools.formats.export import WRITERS, write_format
from datatools.formats.polygon_clipping import fit_rotated_rectangle
from datatools.formats.rings import build_single_ring


def export_dataset(dataset, to, directory):
    directory.mkdir()
    write_format(dataset, directory, to)
    return directory


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("to", [to for to in WRITERS if to != "masks"])
def test_boxes_classes_and_splits_round_trip(tmp_path, to, seed):
    dataset = make_random_dataset(tmp_path, seed)
    with datatools.open_dataset(export_dataset(dataset, to, tmp_path / "out")) as reopened:
        assert_datasets_equal(dataset, reopened.dataset, compare_boxes=to != "yolo-obb")
        assert {finding.kind for finding in reopened.findings} <= {"out-of-frame"}


@pytest.mark.slow
@pytest.mark.parametrize("to", WRITERS)
def test_variants_are_not_reimported_as_photos(tmp_path, to):
    write_files(tmp_path / "in", {"site/a.jpg": None, "site/a.txt": YOLO_ROW})
    datatools.convert(tmp_path / "in", tmp_path / "set")
    datatools.augment(data=tmp_path / "set", factor=3)
    datatools.convert(tmp_path / "set", tmp_path / "out", to=to)
    datatools.convert(tmp_path / "out", tmp_path / "back")
    with datatools.open_dataset(tmp_path / "back") as reopened:
        assert [sample.photo for sample in reopened.dataset.samples] == ["a"] * (
            1 if to in ("labelme", "cvat", "label-studio") else 3
        )
        assert [sample.origin for sample in reopened.dataset.photos().samples] == ["site/a.jpg"]
        assert reopened.dataset.splits == ("all",)


def measure_raster_area(ring):
    mask = np.zeros((1000, 1000), np.uint8)
    return cv2.fillPoly(mask, [np.rint(ring * 10).astype(np.int32)], 1).sum() / 100


@pytest.mark.parametrize(
    ("outline", "box", "expected"),
    [
        (Outline("polygon", [[(-50, 0), (50, 0), (50, 100)]]), (0, 0, 50, 100), 3750),
        (Outline("polygon", [[(0, 0), (30, 0), (0, 30)], [(90, 90), (60, 90), (90, 60)]]), (0, 0, 90, 90), 900),
        (Outline("line", [[(10, 10), (90, 10), (90, 90), (10, 90), (10, 10)]]), (5, 5, 95, 95), 3180),
    ],
)
def test_single_ring_preserves_object_area(outline, box, expected):
    assert measure_raster_area(np.array(build_single_ring(box, outline))) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("half_length", [40, 200])
@pytest.mark.parametrize("angle", [10, 30, 45, 80, 135])
def test_a_thin_bar_keeps_its_angle_and_thickness_at_the_edge(angle, half_length):
    outline = Outline("polygon", [cv2.boxPoints(((50, 50), (2 * half_length, 4), angle)).tolist()])
    quad = fit_rotated_rectangle(np.clip(outline.bounds(), 0, 100), outline, 100, 100)
    assert ((quad >= 0) & (quad <= 100)).all()
    _, sides, fitted_angle = cv2.minAreaRect(quad.astype(np.float32))
    assert min(sides) == pytest.approx(4, abs=0.05) and max(sides) > 79.9
    assert (fitted_angle - angle + 45) % 90 == pytest.approx(45, abs=0.1)


def test_pycocotools_loads_coco_export(tmp_path):
    dataset = make_random_dataset(tmp_path, 0)
    path = export_dataset(dataset, "coco", tmp_path / "out") / "annotations/instances_val.json"
    assert path.read_bytes().isascii()
    coco, (sample,) = COCO(path), dataset.subset("val").samples
    assert tuple(category["name"] for category in coco.cats.values()) == NAMES
    for obj, box in zip(coco.anns.values(), sample.xyxy, strict=True):
        assert obj["bbox"] == pytest.approx([*box[:2], *(box[2:] - box[:2])], abs=0.01)
        assert not obj["segmentation"] or coco.annToMask(obj).any()


ULTRALYTICS_SCRIPT = """
import json, sys
from datatools.models.environment.offline import switch_off_network
switch_off_network()
from ultralytics.data import YOLODataset
from ultralytics.data.utils import check_det_dataset
counts = []
for task in ("detect", "segment", "obb"):
    data = check_det_dataset(f"{sys.argv[1]}/{task}/data.yaml", autodownload=False)
    labels = YOLODataset(data["train"], data=data, task=task, augment=False).labels
    counts.append([len(labels), *(sum(len(x[k]) for x in labels) for k in ("cls", "segments"))])
print(json.dumps(counts))
"""


@pytest.mark.slow
def test_ultralytics_loads_all_detect_segment_and_obb_labels(tmp_path):
    dataset = make_random_dataset(tmp_path, 1)
    export_dataset(dataset, "yolo-obb", tmp_path / "obb")
    datatools.convert(export_dataset(dataset, "yolo-seg", tmp_path / "segment"), tmp_path / "detect")
    command = [sys.executable, "-c", ULTRALYTICS_SCRIPT, tmp_path]
    process = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(process.stdout.splitlines()[-1]) == [[3, 12, 0], [3, 12, 12], [3, 12, 12]]


@pytest.mark.skipif(not find_spec("labelme"), reason="pip install --no-deps labelme==5.3.1 termcolor")
def test_labelme_loads_labelme_export(tmp_path, monkeypatch):
    for module_name in ("qtpy", "imgviz"):  # its loader imports these, but does not use them
        monkeypatch.setitem(sys.modules, module_name, MagicMock(QT_VERSION="5"))
    from labelme import LabelFile, utils

    dataset = make_random_dataset(tmp_path, 0)
    directory = export_dataset(dataset, "labelme", tmp_path / "out")
    for sample in dataset.samples:
        opened = LabelFile(str(directory / sample.split / f"{sample.name}.json"))
        assert [s["label"] for s in opened.shapes] == [NAMES[c] for c in sample.class_ids]
        size = utils.img_data_to_arr(opened.imageData).shape[:2]
        assert size == (sample.height, sample.width)
        assert all(utils.shape_to_mask(size, s["points"], s["shape_type"]).any() for s in opened.shapes)
