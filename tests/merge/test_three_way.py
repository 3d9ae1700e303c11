"""The merge result for each kind of change in a source or in the dataset."""

import json
import os
import shutil

import numpy as np
import pytest
import yaml
from labelme_samples import (
    BOLT,
    NUT,
    get_label_path,
    list_images,
    make_image,
    read_boxes,
    read_class_names,
    read_outlines,
    read_splits,
    snapshot_files,
    summarize_findings,
    write_labelled_photo,
    write_labelled_photos,
    write_labelme,
)
from PIL import Image

import datatools
from datatools.core.dataset import Sample
from datatools.core.objects import Objects
from datatools.formats.labelme.writer import encode_labelme_json

EDITED_ROW = b"1 0.5 0.5 0.25 0.5\n"
EDITED_BOXES = [("nut", 36, 16, 60, 48)]


def collect_finding_kinds(result, severity=None):
    return {kind for kind, _ in summarize_findings(result, severity)}


def edit_json(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_bytes(json.dumps(content).encode())


def add_box(content):
    content["shapes"].append({"label": "nut", "shape_type": "rectangle", "points": [[1, 40], [9, 60]]})


@pytest.mark.slow
@pytest.mark.parametrize(("prefer", "boxes"), [("source", [NUT]), ("dataset", EDITED_BOXES)])
def test_prefer_resolves_a_conflict_and_keeps_other_edits(source, augmented_dataset, prefer, boxes):
    for name in ("p001", "p002"):
        get_label_path(augmented_dataset, name).write_bytes(EDITED_ROW)
    write_labelme(source / "p001.json", [NUT])
    assert collect_finding_kinds(datatools.convert(source, augmented_dataset), "error") == {"edit-conflict"}
    for options in ({"prefer": prefer}, {}):
        assert not summarize_findings(datatools.convert(source, augmented_dataset, **options), "error")
        assert [read_boxes(augmented_dataset)[n] for n in ("p001", "p001_dark2", "p002")] == [
            boxes,
            boxes,
            EDITED_BOXES,
        ]


@pytest.mark.slow
@pytest.mark.parametrize("to", ["labelme", "coco", "voc", "yolo-seg"])
def test_old_export_does_not_revert_later_changes(source, augmented_dataset, tmp_path, to):
    datatools.convert(augmented_dataset, tmp_path / "export", to=to)
    write_labelme(source / "p001.json", [NUT])
    datatools.convert(source, augmented_dataset)
    get_label_path(augmented_dataset, "p002").write_bytes(EDITED_ROW)
    datatools.augment(augmented_dataset, factor=3)
    before = snapshot_files(augmented_dataset)
    result = datatools.convert(tmp_path / "export", augmented_dataset)
    assert (summarize_findings(result, "error"), result.changes.unchanged) == (set(), 20)
    assert {f: data for f, data in snapshot_files(augmented_dataset).items() if data != before[f]}.keys() <= {
        "datatools.json"
    }


def test_correction_persists_until_the_source_changes_too(source, augmented_dataset, tmp_path):
    datatools.convert(augmented_dataset, export := tmp_path / "fix", to="labelme")
    edit_json(next(export.rglob("p001.json")), add_box)
    for directory in (export, source, export, source):
        assert not summarize_findings(datatools.convert(directory, augmented_dataset), "error")
        assert len(read_boxes(augmented_dataset)["p001"]) == 3
    write_labelme(source / "p001.json", [NUT])
    assert collect_finding_kinds(datatools.convert(source, augmented_dataset), "error") == {"edit-conflict"}


def test_two_copies_of_a_source_do_not_revert_each_other(source, dataset, tmp_path):
    backup = shutil.copytree(source, tmp_path / "backup/labelme")
    write_labelme(backup / "p001.json", [NUT])
    for directory in (backup, source, backup, source):
        datatools.convert(directory, dataset)
        assert read_boxes(dataset)["p001"] == [NUT]


def test_reused_name_creates_a_new_photo(source, dataset):
    write_labelled_photo(source / "p001.jpg", [NUT], seed="next month")
    assert "name-used-again" in collect_finding_kinds(datatools.convert(source, dataset), "warning")
    assert datatools.convert(source, dataset).changes.unchanged == 20
    assert [read_boxes(dataset)[name] for name in ("p001", "p001_2")] == [[BOLT, NUT], [NUT]]


def test_photo_rotated_with_its_labels_is_updated(source, dataset):
    Image.open(source / "p001.jpg").transpose(Image.Transpose.ROTATE_180).save(source / "p001.jpg", quality=95)
    write_labelme(source / "p001.json", [("bolt", 62, 40, 86, 56)])
    result = datatools.convert(source, dataset)
    assert (result.changes.added, result.changes.updated, summarize_findings(result, "warning")) == (0, 1, set())


@pytest.mark.parametrize("in_source", [True, False])
@pytest.mark.parametrize("rotated", [True, False])
def test_changed_image_is_reported_unless_only_reencoded(source, dataset, rotated, in_source):
    path = (source if in_source else dataset / "images/all") / "p001.jpg"
    Image.open(path).rotate(180 * rotated).save(path, quality=60)
    assert collect_finding_kinds(datatools.convert(source, dataset), "warning") == (
        {"picture-changed"} if rotated else set()
    )
    assert list_images(dataset)["p001"].read_bytes() == path.read_bytes()


def test_prune_skips_other_sources_and_invalid_files(source, dataset, tmp_path):
    datatools.convert(write_labelled_photos(tmp_path / "other", 2, start=50), dataset)
    (source / "p001.json").write_bytes(b"{")
    (source / "p002.jpg").unlink()
    shutil.copytree(source, subset := tmp_path / "part", ignore=shutil.ignore_patterns("p00*", "p01[5-9]*"))
    for directory in (source, subset):
        assert datatools.convert(directory, dataset, prune=True).changes.removed == 0
    assert len(read_boxes(dataset)) == 22


@pytest.mark.slow
@pytest.mark.parametrize("with_labels", [False, True])
@pytest.mark.parametrize("split", ["test", "**"])
def test_missing_images_are_fully_recovered_when_restored(source, augmented_dataset, tmp_path, split, with_labels):
    before, outlines = snapshot_files(augmented_dataset), read_outlines(augmented_dataset)
    removed = [
        *augmented_dataset.glob(f"images/{split}/*.jpg"),
        *augmented_dataset.glob(f"labels/{split}/*.txt" if with_labels else "-"),
    ]
    for path in removed:
        path.unlink()
    assert collect_finding_kinds(datatools.augment(augmented_dataset, factor=3), "warning") == {
        "deleted-photo" if with_labels else "absent-image"
    }
    datatools.convert(source, augmented_dataset)
    assert with_labels or len(list(augmented_dataset.glob("labels/*/*"))) == 60
    for path in removed:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(before[path.relative_to(augmented_dataset).as_posix()])
    assert (datatools.stats(augmented_dataset).findings, read_outlines(augmented_dataset)) == ([], outlines)
    datatools.convert(source, augmented_dataset)
    assert snapshot_files(augmented_dataset) == before


def test_restored_files_get_renumbered_class_ids(source, output_directory):
    write_labelled_photo(source / "a.jpg", [("blot", *BOLT[1:]), BOLT])
    write_labelled_photo(source / "b.jpg", [NUT])
    datatools.convert(source, output_directory)
    removed = {path: path.read_bytes() for path in output_directory.glob("*/all/b.*")}
    for path in removed:
        path.unlink()
    datatools.convert(source, output_directory, rename={"blot": "bolt"})
    for path, data in removed.items():
        path.write_bytes(data)
    datatools.augment(output_directory, factor=1)
    assert read_boxes(output_directory)["b"] == [NUT]


def test_restore_recovers_images_and_edited_labels(source, augmented_dataset):
    get_label_path(augmented_dataset, "p002").write_bytes(EDITED_ROW)
    datatools.convert(source, augmented_dataset)
    before = read_boxes(augmented_dataset)
    get_label_path(augmented_dataset, "p002").write_bytes(b"")
    get_label_path(augmented_dataset, "p004").unlink()
    for name in ("p001", "p004"):
        list_images(augmented_dataset)[name].unlink()
    result = datatools.convert(source, augmented_dataset)
    assert (result.images, result.holdings.set_aside, result.accounts.photos.left_out) == (51, 2, 1)
    result = datatools.convert(source, augmented_dataset, restore=True)
    assert (result.images, summarize_findings(result, "error"), read_boxes(augmented_dataset)) == (60, set(), before)


@pytest.mark.slow
@pytest.mark.parametrize("truncate_at", [0, 1, 12, 37, 50, "zeros"])
def test_truncated_label_file_is_reported_and_restorable(augmented_dataset, truncate_at):
    before, path = snapshot_files(augmented_dataset), get_label_path(augmented_dataset, "p001")
    for corrupt_path in (path, get_label_path(augmented_dataset, "p002_dark2")):
        text = corrupt_path.read_bytes()
        corrupt_path.write_bytes(bytes(len(text)) if truncate_at == "zeros" else text[:truncate_at])
    errors = summarize_findings(datatools.augment(augmented_dataset, factor=3), "error")
    assert errors == {("damaged-label", path.relative_to(augmented_dataset).as_posix())}
    path.unlink()
    datatools.augment(augmented_dataset, factor=3)
    assert snapshot_files(augmented_dataset) == before


def test_blank_line_is_a_background_and_lost_rows_are_reported(dataset):
    get_label_path(dataset, "p001").write_bytes(b"\n")
    path = get_label_path(dataset, "p002")
    path.write_bytes(path.read_bytes().splitlines(keepends=True)[0])
    result = datatools.stats(dataset)
    assert (result.total.images, result.total.backgrounds) == (20, 1)
    assert "labels/all/p002.txt" in [f for x in result.findings if x.severity == "warning" for f in x.files]


@pytest.mark.parametrize("byte_count", [0, 700])
def test_truncated_image_is_restored(source, augmented_dataset, byte_count):
    before = snapshot_files(augmented_dataset)
    for name in ("p001", "p002_dark2"):
        path = list_images(augmented_dataset)[name]
        path.write_bytes(path.read_bytes()[:byte_count])
    assert collect_finding_kinds(datatools.stats(augmented_dataset), "error") == {"unreadable-image"}
    assert not summarize_findings(datatools.convert(source, augmented_dataset), "error")
    assert snapshot_files(augmented_dataset) == before


@pytest.mark.slow
@pytest.mark.parametrize("file", ["datatools.json", "records/0000.jsonl"])
@pytest.mark.parametrize("fraction", [0, 0.5])
def test_corrupt_records_are_reported_and_nothing_is_modified(source, augmented_dataset, file, fraction):
    text = (augmented_dataset / file).read_bytes()
    (augmented_dataset / file).write_bytes(text[: text.rfind(b"\n", 0, int(fraction * len(text))) + 1])
    before = snapshot_files(augmented_dataset)
    with pytest.raises(datatools.DatatoolsError, match=f"{file.rpartition('/')[2]}.*backup"):
        datatools.convert(source, augmented_dataset)
    assert snapshot_files(augmented_dataset) == before


def test_an_emptied_data_yaml_is_written_again(augmented_dataset):
    before = snapshot_files(augmented_dataset)
    (augmented_dataset / "data.yaml").write_bytes(b"")
    assert collect_finding_kinds(datatools.augment(augmented_dataset, factor=3)) == {"damaged-yaml"}
    assert snapshot_files(augmented_dataset) == before


def test_reordered_classes_are_reported(dataset):
    (dataset / "data.yaml").write_bytes(b"train: images/all\nnames: [nut, bolt]\n")
    assert collect_finding_kinds(datatools.stats(dataset), "warning") == {"classes-reordered"}


def read_as_ultralytics(root):
    config = yaml.safe_load((root / "data.yaml").read_bytes())
    directories = {s: np.atleast_1d(config[s]).tolist() for s in ("train", "val", "test")}
    return {s: sorted(p for f in paths for p in (root / f).rglob("*.jpg")) for s, paths in directories.items()}


def test_custom_directories_are_read_and_preserved(source, augmented_dataset):
    outlines = read_outlines(augmented_dataset)
    name = next(name for name, split in read_splits(augmented_dataset).items() if split == "train")
    for kind in ("images", "labels"):
        (augmented_dataset / "holdout").mkdir(exist_ok=True)
        (augmented_dataset / kind / "val").rename(augmented_dataset / "holdout" / kind)
        (augmented_dataset / kind / "train/site").mkdir()
        path = next(augmented_dataset.glob(f"{kind}/train/{name}.*"))
        path.rename(path.parent / "site" / path.name)
    config = augmented_dataset / "data.yaml"
    config.write_bytes(config.read_bytes().replace(b"images/val", b"./holdout/images/"))
    assert (datatools.stats(augmented_dataset).findings, read_outlines(augmented_dataset)) == ([], outlines)
    datatools.convert(write_labelled_photos(source, 10, start=20), augmented_dataset)
    with datatools.open_dataset(augmented_dataset) as opened:
        for split, files in read_as_ultralytics(augmented_dataset).items():
            assert sorted(s.image for s in opened.dataset.subset(split).samples) == files
        assert len(opened.dataset.samples) == 90
    assert (augmented_dataset / f"images/train/site/{name}.jpg").exists() and not (
        augmented_dataset / "images/val"
    ).exists()


def test_lists_in_data_yaml_are_read_but_not_changed(augmented_dataset):
    files = read_as_ultralytics(augmented_dataset)["val"][:3]
    (augmented_dataset / "val.txt").write_bytes("".join(f"./images/val/{p.name}\n" for p in files).encode())
    config = augmented_dataset / "data.yaml"
    config.write_bytes(config.read_bytes().replace(b"images/val", b"val.txt"))
    assert datatools.stats(augmented_dataset).splits["val"].images == 3
    with pytest.raises(datatools.DatatoolsError, match="lists of images"):
        datatools.augment(augmented_dataset)


def test_externally_renamed_photo_keeps_its_outlines(source, dataset):
    outlines = read_outlines(dataset)["p000"]
    for path in dataset.glob("*/all/p000.*"):
        path.rename(path.with_stem("first"))
    datatools.split(dataset)
    assert datatools.convert(source, dataset).changes.unchanged == 20
    assert read_outlines(dataset)["first"] == outlines and "p000" not in read_boxes(dataset)


def test_rename_applies_to_all_photos_of_its_source_only(source, augmented_dataset, tmp_path):
    write_labelled_photo(tmp_path / "other/x.jpg", [NUT])
    datatools.convert(tmp_path / "other", augmented_dataset)
    get_label_path(augmented_dataset, "p001").write_bytes(EDITED_ROW)
    for path in source.glob("p002.*"):
        path.unlink()
    result = datatools.convert(source, augmented_dataset, rename={"nut": "washer"})
    assert not summarize_findings(result, "error") and "class-kept" in collect_finding_kinds(result)
    datatools.convert(tmp_path / "other", augmented_dataset)
    boxes = read_boxes(augmented_dataset)
    assert [boxes[name][-1][0] for name in ("p001", "p002_dark2", "x")] == ["washer", "washer", "nut"]


def test_emptied_class_is_removed_and_class_merge_is_reversible(source, augmented_dataset):
    before = read_boxes(augmented_dataset)
    datatools.convert(source, augmented_dataset, rename={"bolt": "nut"})
    assert read_class_names(augmented_dataset) == ["nut"]
    assert read_boxes(augmented_dataset)["p001_dark2"] == [("nut", *BOLT[1:]), NUT]
    datatools.convert(source, augmented_dataset, rename={"bolt": "bolt"})
    assert read_boxes(augmented_dataset) == before


def test_a_dropped_class_leaves_backgrounds(source, augmented_dataset):
    datatools.convert(source, augmented_dataset, rename={"bolt": "__ignore__"})
    boxes = read_boxes(augmented_dataset)
    assert (read_class_names(augmented_dataset), boxes["p000"], boxes["p001_dark2"]) == (["nut"], [], [NUT])
    assert not datatools.stats(augmented_dataset).findings


def test_replaced_and_moved_sources_keep_their_renames(source, output_directory, tmp_path):
    datatools.convert(write_labelled_photos(source, 4), output_directory, rename={"bolt": "screw"})
    shutil.rmtree(source)
    assert "rename-remembered" in collect_finding_kinds(
        datatools.convert(write_labelled_photos(source, 4, start=4), output_directory)
    )
    moved = write_labelled_photos(source, 1, start=8).rename(tmp_path / "elsewhere")
    datatools.convert(moved, output_directory)
    assert (read_class_names(output_directory), len(read_boxes(output_directory))) == (["nut", "screw"], 9)


def write_prelabel(directory, name, photo=None):
    """Write a pre-label file as `predict` does."""
    directory.mkdir(exist_ok=True)
    if photo is None:
        make_image(name).save(photo := directory / f"{name}.jpg")
    sample = Sample(name, 96, 64, Objects.from_boxes([[3, 4, 50.123456, 60]], [0], scores=[0.6]))
    (directory / f"{name}.json").write_bytes(encode_labelme_json(sample, ["bolt"], str(photo)))
    return directory / f"{name}.json"


@pytest.mark.parametrize(
    ("change", "is_checked"),
    [
        (lambda content: content.update(version="5.8.1", imageData=None), False),
        (lambda content: content["shapes"][0]["points"].reverse(), False),
        (lambda content: content["flags"].update(checked=True), True),
        (lambda content: content.update(checked=True), True),
        (lambda content: content["shapes"][0].update(label="nut"), True),
        (lambda content: content["shapes"][0]["points"][0].__setitem__(0, 3.5), True),
        (lambda content: content["shapes"].clear(), True),
    ],
)
def test_a_prelabel_counts_once_it_is_edited_or_confirmed(dataset, tmp_path, change, is_checked):
    edit_json(write_prelabel(tmp_path / "guesses", "new"), change)
    result = datatools.convert(tmp_path / "guesses", dataset)
    assert (result.images, result.accounts.photos.left_out) == (20 + is_checked, 1 - is_checked)
    assert collect_finding_kinds(result, "warning") == (set() if is_checked else {"unchecked-guesses"})


@pytest.mark.slow
def test_trusted_prelabels_stay_in_train_and_replace_nothing(source, augmented_dataset, tmp_path):
    directory, before = tmp_path / "guesses", read_boxes(augmented_dataset)
    test_photo = next(name for name, split in read_splits(augmented_dataset).items() if split == "test")
    write_prelabel(directory, "p001", source / "p001.jpg")
    write_prelabel(directory, "variant", list_images(augmented_dataset)["p002_dark2"])
    write_prelabel(directory, "copy")
    Image.open(source / f"{test_photo}.jpg").save(directory / "copy.jpg", quality=90)
    files = [write_prelabel(directory, f"new{number}") for number in range(12)]
    result = datatools.convert(directory, augmented_dataset, trust_guesses=True)
    assert (result.holdings.new_photos, result.holdings.guesses) == ({"train": 12}, 12)
    assert before.items() <= read_boxes(augmented_dataset).items() and "guess-would-leak" in collect_finding_kinds(
        result
    )

    list_images(augmented_dataset)["new0"].rename(augmented_dataset / "images/test/new0.jpg")
    datatools.split(augmented_dataset, ratio="1:1:1", folds=2, seed=3)
    assert {split for name, split in read_splits(augmented_dataset).items() if "new" in name} == {"train"}
    assert b"new" not in b"".join(path.read_bytes() for path in augmented_dataset.glob("folds/*-val.txt"))
    for to in ("labelme", "coco"):
        datatools.convert(augmented_dataset, tmp_path / f"as-{to}", to=to)
        round_trip = datatools.convert(tmp_path / f"as-{to}", tmp_path / f"from-{to}").out
        assert not list(round_trip.rglob("new*"))

    edit_json(files[1], lambda content: content["flags"].update(checked=True))
    get_label_path(augmented_dataset, "new2").write_bytes(EDITED_ROW)
    assert datatools.convert(directory, augmented_dataset).holdings.guesses == 10


def test_result_counts_match_the_dataset(source, augmented_dataset):
    write_labelled_photos(source, 10, start=20)
    list_images(augmented_dataset)["p001"].unlink()
    for path in source.glob("p002.*"):
        path.unlink()
    old, result = read_splits(augmented_dataset), datatools.convert(source, augmented_dataset)
    changes, holdings, counts = result.changes, result.holdings, datatools.stats(augmented_dataset)
    assert (changes.added, changes.unchanged, holdings.others, holdings.set_aside) == (10, 19, 1, 1)
    assert holdings.photos == {split: c.photos for split, c in counts.splits.items()}
    assert result.images == counts.total.images == len(list_images(augmented_dataset)) == 87
    new = [split for name, split in read_splits(augmented_dataset).items() if name not in old and "_" not in name]
    assert holdings.new_photos == {split: new.count(split) for split in new}


def test_unused_class_is_reported_and_can_be_removed(source, dataset):
    write_labelme(source / "p001.json", [("blot", *BOLT[1:])])
    datatools.convert(source, dataset)
    write_labelme(source / "p001.json", [BOLT])
    assert "unused-class" in collect_finding_kinds(datatools.convert(source, dataset))
    datatools.convert(source, dataset, rename={"blot": "__ignore__"})
    assert read_class_names(dataset) == ["bolt", "nut"]


def test_class_deleted_from_data_yaml_is_not_restored(source, dataset):
    for path in dataset.glob("labels/all/*"):
        path.write_bytes(path.read_bytes().splitlines()[0])
    (dataset / "data.yaml").write_bytes(b"train: images/all\nnames: [bolt]\n")
    datatools.convert(source, dataset)
    assert read_class_names(dataset) == ["bolt"]


def test_a_rename_does_not_overwrite_rows_that_it_cannot_read(source, dataset):
    get_label_path(dataset, "p001").write_bytes(b"1 .5 .5 .2 .2\n1 .5 .5 .1 oops\n")
    before = snapshot_files(dataset)
    with pytest.raises(datatools.DatatoolsError, match=r"p001\.txt"):
        datatools.convert(source, dataset, rename={"bolt": "nut"})
    assert snapshot_files(dataset) == before


def test_restore_detects_corruption_with_same_size_and_mtime(source, augmented_dataset):
    before, path = snapshot_files(augmented_dataset), list_images(augmented_dataset)["p001"]
    status, data = path.stat(), path.read_bytes()
    path.write_bytes(data[:-400] + bytes(398) + data[-2:])
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    datatools.convert(source, augmented_dataset, restore=True)
    assert snapshot_files(augmented_dataset) == before


def test_symlinked_photos_are_read_and_never_moved(augmented_dataset, tmp_path):
    for kind in ("images", "labels"):
        shutil.copytree(augmented_dataset / kind / "test", tmp_path / "theirs" / kind)
        (augmented_dataset / kind / "train/theirs").symlink_to(tmp_path / "theirs" / kind)
    assert datatools.stats(augmented_dataset).total.images == 66
    with pytest.raises(datatools.DatatoolsError, match="through a link"):
        datatools.split(augmented_dataset, seed=1)


def test_restored_edited_photo_gets_renumbered_class_ids(source, output_directory):
    write_labelled_photo(source / "a.jpg", [("blot", *BOLT[1:]), BOLT])
    write_labelled_photo(source / "b.jpg", [NUT])
    datatools.convert(source, output_directory)
    get_label_path(output_directory, "b").write_bytes(b"1 0.5 0.5 0.25 0.5\n")
    datatools.convert(source, output_directory)
    for path in output_directory.glob("*/all/b.*"):
        path.unlink()
    datatools.convert(source, output_directory, rename={"blot": "bolt"})
    datatools.convert(source, output_directory, restore=True)
    assert read_boxes(output_directory)["b"] == [("bolt", *EDITED_BOXES[0][1:])]
