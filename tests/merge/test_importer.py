import shutil

import pytest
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

import datatools

EDITED_ROW = b"1 0.5 0.5 0.25 0.5\r\n"
EDITED_BOXES = [("nut", 36, 16, 60, 48)]


def read_photo_and_variant_boxes(root, photo):
    return [boxes for name, boxes in read_boxes(root).items() if name.startswith(photo)]


def test_same_source_changes_nothing(source, augmented_dataset):
    before = snapshot_files(augmented_dataset)
    assert datatools.convert(source, augmented_dataset).changes.unchanged == 20
    assert snapshot_files(augmented_dataset) == before


def test_more_labelling_keeps_ids_and_splits(source, augmented_dataset):
    old = read_splits(augmented_dataset)
    write_labelled_photos(source, 10, start=20)
    write_labelme(source / "p001.json", [("anchor", 1, 2, 30, 40)])
    result = datatools.convert(source, augmented_dataset)
    assert vars(result.changes) == {"added": 10, "updated": 1, "unchanged": 19, "removed": 0}
    assert read_class_names(augmented_dataset) == ["bolt", "nut", "anchor"]
    assert old.items() <= read_splits(augmented_dataset).items()
    assert read_photo_and_variant_boxes(augmented_dataset, "p001") == [[("anchor", 1, 2, 30, 40)]] * 3
    counts = datatools.stats(augmented_dataset).splits
    assert {split: c.images for split, c in counts.items()} == {"train": 63, "val": 18, "test": 9}


def test_new_duplicate_gets_the_split_of_its_original(source, augmented_dataset):
    test_photo = next(name for name, split in read_splits(augmented_dataset).items() if split == "test")
    write_labelme(source / "again.json", [BOLT])
    shutil.copy(source / f"{test_photo}.jpg", source / "again.jpg")
    datatools.convert(source, augmented_dataset)
    assert read_splits(augmented_dataset)["again"] == "test"


def test_replaced_image_gets_new_variants(source, augmented_dataset):
    before = list_images(augmented_dataset)["p001_dark2"].read_bytes()
    make_image("retaken").save(source / "p001.jpg")
    datatools.convert(source, augmented_dataset)
    assert list_images(augmented_dataset)["p001"].read_bytes() == (source / "p001.jpg").read_bytes()
    assert list_images(augmented_dataset)["p001_dark2"].read_bytes() != before


def test_edits_survive_and_variants_follow(source, augmented_dataset):
    get_label_path(augmented_dataset, "p001").write_bytes(EDITED_ROW)
    list_images(augmented_dataset)["p002"].unlink()
    list_images(augmented_dataset)["p003_dark2"].unlink()
    (augmented_dataset / "images/train/notes.md").write_bytes(b"mine")
    assert datatools.stats(augmented_dataset).total.images == 56
    for _ in range(2):
        assert not summarize_findings(datatools.convert(source, augmented_dataset), "error")
    assert (augmented_dataset / "images/train/notes.md").read_bytes() == b"mine"
    (augmented_dataset / "images/train/notes.md").unlink()
    assert get_label_path(augmented_dataset, "p001").read_bytes() == EDITED_ROW
    assert read_photo_and_variant_boxes(augmented_dataset, "p001") == [EDITED_BOXES] * 3
    assert (
        len(read_photo_and_variant_boxes(augmented_dataset, "p002")),
        len(read_photo_and_variant_boxes(augmented_dataset, "p003")),
    ) == (0, 2)
    assert len(list(augmented_dataset.glob("labels/*/*"))) == 60  # labels of missing images are kept


def test_edit_on_both_sides_is_an_error_until_resolved(source, augmented_dataset):
    edited = get_label_path(augmented_dataset, "p001")
    edited.write_bytes(EDITED_ROW)
    write_labelme(source / "p001.json", [NUT])
    for _ in range(2):
        errors = summarize_findings(datatools.convert(source, augmented_dataset), "error")
        assert errors == {("edit-conflict", edited.relative_to(augmented_dataset).as_posix())}
        assert read_photo_and_variant_boxes(augmented_dataset, "p001") == [EDITED_BOXES] * 3
    edited.unlink()
    assert not summarize_findings(datatools.convert(source, augmented_dataset), "error")
    assert read_photo_and_variant_boxes(augmented_dataset, "p001") == [[NUT]] * 3


def test_same_edit_on_both_sides_is_no_conflict(source, augmented_dataset):
    get_label_path(augmented_dataset, "p001").write_bytes(EDITED_ROW)
    write_labelme(source / "p001.json", EDITED_BOXES)
    assert not summarize_findings(datatools.convert(source, augmented_dataset), "error")


@pytest.mark.slow
@pytest.mark.parametrize("removed_count", [1, 10, 11, 19])
def test_photos_removed_from_the_source_stay_until_pruned(source, augmented_dataset, removed_count):
    before = snapshot_files(augmented_dataset)
    for number in range(removed_count):
        for path in source.glob(f"p{number:03d}.*"):
            path.unlink()
    result = datatools.convert(source, augmented_dataset)
    assert (snapshot_files(augmented_dataset), result.holdings.others) == (before, removed_count)
    assert datatools.convert(source, augmented_dataset, prune=True).changes.removed == removed_count
    assert (
        len(read_boxes(augmented_dataset))
        == len(list(augmented_dataset.glob("labels/*/*")))
        == 3 * (20 - removed_count)
    )
    write_labelled_photos(source, 1)
    assert datatools.convert(source, augmented_dataset).changes.added == 1
    assert len(read_photo_and_variant_boxes(augmented_dataset, "p000")) == 3


def test_broken_source_file_loses_no_labels(source, augmented_dataset):
    (source / "p001.json").write_bytes(b"")
    assert summarize_findings(datatools.convert(source, augmented_dataset), "error") == {
        ("unreadable-file", "p001.json")
    }
    assert read_photo_and_variant_boxes(augmented_dataset, "p001") == [[BOLT, NUT]] * 3


@pytest.mark.slow
@pytest.mark.parametrize("directory", ["second", "site2/labelme"])
def test_second_source_only_adds_photos(source, augmented_dataset, tmp_path, directory):
    before = read_boxes(augmented_dataset)
    for name in ("p000", "p001"):
        write_labelled_photo(tmp_path / directory / f"{name}.jpg", [("pipe", 1, 1, 9, 9)])
    assert datatools.convert(tmp_path / directory, augmented_dataset).changes.added == 2
    assert datatools.convert(source, augmented_dataset).changes.unchanged == 20
    assert datatools.convert(tmp_path / directory, augmented_dataset).changes.unchanged == 2
    assert before.items() <= read_boxes(augmented_dataset).items()
    assert len(read_boxes(augmented_dataset)) == 66


def test_moved_source_and_renamed_photo_are_recognised(source, augmented_dataset, tmp_path):
    moved = source.rename(tmp_path / "renamed")
    assert datatools.convert(moved, augmented_dataset).changes.unchanged == 20
    for path in moved.glob("p001.*"):
        path.rename(path.with_stem("first"))
    assert datatools.convert(moved, augmented_dataset).changes.unchanged == 20


def test_renames_are_remembered(source, dataset):
    datatools.convert(source, dataset, rename={"bolt": "screw"})
    config = dataset / "data.yaml"
    config.write_bytes(config.read_bytes().replace(b"nut", b"washer") + b"site: quay\n")
    datatools.split(dataset)
    assert not summarize_findings(datatools.convert(source, dataset), "warning")
    assert read_class_names(dataset) == ["screw", "washer"]
    assert b"site: quay" in config.read_bytes()


def test_dataset_as_a_source_keeps_its_variants(augmented_dataset, tmp_path):
    datatools.convert(augmented_dataset, tmp_path / "copy")
    assert read_boxes(tmp_path / "copy") == read_boxes(augmented_dataset)
    assert read_splits(tmp_path / "copy") == read_splits(augmented_dataset)
    assert datatools.augment(tmp_path / "copy", factor=3).made == 0


def test_unchanged_files_are_not_rewritten(source, augmented_dataset):
    def stat_files():
        files = (*augmented_dataset.glob("images/*/*"), *augmented_dataset.glob("labels/*/p002*"))
        return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}

    before = stat_files()
    write_labelme(source / "p001.json", [NUT])
    assert datatools.convert(source, augmented_dataset).changes.updated == 1
    assert stat_files() == before


def test_untracked_file_equal_to_a_new_photo_is_not_claimed(source, dataset):
    write_labelled_photos(source, 1, start=21)
    user_file = shutil.copyfile(source / "p021.jpg", dataset / "images/all/p021.jpg")
    datatools.convert(source, dataset)
    assert user_file.read_bytes() == (dataset / "images/all/p021_2.jpg").read_bytes()
    assert (dataset / "labels/all/p021_2.txt").exists()


def test_identical_photo_in_a_subdirectory_gets_its_own_record(source, dataset):
    (source / "again").mkdir()
    for path in source.glob("p000.*"):
        shutil.copy(path, source / "again")
    assert datatools.convert(source, dataset).changes.added == 1
    files = snapshot_files(dataset)
    assert files["images/all/p000.jpg"] == files["images/all/again_p000.jpg"]
    assert read_outlines(dataset)["p000"] == read_outlines(dataset)["again_p000"] != [None]
