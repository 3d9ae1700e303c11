import shutil

import pytest
from coco_voc_samples import BOX, make_coco, make_voc
from format_samples import read_dataset, write_files
from labelme_samples import (
    BOLT,
    NUT,
    encode_base64,
    make_image,
    read_boxes,
    summarize_findings,
    write_labelled_photo,
    write_labelme,
)

import datatools

OTHER_BOX_XML = "<xmin>50</xmin><ymin>10</ymin><xmax>90</xmax><ymax>30</ymax>"
SPALL_XML = make_voc(box=OTHER_BOX_XML).replace("crack", "spall")
EXPECTED_MERGED = {"a": ("all", [BOX, ("spall", 50, 10, 90, 30)])}


@pytest.mark.parametrize(
    "files",
    [
        {"labels/one/a.xml": make_voc(), "labels/two/a.xml": SPALL_XML},
        {"images/a.xml": make_voc(), "spall/a.xml": SPALL_XML},
        {"images/a_crack.xml": make_voc(), "images/a_spall.xml": SPALL_XML},
        {"first.json": make_coco(), "second.json": make_coco(categories=[(1, "spall")], bbox=[50, 10, 40, 20])},
        {"classes.txt": "crack\nspall", "labels/one/a.txt": "0 .25 .5 .3 .5", "labels/two/a.txt": "1 .7 .25 .4 .25"},
    ],
)
def test_one_file_for_each_class(tmp_path, files):
    assert read_dataset(write_files(tmp_path, {"images/a.jpg": None, **files}))[0] == EXPECTED_MERGED


def test_duplicate_images_in_class_directories_are_merged(tmp_path):
    write_files(tmp_path, {"crack/a.jpg": None, "crack/a.xml": make_voc(), "spall/a.xml": SPALL_XML})
    shutil.copy(tmp_path / "crack/a.jpg", tmp_path / "spall")
    assert read_dataset(tmp_path)[0] == EXPECTED_MERGED


def test_change_to_any_label_file_is_imported(tmp_path):
    source = write_files(tmp_path / "in", {"i/a.jpg": None, "l/1/a.xml": make_voc(), "l/2/a.xml": SPALL_XML})
    accounts = datatools.convert(source, tmp_path / "out").accounts
    assert (accounts.files.left_out, accounts.photos.found, accounts.shapes.written) == (0, 1, 2)
    write_files(source, {"l/2/a.xml": SPALL_XML.replace("90", "70")})
    assert datatools.convert(source, tmp_path / "out").changes.updated == 1
    assert read_boxes(tmp_path / "out") == {"a": [BOX, ("spall", 50, 10, 70, 30)]}


@pytest.mark.parametrize(
    ("second_xml", "kind"),
    [
        (make_voc(box=OTHER_BOX_XML), "labelled-twice"),
        (make_voc().replace("crack", "spall"), "labelled-twice"),
        (SPALL_XML[:-9], "labelled-in-part"),
    ],
    ids=["moved", "renamed", "truncated file"],
)
def test_conflicting_or_corrupt_label_file_excludes_the_image(tmp_path, second_xml, kind):
    files = {"images/a.jpg": None, "labels/1/a.xml": make_voc(), "labels/2/a.xml": second_xml}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert not photos and findings[kind].severity == "error"


@pytest.mark.parametrize("embedded", [False, True])
@pytest.mark.parametrize(("duplicate_box", "severity"), [(BOLT, "warning"), (("bolt", *NUT[1:]), "error")])
def test_label_file_duplicated_in_two_directories(tmp_path, embedded, duplicate_box, severity):
    data = encode_base64(make_image("x")) if embedded else None
    write_labelled_photo(tmp_path / "in/photos/a.png", seed="x", imageData=data)
    write_labelme(tmp_path / "in/labels/a.json", [duplicate_box], imagePath="a.png", imageData=data)
    result = datatools.convert(tmp_path / "in", tmp_path / "out")
    assert read_boxes(tmp_path / "out") == {"a": [BOLT]}
    kind = "labelled-twice" if embedded or duplicate_box == BOLT else "missing-image"
    assert summarize_findings(result, severity) == {(kind, "labels/a.json")}
