import pytest
from format_samples import YOLO_ROW, read_dataset, write_files

import datatools
from datatools import DatatoolsError

BOX = ("crack", 25, 20, 75, 60)
NAMES_YAML = "names: [crack, rust]\n"


def make_file_pairs(images, labels, val="val"):
    return {
        f"{template.format(split)}/{name}{suffix}": content
        for split, name in (("train", "a"), (val, "b"))
        for template, suffix, content in ((images, ".jpg", None), (labels, ".txt", YOLO_ROW))
    }


ULTRALYTICS_FILES = make_file_pairs("images/{}", "labels/{}")
LAYOUTS = {
    "ultralytics": {**ULTRALYTICS_FILES, "data.yaml": f"train: images/train\nval: images/val\n{NAMES_YAML}"},
    "roboflow": {
        **make_file_pairs("{}/images", "{}/labels", "valid"),
        "data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES_YAML}",
        "README.roboflow.txt": "Exported",
    },
    "another machine": {
        **make_file_pairs("set/images/{}", "set/labels/{}"),
        "my.yml": f"path: D:\\sets\\x\ntrain: images\\train\nval: /home/x/images/val\n{NAMES_YAML}",
    },
    "no yaml": {**ULTRALYTICS_FILES, "classes.txt": "crack\nrust\n"},
    "only a count": {**ULTRALYTICS_FILES, "data.yaml": "nc: 2", "classes.txt": "crack\nrust\n"},
    "names by id": {**ULTRALYTICS_FILES, "data.yaml": "names: {1: rust, 0: crack}"},
    "list files": {
        **make_file_pairs("images", "labels"),
        "data.yaml": f"train: [one.txt]\nvalidation: lists/two.txt\n{NAMES_YAML}",
        "one.txt": "./images/a.jpg\n",
        "lists/two.txt": "C:\\old\\images\\B.JPG\n",
    },
    "darknet": {
        **make_file_pairs("obj", "obj"),
        "obj.names": "crack\nrust",
        "train.txt": "data/obj/a.jpg",
        "valid.txt": "data/obj/b.jpg",
    },
    "label studio": {**ULTRALYTICS_FILES, "classes.txt": "crack\nrust", "notes.json": {"categories": []}},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("from_windows", [False, True])
def test_layouts(tmp_path, layout, from_windows):
    files = LAYOUTS[layout]
    if from_windows:
        files = {
            name: "\ufeff" + text.replace("\n", "\r\n\r\n") if isinstance(text, str) else text
            for name, text in files.items()
        }
    photos, names, findings = read_dataset(write_files(tmp_path, files))
    assert photos == {"a": ("train", [BOX]), "b": ("val", [BOX])}
    assert names == ("crack", "rust")
    assert all(finding.severity == "note" for finding in findings.values())


def test_only_an_explicit_yaml_may_reference_external_directories(tmp_path):
    write_files(tmp_path / "set", ULTRALYTICS_FILES)
    write_files(tmp_path, {"cfg/data.yaml": f"path: ../set\ntrain: images/train\nval: images/val\n{NAMES_YAML}"})
    assert read_dataset(tmp_path / "cfg/data.yaml")[0] == {"a": ("train", [BOX]), "b": ("val", [BOX])}
    photos, _, findings = read_dataset(tmp_path / "cfg")
    assert not photos and "name this file" in findings["split-not-found"].message


def test_training_on_val_is_read_as_unsplit(tmp_path):
    files = {**make_file_pairs("images", "labels"), "data.yaml": f"train: images\nval: images\n{NAMES_YAML}"}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert {split for split, _ in photos.values()} == {"all"} and "train-is-val" in findings


def test_image_in_train_and_val_is_assigned_to_val(tmp_path):
    files = {**ULTRALYTICS_FILES, "data.yaml": f"train: images\nval: images/val\n{NAMES_YAML}"}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert (photos["a"][0], photos["b"][0]) == ("train", "val")
    assert findings["splits-overlap"].files == ("images/val/b.jpg",)


def test_missing_val_does_not_resolve_to_another_directory(tmp_path):
    yaml = f"train: /x/images\nval: /x/valid/images\n{NAMES_YAML}"
    findings = read_dataset(write_files(tmp_path, {**make_file_pairs("images", "labels"), "data.yaml": yaml}))[2]
    assert findings.keys() == {"split-not-found"}


@pytest.mark.parametrize(
    ("extra", "kind", "file", "expected"),
    [
        ({"labels/val/c.txt": YOLO_ROW}, "label-without-image", "labels/val/c.txt", None),
        ({"images/val/c.jpg": None}, "missing-label-file", "images/val/c.jpg", ("val", [])),
        ({"images/test/c.jpg": None}, "unlabelled-image", "images/test/c.jpg", None),
        ({"more/c.jpg": None, "more/c.txt": YOLO_ROW}, "in-no-split", "more/c.txt", None),
        (
            {"images/val/c.jpg": None, "images/val/c.png": None, "labels/val/c.txt": YOLO_ROW},
            "shared-label-file",
            "labels/val/c.txt",
            None,
        ),
        (
            {"images/val/c.jpg": None, "images/val/c.txt": YOLO_ROW},
            "misplaced-label-file",
            "images/val/c.txt",
            ("val", [BOX]),
        ),
        (
            {"images/val/c.jfif": None, "labels/val/c.txt": YOLO_ROW},
            "skipped-by-ultralytics",
            "images/val/c.jfif",
            ("val", [BOX]),
        ),
        (
            {"images/val/c.jpg": None, "labels/val/c.txt": "# x\n" + YOLO_ROW},
            "dropped-by-ultralytics",
            "labels/val/c.txt",
            ("val", [BOX]),
        ),
        (
            {"images/val/c.jpg": None, "labels/val/c.txt": YOLO_ROW.encode("utf-16")},
            "unreadable-file",
            "labels/val/c.txt",
            None,
        ),
    ],
)
def test_files_that_ultralytics_skips_are_reported(tmp_path, extra, kind, file, expected):
    photos, _, findings = read_dataset(write_files(tmp_path, {**LAYOUTS["ultralytics"], **extra}))
    assert findings.keys() == {kind} and findings[kind].files == (file,)
    assert photos.get("c") == expected


def test_label_is_not_paired_with_image_in_another_split(tmp_path):
    files = {**LAYOUTS["ultralytics"], "labels/train/c.txt": YOLO_ROW, "images/val/c.jpg": None}
    assert read_dataset(write_files(tmp_path, files))[0]["c"] == ("val", [])


def test_each_directory_keeps_its_class_order(tmp_path):
    lists = {"train/classes.txt": "crack\nrust", "val/classes.txt": "rust\ncrack"}
    photos = read_dataset(write_files(tmp_path, {**make_file_pairs("{}", "{}"), **lists}))[0]
    assert (photos["a"][1][0][0], photos["b"][1][0][0]) == ("crack", "rust")


def test_split_omitted_from_yaml_is_read_but_predictions_are_not(tmp_path):
    directories = {"c": ("images/test", "labels/test"), "d": ("runs/test", "runs/test/labels")}
    for name, (images, labels) in directories.items():
        write_files(tmp_path, {f"{images}/{name}.jpg": None, f"{labels}/{name}.txt": YOLO_ROW})
    photos = read_dataset(write_files(tmp_path, LAYOUTS["ultralytics"]))[0]
    assert photos["c"] == ("test", [BOX]) and "d" not in photos


def test_image_named_classes_keeps_its_label_file(tmp_path):
    files = {"classes.jpg": None, "classes.txt": YOLO_ROW, "data.yaml": NAMES_YAML}
    assert read_dataset(write_files(tmp_path, files))[0] == {"classes": ("all", [BOX])}


def test_labelmes_class_list_does_not_shift_the_ids(tmp_path):
    with pytest.raises(DatatoolsError, match="id 0 first"):
        read_dataset(write_files(tmp_path, {**ULTRALYTICS_FILES, "labels.txt": "__ignore__\n_background_\ncrack"}))


def test_keypoints_are_not_parsed_as_a_polygon(tmp_path):
    files = {"a.jpg": None, "a.txt": "0 .5 .5 .5 .5 .1 .1\n", "data.yaml": f"kpt_shape: [1, 2]\n{NAMES_YAML}"}
    assert read_dataset(write_files(tmp_path, files))[0] == {"a": ("all", [BOX])}


def test_yaml_class_names_stay_strings(tmp_path):
    files = {**ULTRALYTICS_FILES, "data.yaml": "names: [no, 010, 1.10, null]"}
    assert read_dataset(write_files(tmp_path, files))[1] == ("no", "010", "1.10", "null")


@pytest.mark.parametrize(
    ("yaml", "cause"),
    [
        ("names: {0: a, 2: b}", "without gaps"),
        ("names: [a]\nnc: 2", "nc: 2"),
        ("names: a b", "like this"),
        ("nc: 99999999", "whole number"),
        ("names: [a]\ntrain: {x: y}", "a path"),
    ],
)
def test_invalid_yaml_is_rejected(tmp_path, yaml, cause):
    with pytest.raises(DatatoolsError, match=cause):
        read_dataset(write_files(tmp_path, {**ULTRALYTICS_FILES, "data.yaml": yaml}))


def test_two_datasets_in_one_directory_are_rejected(tmp_path):
    for name in ("one", "two"):
        write_files(tmp_path / name, LAYOUTS["ultralytics"])
    with pytest.raises(DatatoolsError, match="several datasets"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    "row",
    [
        "0,0.5,0.5,0.5,0.5",
        "0, 0.5, 0.5, 0.5, 0.5,",
        "0;0,5;0,5;0,5;0,5;;\n;;;;",
        "0\t0,5\t0,5\t0,5\t0,5",
        "0 0.5,0.5,0.5,0.5",
        '"0","0.5","0.5","0.5","0.5"',
        "0 .25,.25 .75,.25 .75,.75 .25,.75",
    ],
)
def test_other_separators(tmp_path, row):
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.jpg": None, "a.txt": row, "data.yaml": NAMES_YAML}))
    assert photos == {"a": ("all", [BOX])} and findings.keys() == {"dropped-by-ultralytics"}


@pytest.mark.parametrize(
    "row", ["0,0,5,0,5,0,5,0,5", "0,,.5,.5,.5,.5", "0 .5 .5 .5 .5 7", f"{YOLO_ROW}0 .1 .1 .2 .1 .2 .2 .1"]
)
def test_malformed_rows_are_reported(tmp_path, row):
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.jpg": None, "a.txt": row, "data.yaml": NAMES_YAML}))
    assert not photos and findings["unreadable-row"].files == ("a.txt",)


@pytest.mark.parametrize("row", ["0 .5 .5 .5 .5 .83", "0 .25 .25 .75 .25 .75 .75 .83"])
def test_a_last_column_is_a_score(tmp_path, row):
    source = write_files(tmp_path / "in", {"a.jpg": None, "a.txt": row, "data.yaml": NAMES_YAML})
    photos, _, findings = read_dataset(source)
    assert not photos and findings.keys() == {"unchecked-guesses"}
    datatools.convert(source, tmp_path / "out", trust_guesses=True)
    with datatools.open_dataset(tmp_path / "out") as opened:
        (sample,) = opened.dataset.samples
    assert sample.scores.tolist() == [0.83] and sample.xyxy.tolist() == [list(BOX[1:])]


@pytest.mark.parametrize("row", ["0,.4,.4,.2,.2", "0 .4 .4 .2 .2 .9", "0 .4 .4 .2 .2 # moved"])
def test_a_dataset_has_only_rows_that_ultralytics_reads(tmp_path, row):
    datatools.convert(write_files(tmp_path / "in", LAYOUTS["ultralytics"]), tmp_path / "out")
    photos, _, findings = read_dataset(write_files(tmp_path / "out", {"labels/train/a.txt": row}))
    assert "a" not in photos and findings["unreadable-row"].severity == "error"


@pytest.mark.parametrize("directory", ["valid", "train"])
def test_yaml_with_one_directory_for_two_splits_is_corrected(tmp_path, directory):
    yaml = f"train: ../{directory}/images\nval: ../{directory}/images\n{NAMES_YAML}"
    photos, _, findings = read_dataset(write_files(tmp_path, {**LAYOUTS["roboflow"], "data.yaml": yaml}))
    assert photos == {"a": ("train", [BOX]), "b": ("val", [BOX])}
    assert [f.kind for f in findings.values() if f.severity != "note"] == ["split-misdirected"]


def test_duplicate_class_names_are_merged(tmp_path):
    files = {"a.jpg": None, "a.txt": f"1{YOLO_ROW[1:]}", "data.yaml": "names: [crack, crack, rust]"}
    photos, names, findings = read_dataset(write_files(tmp_path, files))
    assert (photos, names) == ({"a": ("all", [BOX])}, ("crack", "rust"))
    assert findings["repeated-class-name"].files == ("data.yaml",)
