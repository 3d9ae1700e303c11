import json
import shutil

import cv2
import pytest
from labelme_samples import (
    BOLT,
    NUT,
    get_label_path,
    make_shape,
    read_boxes,
    read_class_names,
    read_outlines,
    read_splits,
    run_cli,
    snapshot_files,
    summarize_findings,
    write_labelled_photo,
    write_labelled_photos,
    write_labelme,
)
from qa_samples import ROWS, add_gaussian_noise, add_photo, make_clean_dataset, make_concrete, save_image

import datatools
from datatools import DatatoolsError, UsageError
from datatools.editing.commit import ChangeSet, commit_change
from datatools.editing.operations import ObjectEdit, PhotoEdit
from datatools.store.transaction import read_lock


def get_finding_kinds(data):
    return {finding.kind for finding in datatools.qa(data, report=None).findings}


@pytest.fixture
def yolo_source(tmp_path):
    """A dataset with a blurred photo and three duplicate groups, the last with a label conflict."""
    root = make_clean_dataset(tmp_path / "yolo")
    add_photo(root, "train", "a_soft", cv2.GaussianBlur(make_concrete((0, 1)), (0, 0), 0.7))
    add_photo(root, "train", "a_small", cv2.resize(make_concrete((0, 1)), (192, 144), interpolation=3))
    shutil.copy(root / "images/val/val1.jpg", root / "images/train/twin.jpg")
    shutil.copy(root / "labels/val/val1.txt", root / "labels/train/twin.txt")
    add_photo(root, "train", "fuller", add_gaussian_noise(make_concrete((0, 2)), 2), ROWS + "0 .5 .5 .16 .2\n")
    add_photo(root, "train", "blurred", cv2.GaussianBlur(make_concrete(77), (0, 0), 2.5))
    return root


@pytest.fixture
def dataset_root(yolo_source, tmp_path):
    datatools.convert(yolo_source, tmp_path / "out")
    return tmp_path / "out"


@pytest.fixture
def small_dataset(tmp_path):
    datatools.convert(write_labelled_photos(tmp_path / "labelme", 6), tmp_path / "small")
    return tmp_path / "small"


@pytest.mark.slow
def test_qa_suggests_dropping_only_what_fix_would_drop(dataset_root, tmp_path):
    def run_qa():
        return run_cli("qa", "--data", dataset_root, cwd=tmp_path).stdout

    assert "--drop leak" in run_qa()
    datatools.fix(dataset_root, drop=["copies", "blurred-image"])
    assert "datatools review" in run_qa() and "--drop" not in run_qa()


def test_best_duplicate_is_kept_and_label_conflicts_are_skipped(dataset_root):
    result = datatools.fix(dataset_root, drop=["copies", "blurred-image"])
    assert {(item.file, item.kept) for item in result.dropped} == {
        ("images/train/blurred.jpg", None),
        ("images/train/a_soft.jpg", "images/train/train1.jpg"),
        ("images/train/a_small.jpg", "images/train/train1.jpg"),
        ("images/train/twin.jpg", "images/val/val1.jpg"),
    }
    (skipped,) = result.findings
    assert set(skipped.files) == {"images/train/fuller.jpg", "images/train/train2.jpg"}
    assert get_finding_kinds(dataset_root) == {"copies", "copies-disagree"}

    forced = datatools.fix(dataset_root, drop="copies-disagree")
    assert [(item.file, item.kept) for item in forced.dropped] == [
        ("images/train/train2.jpg", "images/train/fuller.jpg")
    ]
    assert not get_finding_kinds(dataset_root)


def test_fix_then_convert_again_then_undo(yolo_source, dataset_root):
    datatools.augment(dataset_root, factor=2)
    original_snapshot = snapshot_files(dataset_root)
    plan = datatools.fix(dataset_root, drop="copies", rename={"crack": "fissure"}, dry_run=True)
    assert snapshot_files(dataset_root) == original_snapshot and plan.commit is None
    result = datatools.fix(dataset_root, drop="copies", rename={"crack": "fissure"})
    assert (result.dropped, result.commit) == (plan.dropped, 3)
    assert not any(name.startswith(("twin", "a_s")) for name in read_splits(dataset_root))

    fixed_snapshot = snapshot_files(dataset_root)
    assert datatools.convert(yolo_source, dataset_root).changes.added == 0
    assert datatools.fix(dataset_root, drop="copies", rename={"crack": "fissure"}).commit is None
    assert snapshot_files(dataset_root) == fixed_snapshot
    assert datatools.undo(dataset_root).change.command == "fix"
    assert snapshot_files(dataset_root) == original_snapshot


def test_leak_drops_only_duplicates_across_splits(dataset_root):
    assert [item.file for item in datatools.fix(dataset_root, drop="leak").dropped] == ["images/train/twin.jpg"]


def test_qa_and_fix_skip_dismissed_findings(dataset_root):
    (blurred,) = (f for f in datatools.qa(dataset_root, report=None).findings if f.kind == "blurred-image")
    commit_change(dataset_root, ChangeSet(dismiss=[blurred.key]), "review")
    datatools.split(dataset_root, seed=3)
    result = datatools.qa(dataset_root, report=None)
    assert result.dismissed == 1 and "blurred-image" not in {f.kind for f in result.findings}
    assert not datatools.fix(dataset_root, drop="blurred-image").dropped


def test_dropping_objects_preserves_other_outlines(tmp_path):
    source, output_directory = write_labelled_photos(tmp_path / "labelme", 3), tmp_path / "out"
    triangle = [[10.0, 8.0], [34.0, 8.5], [30.0, 24.0]]
    tiny_box = ("nut", 70, 10, 70.5, 10.5)
    write_labelled_photo(source / "a.jpg", [("bolt", 10, 8, 34, 24.3), tiny_box, make_shape("bolt", triangle), NUT])
    write_labelled_photo(source / "b.jpg", [tiny_box])
    datatools.convert(source, output_directory)
    datatools.augment(output_directory, factor=2)
    result = datatools.fix(output_directory, drop="tiny-box,near-identical-boxes")
    assert summarize_findings(result) == {("now-background", "images/all/b.jpg")}
    datatools.convert(source, output_directory)
    for name, boxes in read_boxes(output_directory).items():
        assert not name.startswith("a") or boxes == [BOLT, NUT]
    assert read_outlines(output_directory)["a"][0].parts == [list(map(tuple, triangle))]
    assert not get_finding_kinds(output_directory) & {"tiny-box", "near-identical-boxes"}


def test_excluded_photo_can_be_dropped(small_dataset):
    get_label_path(small_dataset, "p001").write_bytes(b"")
    assert datatools.fix(small_dataset, drop="damaged-label").photos == 5
    assert "damaged-label" not in get_finding_kinds(small_dataset)


@pytest.mark.parametrize(
    ("options", "names", "labels"),
    [
        ({"rename": {"bolt": "screw"}}, ["screw", "nut"], ["screw", "nut"]),
        ({"rename": {"bolt": "nut"}}, ["nut"], ["nut", "nut"]),
        ({"rename": {"bolt": "nut", "nut": "bolt"}}, ["nut", "bolt"], ["nut", "bolt"]),
        ({"drop_class": "bolt"}, ["nut"], ["nut"]),
    ],
)
def test_class_changes_persist_across_converts(small_dataset, tmp_path, options, names, labels):
    datatools.augment(small_dataset, factor=2)
    datatools.fix(small_dataset, **options)
    write_labelled_photo(tmp_path / "labelme/new.jpg", [BOLT, NUT])
    write_labelme(tmp_path / "labelme/p002.json", [("bolt", 12, 8, 34, 24), NUT])
    result = datatools.convert(tmp_path / "labelme", small_dataset)
    assert not summarize_findings(result, "error") and (result.changes.added, result.changes.updated) <= (1, 1)
    assert read_class_names(small_dataset) == names
    for name, boxes in read_boxes(small_dataset).items():
        if name.startswith(("new", "p001", "p002")):
            assert [box[0] for box in boxes] == labels


def test_dataset_rename_applies_after_source_renames(small_dataset, tmp_path):
    write_labelled_photo(tmp_path / "other/x.jpg", [BOLT])
    datatools.convert(tmp_path / "other", small_dataset, rename={"bolt": "nut"})
    datatools.fix(small_dataset, rename={"bolt": "screw"})
    write_labelled_photo(tmp_path / "other/y.jpg", [BOLT])
    datatools.convert(tmp_path / "other", small_dataset)
    assert [read_boxes(small_dataset)[name][0][0] for name in ("x", "y", "p001")] == ["nut", "nut", "screw"]


def test_class_renumbering_is_rejected_with_unparsable_rows(small_dataset):
    get_label_path(small_dataset, "p001").write_bytes(b"1 .5 .5 .2 oops\n")
    with pytest.raises(DatatoolsError, match=r"p001\.txt"):
        datatools.fix(small_dataset, drop_class="bolt")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Specify what to fix"),
        ({"drop": "blurry"}, "blurred-image"),
        ({"drop": "look-alikes"}, "does not fix"),
        ({"rename": {"blot": "bolt"}}, "It has: bolt, nut"),
        ({"rename": {"bolt": ""}}, "two names"),
        ({"drop_class": ["bolt", "nut"]}, "every class"),
    ],
)
def test_invalid_options_raise_usage_error(small_dataset, options, message):
    with pytest.raises(UsageError, match=message):
        datatools.fix(small_dataset, **options)


@pytest.mark.slow
def test_dry_run_works_under_a_read_lock(small_dataset, tmp_path):
    with read_lock(small_dataset):
        process = run_cli("fix", "--drop-class", "nut", "--dry-run", "--json", cwd=small_dataset)
    assert json.loads(process.stdout)["classes"] == [{"old": "nut", "new": None, "objects": 4}]


def test_qa_accepts_unlabelled_photos(tmp_path):
    for number in range(5):
        save_image(tmp_path / f"photos/{number}.jpg", make_concrete(number))
    save_image(tmp_path / "photos/day2/again.png", make_concrete(1))
    save_image(tmp_path / "photos/soft.jpg", cv2.GaussianBlur(make_concrete(9), (0, 0), 2.5))
    (tmp_path / "photos/cut.jpg").write_bytes((tmp_path / "photos/0.jpg").read_bytes()[:900])
    for stray in ("notes.txt", "camera.json"):
        (tmp_path / "photos" / stray).write_bytes(b'{"iso": 100}')
        result = datatools.qa(tmp_path / "photos", report=tmp_path / "qa.html")
        assert {(f.kind, *sorted(f.files)) for f in result.findings} == {
            ("unreadable-image", "cut.jpg"),
            ("blurred-image", "soft.jpg"),
            ("copies", "1.jpg", "day2/again.png"),
        }


def test_tiled_dataset_boxes_are_checked_at_tile_scale(tmp_path):
    size = (1600, 400)
    write_labelled_photo(tmp_path / "labelme/a.jpg", [("bolt", 100, 100, 112, 112)], size)
    datatools.convert(tmp_path / "labelme", output_directory := tmp_path / "out")
    assert len(datatools.fix(output_directory, drop="tiny-box", dry_run=True).dropped) == 1
    datatools.tile(output_directory, size=400)
    assert not datatools.fix(output_directory, drop="tiny-box").dropped


def test_a_finding_names_its_source_file_and_shape(tmp_path):
    def get_origins(data):
        findings = datatools.qa(data, report=None).findings
        return [str(origin) for f in findings if f.kind == "tiny-box" for origin in f.origins]

    source, output_directory = tmp_path / "site", tmp_path / "out"
    tiny_box, point = ("nut", 70, 10, 70.5, 10.5), make_shape("nut", [[3, 3]], "point")
    write_labelled_photo(source / "day1/a.jpg", [point, BOLT, tiny_box])
    datatools.convert(source, output_directory)
    assert (get_origins(source), get_origins(output_directory)) == (
        ["day1/a.json, shape 3"],
        ["site/day1/a.json, shape 3"],
    )
    for shapes in ([tiny_box, BOLT], [NUT, BOLT, point, tiny_box]):
        write_labelme(source / "day1/a.json", shapes)
        datatools.convert(source, output_directory)
        assert get_origins(output_directory) == [f"site/day1/a.json, shape {shapes.index(tiny_box) + 1}"]

    commit_change(output_directory, ChangeSet([PhotoEdit(1, [ObjectEdit(n, remove=True) for n in (2, 3)])]), "review")
    commit_change(output_directory, ChangeSet([PhotoEdit(1, [ObjectEdit(label="nut", box=tiny_box[1:])])]), "review")
    assert get_origins(output_directory) == ["site/day1/a.json"]
