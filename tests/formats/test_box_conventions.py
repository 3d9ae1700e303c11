import numpy as np
import pytest
from format_samples import read_dataset, write_files
from labelme_samples import make_rectangle, make_shape, read_boxes, write_labelled_photo, write_labelme

import datatools

BOX_ENCODERS = {
    "xyxy": lambda x1, y1, x2, y2: [x1, y1, x2, y2],
    "xywh": lambda x1, y1, x2, y2: [x1, y1, x2 - x1, y2 - y1],
    "cxcywh": lambda x1, y1, x2, y2: [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
}
SCALE = np.array([100, 80, 100, 80])


def make_boxes(count, prefix="p"):
    """Return one box per image. The first is within bounds in every box format."""
    rng = np.random.default_rng(count)
    boxes = [(14, 12, 42, 36), (0, 0, 30, 20), (70, 50, 100, 80)]
    while len(boxes) < count:
        x, y = np.sort(rng.choice(101, 2, False)), np.sort(rng.choice(81, 2, False))
        boxes.append((int(x[0]), int(y[0]), int(x[1]), int(y[1])))
    return {f"{prefix}{index}": box for index, box in enumerate(boxes[:count])}


def make_voc(raw_box, extra=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), raw_box, strict=True)
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    body = f"<name>crack</name><bndbox>{box}</bndbox>{extra}"
    return f"<annotation><object>{body}</object></annotation>"


def make_coco(raw_boxes, **fields):
    return {
        "images": [{"id": name, "file_name": f"{name}.jpg"} for name in raw_boxes],
        "categories": [{"id": 1, "name": "crack"}],
        "annotations": [
            {"image_id": name, "category_id": 1, "bbox": list(box), **fields} for name, box in raw_boxes.items()
        ],
    }


def write_source(directory, source_format, boxes, box_format, normalized=False):
    scale = SCALE if normalized else 1
    raw_boxes = {name: (BOX_ENCODERS[box_format](*box) / np.asarray(scale)).tolist() for name, box in boxes.items()}
    files = {f"{name}.jpg": None for name in boxes}
    if source_format == "coco":
        return write_files(directory, files | {"set.json": make_coco(raw_boxes)})
    if source_format == "voc":
        return write_files(directory, files | {f"{name}.xml": make_voc(row) for name, row in raw_boxes.items()})
    rows = {f"{name}.txt": f"0 {' '.join(map(str, row))}" for name, row in raw_boxes.items()}
    return write_files(directory, files | rows | {"classes.txt": "crack"})


def to_crack_labels(boxes):
    return {name: [("crack", *box)] for name, box in boxes.items()}


def list_warnings_and_errors(result):
    return [(f.kind, f.severity) for f in result.findings if f.severity != "note"]


@pytest.mark.slow
@pytest.mark.parametrize("box_format", BOX_ENCODERS)
@pytest.mark.parametrize(("source_format", "native_format"), [("coco", "xywh"), ("voc", "xyxy"), ("yolo", "cxcywh")])
def test_box_format_is_inferred_per_source_and_reported_once(tmp_path, source_format, native_format, box_format):
    boxes = make_boxes(30)
    directory = write_source(tmp_path / "in", source_format, boxes, box_format, normalized=source_format == "yolo")
    result = datatools.convert(directory, tmp_path / "out")
    assert read_boxes(tmp_path / "out") == to_crack_labels(boxes)
    assert list_warnings_and_errors(result) == ([] if box_format == native_format else [("box-format", "warning")])


@pytest.mark.slow
@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("box_format", BOX_ENCODERS)
@pytest.mark.parametrize("source_format", ["coco", "voc", "yolo"])
def test_box_format_option_is_applied_and_persisted(tmp_path, source_format, box_format, normalized):
    boxes = make_boxes(1)
    directory = write_source(tmp_path / "in", source_format, boxes, box_format, normalized)
    datatools.convert(directory, tmp_path / "out")
    for option in (box_format, None):
        datatools.convert(directory, tmp_path / "out", box_format=option)
        assert read_boxes(tmp_path / "out") == to_crack_labels(boxes)


def test_box_format_in_labelme(tmp_path):
    write_labelled_photo(tmp_path / "in/a.jpg", [make_rectangle("bolt", 50, 30, 20, 10)])
    datatools.convert(tmp_path / "in", tmp_path / "out", box_format="xywh")
    assert read_boxes(tmp_path / "out") == {"a": [("bolt", 50, 30, 70, 40)]}
    write_labelme(tmp_path / "in/a.json", [make_shape("bolt", [[5, 5], [40, 9], [20, 30]])])
    result = datatools.convert(tmp_path / "in", tmp_path / "other", box_format="xywh")
    assert list_warnings_and_errors(result) == [("box-format-unused", "warning")]


def test_box_format_is_inferred_per_file_in_merged_dataset(tmp_path):
    valid, other = make_boxes(40), make_boxes(12, "q")
    write_source(tmp_path / "first", "coco", valid, "xywh")
    write_source(tmp_path / "second", "coco", other, "xyxy")
    photos, _, findings = read_dataset(tmp_path)
    assert {name: boxes for name, (_, boxes) in photos.items()} == to_crack_labels(valid | other)
    assert findings["box-format"].files == ("second/set.json",)


def test_a_few_xywh_files_in_xyxy_source_are_excluded(tmp_path):
    write_source(tmp_path, "voc", make_boxes(1), "xyxy")
    write_source(tmp_path, "voc", {"a": (60, 40, 80, 56), "b": (70, 36, 86, 56)}, "xywh")
    photos, _, findings = read_dataset(tmp_path)
    assert photos.keys() == {"p0"} and findings.keys() == {"doubtful-box-format"}
    assert findings["doubtful-box-format"].files == ("a.xml", "b.xml")


def test_swapped_corners_are_read_as_xyxy(tmp_path):
    boxes = make_boxes(20)
    dragged = {name: (x2, y2, x1, y1) for name, (x1, y1, x2, y2) in boxes.items()}
    photos, _, findings = read_dataset(write_source(tmp_path, "voc", dragged, "xyxy"))
    assert {name: image_boxes for name, (_, image_boxes) in photos.items()} == to_crack_labels(boxes)
    assert findings.keys() == {"corners-swapped"}


def test_out_of_bounds_boxes_do_not_change_box_format(tmp_path):
    boxes = make_boxes(20) | {f"q{n}": (40, 30, 110 + n, 90) for n in range(6)}
    photos, _, findings = read_dataset(write_source(tmp_path, "coco", boxes, "xywh"))
    assert photos["q0"][1] == [("crack", 40, 30, 100, 80)] and findings.keys() == {"out-of-frame"}


@pytest.mark.parametrize("hint", [{"area": 600}, {"segmentation": [[20, 20, 50, 20, 50, 40]]}])
def test_area_or_outline_disambiguates_box_format(tmp_path, hint):
    raw_boxes = dict.fromkeys("abc", (20, 20, 50, 40))
    files = dict.fromkeys(("a.jpg", "b.jpg", "c.jpg")) | {"set.json": make_coco(raw_boxes, **hint)}
    assert read_dataset(write_files(tmp_path, files))[0]["a"][1] == [("crack", 20, 20, 50, 40)]


def test_normalized_coordinates_are_detected_in_pixel_format(tmp_path):
    write_labelled_photo(tmp_path / "a.jpg", [make_shape("bolt", [[0.25, 0.25], [0.5, 0.25], [0.5, 1]])])
    write_labelled_photo(tmp_path / "b.jpg", [("bolt", 0.25, 0.25, 0.5, 0.5), ("bolt", 9, 9, 20, 20)])
    photos, _, findings = read_dataset(tmp_path)
    assert photos["a"][1] == [("bolt", 24, 16, 48, 64)]
    assert findings["fractions-for-pixels"].files == ("a.json",)


@pytest.mark.parametrize("source_format", ["coco", "voc"])
def test_cvats_rotation_is_clockwise_about_the_centre(tmp_path, source_format):
    attribute = "<attribute><name>rotation</name><value>30.0</value></attribute>"
    files = {
        "coco": {"set.json": make_coco({"a": (30, 35, 40, 10)}, attributes={"rotation": 30.0})},
        "voc": {"a.xml": make_voc((30, 35, 70, 45), f"<attributes>{attribute}</attributes>")},
    }
    with datatools.open_dataset(write_files(tmp_path, {"a.jpg": None} | files[source_format])) as opened:
        (sample,) = opened.dataset.samples
    np.testing.assert_allclose(sample.xyxy, [[30.18, 25.67, 69.82, 54.33]], atol=0.01)
    np.testing.assert_allclose(sample.outlines()[0].parts[0][0], (35.18, 25.67), atol=0.01)


def test_box_format_inference_tolerates_outliers(tmp_path):
    boxes = make_boxes(30) | {"q0": (60, 50, 104, 70), "q1": (60, 50, 90, 84)}
    photos, _, _ = read_dataset(write_source(tmp_path, "coco", boxes, "xyxy"))
    assert photos["p0"][1] == [("crack", *boxes["p0"])]
    assert photos["q0"][1] == [("crack", 60, 50, 100, 70)]
