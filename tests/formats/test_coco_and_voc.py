import pytest
from coco_voc_samples import BOX, make_coco, make_voc
from format_samples import read_dataset, write_files

from datatools import DatatoolsError


@pytest.mark.parametrize(
    ("categories", "names"),
    [
        ([(0, "rust"), (1, "crack")], ("rust", "crack")),
        ([(90, "rust"), (1, "crack")], ("crack", "rust")),
        ([(0, "defects"), (1, "crack")], ("crack",)),
        ([(0, "_background_"), (1, "crack")], ("crack",)),
    ],
)
def test_coco_category_ids(tmp_path, categories, names):
    files = {"a.jpg": None, "set.json": make_coco(categories=categories)}
    assert read_dataset(write_files(tmp_path, files)) == ({"a": ("all", [BOX])}, names, {})


@pytest.mark.parametrize(
    "files",
    [
        {"train/_annotations.coco.json": make_coco(), "valid/_annotations.coco.json": make_coco(["b.jpg"])},
        {"annotations/instances_train2017.json": make_coco(), "annotations/my_val.json": make_coco(["x\\b.jpg"])},
        {"all.json": make_coco(["a.jpg", "b.jpg"]), "train.json": make_coco(), "val.json": make_coco(["b.jpg"])},
        {"all.json": make_coco(["/old/train/a.jpg", "valid/b.jpg"])},
        {"train/a.xml": make_voc(), "valid/b.xml": make_voc("stale.jpg")},
        {
            "Annotations/a.xml": "\ufeff" + make_voc(),
            "Annotations/1.xml": make_voc("b.jpg"),
            "ImageSets/Main/trainval.txt": "a\r\n1\r\n",
            "ImageSets/Main/val.txt": "1",
        },
    ],
)
def test_splits_are_kept(tmp_path, files):
    photos, _, findings = read_dataset(write_files(tmp_path, {"train/a.jpg": None, "valid/b.jpg": None, **files}))
    assert photos == {"a": ("train", [BOX]), "b": ("val", [BOX])} and not findings


def test_coco_same_name_images_resolve_by_split(tmp_path):
    files = {"train/a.jpg": None, "val/a.jpg": None, "train.json": make_coco(), "val.json": make_coco()}
    assert read_dataset(write_files(tmp_path, files))[0] == {"train_a": ("train", [BOX]), "val_a": ("val", [BOX])}


@pytest.mark.parametrize(
    ("fields", "kind"),
    [
        ({"iscrowd": 1, "segmentation": {"counts": [1, 2], "size": [80, 100]}}, "crowd"),
        ({"category_id": 7}, "class-out-of-range"),
        ({"bbox": [1, 2, 3]}, "unusable-shape"),
        ({"bbox": [50, 50, -3, 4]}, "unusable-shape"),
        ({"bbox": [30, 30, 50, 50], "segmentation": [[30, 30, 50, 30, 50, 50]]}, "box-misses-outline"),
    ],
)
def test_invalid_coco_object_excludes_only_its_image(tmp_path, fields, kind):
    files = {"a.jpg": None, "b.jpg": None, "set.json": make_coco(["a.jpg", "b.jpg"], **fields)}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert photos == {"b": ("all", [BOX])} and kind in findings


@pytest.mark.parametrize(
    "fields",
    [
        {"bbox": [], "segmentation": [[10, 20, 40, 20, 30, 60]]},
        {"bbox": ["10", "20", "30", "40"], "category_id": "1", "image_id": "0"},
        {"iscrowd": 0.0},
    ],
)
def test_coco_dialects(tmp_path, fields):
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.jpg": None, "set.json": make_coco(**fields)}))
    assert photos == {"a": ("all", [BOX])} and not findings


def test_conflicting_coco_files_require_an_explicit_file(tmp_path):
    write_files(tmp_path, {"a.jpg": None, "new.json": make_coco(), "old.json": make_coco(bbox=[1, 1, 5, 5])})
    photos, _, findings = read_dataset(tmp_path)
    assert not photos and "conflicting-labels" in findings
    assert read_dataset(tmp_path / "new.json")[0] == {"a": ("all", [BOX])}


def test_coco_annotations_without_an_image_are_an_error(tmp_path):
    files = {"a.jpg": None, "set.json": make_coco(["a.jpg", "gone.jpg"], image_id=9)}
    findings = read_dataset(write_files(tmp_path, files))[2]
    assert findings["label-without-image"].severity == findings["missing-image"].severity == "error"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (make_voc()[:-9], "not valid"),
        ('<!DOCTYPE a [<!ENTITY x "y">]>' + make_voc("&x;"), "entities"),
        ("<annotation>" + "<a>" * 1000, "nested"),
        (make_voc(box="<xmin>1,5</xmin><ymin>2</ymin><xmax>9</xmax><ymax>9</ymax>"), "decimal points"),
    ],
)
def test_bad_voc_is_reported(tmp_path, text, cause):
    files = {"a.jpg": None, "a.xml": text, "b.jpg": None, "b.xml": make_voc("b.jpg")}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    (finding,) = findings.values()
    assert photos.keys() == {"b"} and finding.files == ("a.xml",) and cause in finding.message


def test_voc_takes_its_class_order_from_a_list(tmp_path):
    files = {"a.jpg": None, "a.xml": make_voc(), "classes.txt": "rust\ncrack\n"}
    assert read_dataset(write_files(tmp_path, files))[1] == ("rust", "crack")


LABELME = {
    "imagePath": "a.jpg",
    "shapes": [{"label": "crack", "shape_type": "rectangle", "points": [[10, 20], [40, 60]]}],
}


@pytest.mark.parametrize(
    "extra_files", [{"export.json": make_coco(bbox=[1, 1, 5, 5])}, {"labels.txt": "x"}, {"a.txt": "0 .1 .1 .1 .1"}]
)
def test_labelme_is_detected_despite_other_label_files(tmp_path, extra_files):
    assert read_dataset(write_files(tmp_path, {"a.jpg": None, "a.json": LABELME, **extra_files}))[0] == {
        "a": ("all", [BOX])
    }


@pytest.mark.parametrize(("other", "splits"), [("val", {"train", "val"}), ("yard", {"all"})])
def test_labelme_directories_are_splits_only_if_all_are(tmp_path, other, splits):
    for directory in ("train", "val", other):
        write_files(tmp_path / directory, {"a.jpg": None, "a.json": LABELME})
    assert {split for split, _ in read_dataset(tmp_path)[0].values()} == splits


def test_broken_json_is_still_labelme_and_no_labels_is_an_error(tmp_path):
    with pytest.raises(DatatoolsError, match="holds no labels"):
        read_dataset(write_files(tmp_path, {"a.jpg": None}))
    assert read_dataset(write_files(tmp_path, {"a.json": "{"}))[2]["unreadable-file"].files == ("a.json",)


@pytest.mark.parametrize("counts", ["abc", "0ooooo1", [5, 5], [-1, 8001]])
def test_corrupt_mask_keeps_its_box_and_is_reported(tmp_path, counts):
    document = make_coco(segmentation={"counts": counts, "size": [80, 100]})
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.jpg": None, "set.json": document}))
    assert photos == {"a": ("all", [BOX])} and "unreadable-mask" in findings


def test_cvat_brush_mask_is_not_a_crowd(tmp_path):
    runs = {"counts": [820, *[40, 40] * 29, 40, 8000 - 820 - 59 * 40], "size": [80, 100]}
    document = make_coco(iscrowd=1, segmentation=runs, attributes={"occluded": False})
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.jpg": None, "set.json": document}))
    assert photos == {"a": ("all", [BOX])} and not findings


def test_frequent_iscrowd_flags_are_read_as_masks(tmp_path):
    runs = {"counts": [820, *[40, 40] * 29, 40, 8000 - 820 - 59 * 40], "size": [80, 100]}
    document = make_coco(names := ["a.jpg", "b.jpg", "c.jpg"])
    for annotation in document["annotations"]:
        annotation |= {"iscrowd": 1, "segmentation": runs}
    photos, _, findings = read_dataset(write_files(tmp_path, {**dict.fromkeys(names), "set.json": document}))
    assert list(photos.values()) == [("all", [BOX])] * 3 and not findings


def test_voc_classes_in_child_flags(tmp_path):
    flags = "<Background>0</Background><Crack>1</Crack><Rust>0</Rust><ExposedBars>1</ExposedBars>"
    text = make_voc().replace("<name>crack</name>", f"<name>defect</name><Defect>{flags}</Defect>")
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.jpg": None, "a.xml": text}))
    assert photos["a"][1] == [("Crack", *BOX[1:]), ("ExposedBars", *BOX[1:])] and not findings
