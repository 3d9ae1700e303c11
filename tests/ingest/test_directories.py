import os
import shutil
import sys
from dataclasses import astuple

import pytest
from labelme_samples import (
    BOLT,
    NUT,
    list_images,
    make_image,
    make_shape,
    read_boxes,
    read_class_names,
    snapshot_files,
    summarize_findings,
    write_labelled_photo,
    write_labelled_photos,
    write_labelme,
)

import datatools


def save_image(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    make_image(path.as_posix()).save(path)
    return path.read_bytes()


@pytest.mark.parametrize(
    ("json", "image_path", "photo"),
    [
        ("notes/a.json", "..\\photos\\a.jpg", "photos/a.jpg"),
        ("a.json", "D:\\old\\site\\a.jpg", "a.jpg"),
        ("a.json", "/home/gone/a.jpg", "a.jpg"),
        ("a.json", "IMG_0042.jpg", "a.jpg"),
        ("a.json", "A.JPG", "a.jpg"),
        ("json/a.json", "a.jpg", "origin/a.jpg"),
        ("first.json", "a.jpg", "a.jpg"),
        ("a.png.json", "a.png", "a.png"),
        ("a.json", None, "a.png"),
        ("a.json", "../elsewhere/a.jpg", "../elsewhere/a.jpg"),
    ],
)
def test_photo_is_found(source, output_directory, json, image_path, photo):
    write_labelme(source / json, [BOLT], imagePath=image_path)
    data = save_image(source / photo)
    assert not datatools.convert(source, output_directory).findings
    assert read_boxes(output_directory) == {"a": [BOLT]}
    assert list_images(output_directory)["a"].read_bytes() == data


def test_same_stem_in_many_directories(source, output_directory):
    photos = {}
    for site, box in (("east", BOLT), ("west", NUT)):
        write_labelme(source / f"json/{site}/1.json", [box], imagePath="C:\\gone\\1.jpg")
        photos[save_image(source / f"photos/{site}/1.jpg")] = [box]
    datatools.convert(source, output_directory)
    boxes = read_boxes(output_directory)
    assert {path.read_bytes(): boxes[name] for name, path in list_images(output_directory).items()} == photos


def test_missing_photo_is_not_matched_in_another_directory(source, output_directory):
    write_labelme(source / "monday/1.json", [NUT])
    write_labelled_photo(source / "tuesday/1.jpg")
    assert summarize_findings(datatools.convert(source, output_directory)) == {("missing-image", "monday/1.json")}
    assert read_boxes(output_directory) == {"1": [BOLT]}


def test_ambiguous_image_path_is_reported(source, output_directory):
    write_labelled_photo(source / "1.jpg", [NUT], imagePath="2.jpg")
    write_labelled_photo(source / "2.jpg")
    assert summarize_findings(datatools.convert(source, output_directory)) == {("ambiguous-image", "1.json")}
    assert read_boxes(output_directory) == {"2": [BOLT]}


def test_second_label_file_for_one_photo(source, output_directory):
    write_labelled_photo(source / "a.jpg")
    write_labelme(source / "a - Copy.json", [NUT], imagePath="a.jpg")
    assert summarize_findings(datatools.convert(source, output_directory), "error") == {
        ("labelled-twice", "a - Copy.json")
    }
    assert read_boxes(output_directory) == {"a": [BOLT]}


def test_names_are_safe_on_every_platform(source, output_directory):
    for name in ("样品 一.jpg", "x/Slab.jpg", "y/slab.png", ".5.jpg"):
        write_labelled_photo(source / name, [("螺栓", *BOLT[1:]), ("no", *NUT[1:])])
    datatools.convert(source, output_directory)
    assert set(read_boxes(output_directory)) == {"样品 一", "x_Slab", "y_slab", "_5"}
    assert read_class_names(output_directory) == ["no", "螺栓"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_name_that_is_not_utf8(source, output_directory):
    stem = os.fsdecode("样品".encode("gbk"))
    write_labelme(source / f"{stem}.json", [BOLT], imagePath="样品.jpg")
    make_image(1).save(source / f"{stem}.jpg")
    datatools.convert(source, output_directory)
    assert list(read_boxes(output_directory).values()) == [[BOLT]]
    assert datatools.convert(source, output_directory).changes.unchanged == 1


def test_counts_add_up_and_the_source_is_unmodified(source, output_directory):
    write_labelled_photo(source / "sound.jpg", [BOLT, BOLT, ("nut", 80, 50, 99, 60)])
    write_labelled_photo(source / "odd.jpg", [BOLT, make_shape("nut", [[1, 1], [9, 9]], "ellipse")])
    write_labelled_photo(source / "cut.jpg")
    (source / "cut.json").write_bytes((source / "cut.json").read_bytes()[:90])
    save_image(source / "forgotten.jpg")
    save_image(source / "sound.png")
    (source / "list.json").write_bytes(b"[1, 2]")
    (source / "notes.doc").write_bytes(b"")
    for system_file in (".DS_Store", "._sound.json", "._sound.jpg", "Thumbs.db", "__MACOSX/a.json"):
        (source / system_file).parent.mkdir(exist_ok=True)
        (source / system_file).write_bytes(b"\0\5")
    before = snapshot_files(source)
    result = datatools.convert(source, output_directory)
    assert astuple(result.accounts) == ((10, 2, 0, 8), (5, 1, 0, 4), (5, 1, 1, 3))
    reported = {file for finding in result.findings for file in finding.files}
    assert reported >= {"odd.json", "cut.json", "forgotten.jpg", "sound.png", "list.json", "notes.doc"}
    assert snapshot_files(source) == before


@pytest.mark.parametrize(("encoding", "usable"), [("utf-8-sig", True), ("gbk", False), ("utf-16", False)])
def test_encodings_are_never_guessed(source, output_directory, encoding, usable):
    write_labelled_photo(source / "sound.jpg")
    write_labelled_photo(source / "a.jpg", [("螺栓", *BOLT[1:])])
    text = (source / "a.json").read_bytes().decode().replace("\n", "\r\n")
    (source / "a.json").write_bytes(text.encode(encoding))
    result = datatools.convert(source, output_directory)
    assert read_class_names(output_directory) == (["bolt", "螺栓"] if usable else ["bolt"])
    assert ["UTF-8" in finding.message for finding in result.findings] == [True] * (not usable)


def test_classes_file_fixes_the_ids(source, output_directory, tmp_path):
    write_labelled_photo(source / "a.jpg", [BOLT, NUT])
    write_labelled_photo(source / "b.jpg", [BOLT, ("washer", 1, 1, 9, 9)])
    classes = tmp_path / "labels.txt"
    classes.write_bytes("\ufeff__ignore__\r\n_background_\r\nnut\t\r\n\r\nspare\r\nbolt".encode())
    assert summarize_findings(datatools.convert(source, output_directory, classes=classes)) == {
        ("unknown-class", "b.json")
    }
    assert read_class_names(output_directory) == ["nut", "spare", "bolt"]
    assert read_boxes(output_directory) == {"a": [BOLT, NUT]}
    classes.write_bytes(b"bolt\nnut\n")
    with pytest.raises(datatools.UsageError, match="nut, spare, bolt"):
        datatools.convert(source, output_directory, classes=classes)


def test_misspelling_is_reported_and_renamed(source, output_directory, tmp_path):
    write_labelled_photos(source, 3)
    write_labelled_photo(source / "odd.jpg", [("Bolt", *BOLT[1:])])
    (finding,) = datatools.convert(source, output_directory).findings
    assert finding.files == ("odd.json",)
    assert finding.message.endswith("--rename Bolt=bolt")
    assert not datatools.convert(source, tmp_path / "new", rename={"Bolt": "bolt"}).findings
    assert read_class_names(tmp_path / "new") == ["bolt", "nut"]
    assert summarize_findings(datatools.convert(source, output_directory, rename={"Blot": "bolt"})) >= {
        ("unused-rename", None)
    }


def test_non_dataset_output_is_rejected_and_unmodified(source, output_directory):
    write_labelled_photos(source, 2)
    output_directory.mkdir()
    (output_directory / "thesis.doc").write_bytes(b"years of work")
    with pytest.raises(datatools.DatatoolsError, match="not empty"):
        datatools.convert(source, output_directory)
    assert snapshot_files(output_directory) == {"thesis.doc": b"years of work"}
    with pytest.raises(datatools.UsageError):
        datatools.convert(source, source)


def test_no_output_is_created_when_nothing_converts(source, output_directory):
    write_labelme(source / "a.json", [BOLT])
    assert ("no-photos", None) in summarize_findings(datatools.convert(source, output_directory), "error")
    assert not output_directory.exists()


def test_dataset_inside_its_source_is_not_read_back(source):
    write_labelled_photos(source, 3)
    datatools.convert(source, source / "out")
    result = datatools.convert(source, source / "out")
    assert (result.images, result.findings) == (3, [])


def test_output_is_independent_of_path_and_worker_count(source, output_directory, tmp_path, monkeypatch):
    def build_dataset(source, root):
        datatools.convert(source, root)
        datatools.augment(root)
        datatools.split(root, ratio="8:1:1", folds=3)
        return snapshot_files(root)

    expected = build_dataset(write_labelled_photos(source, 12), output_directory)
    monkeypatch.setattr("datatools.runtime.pools.count_cores", lambda: 5)
    moved_source = shutil.copytree(source, tmp_path / "far/away/labelme")
    assert build_dataset(moved_source, tmp_path / "other") == expected


@pytest.mark.slow
def test_processes_and_threads_write_identical_output(source, output_directory, tmp_path, monkeypatch):
    datatools.convert(write_labelled_photos(source, 20), output_directory)
    monkeypatch.setattr("datatools.runtime.parallel.MIN_ITEMS_PER_PROCESS", 2)
    monkeypatch.setattr("datatools.runtime.pools.count_cores", lambda: 2)
    datatools.convert(source, tmp_path / "other")
    assert snapshot_files(tmp_path / "other") == snapshot_files(output_directory)


def test_classes_file_names_the_ids_of_unnamed_yolo_classes(source, output_directory, tmp_path):
    save_image(source / "a.jpg")
    (source / "a.txt").write_bytes(b"1 .5 .5 .25 .5\n")
    (tmp_path / "names").write_bytes(b"rust\ncrack\n")
    assert not datatools.convert(source, output_directory, classes=tmp_path / "names").findings
    assert read_boxes(output_directory) == {"a": [("crack", 36, 16, 60, 48)]}
