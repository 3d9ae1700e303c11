"""Scenes stay in one split, existing splits are stable, and leaks are reported."""

import shutil

import cv2
import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    list_images,
    read_splits,
    snapshot_files,
    write_labelled_photo,
    write_labelled_photos,
    write_labelme,
)

import datatools
from datatools.dedup import compute_scene_ids
from datatools.splitting.stratify import UNASSIGNED, assign_groups, compute_part_sizes

FRAME_SIZE = (160, 120)


def write_pan(directory, name, starts, seed=0, names=None):
    """Write the labelled frames of a pan along a wall."""
    coarse = np.random.default_rng(seed).integers(40, 220, (40, 1000), np.uint8)
    wall = cv2.resize(coarse, (3000, FRAME_SIZE[1]), interpolation=cv2.INTER_CUBIC)
    for frame, start in starts.items() if isinstance(starts, dict) else enumerate(starts):
        path = directory / f"{names[frame] if names else f'{name}_{frame:03d}'}.json"
        write_labelme(path, [BOLT], FRAME_SIZE)
        cv2.imwrite(str(path.with_suffix(".jpg")), wall[:, start : start + FRAME_SIZE[0]])
    return directory


def filter_findings(result, kind):
    return [finding for finding in result.findings if finding.kind == kind]


def list_split(out, split):
    return {name for name, assigned in read_splits(out).items() if assigned == split}


def read_scene_ids(out):
    with datatools.open_dataset(out) as opened:
        photos = opened.dataset.photos().samples
        assert all(photo.scene for photo in photos)
        return dict(zip((photo.name for photo in photos), compute_scene_ids(photos), strict=True))


def move_image(out, name, split):
    list_images(out)[name].rename(out / "images" / split / f"{name}.jpg")


def copy_photo(source, name, copy):
    shutil.copy(source / f"{name}.jpg", source / f"{copy}.jpg")
    write_labelme(source / f"{copy}.json", [BOLT])


@pytest.mark.slow
def test_unrelated_photos_get_exact_ratio(source, output_directory):
    datatools.convert(write_labelled_photos(source, 307), output_directory)
    assert list(datatools.split(output_directory).photos.values()) == [214, 61, 32]


def test_videos_that_fit_are_not_cut(source, output_directory):
    for video, frames in enumerate((14, 14, 5, 3, 4)):
        write_pan(source, f"video{video}", range(0, 50 * frames, 50), seed=video)
    datatools.convert(source, output_directory)
    result = datatools.split(output_directory)
    assert list(result.photos.values()) == [28, 8, 4]
    assert len({(name[:6], split) for name, split in read_splits(output_directory).items()}) == 5
    assert len(set(read_scene_ids(output_directory).values())) == 5
    assert not filter_findings(result, "scene-cut")


@pytest.mark.parametrize("sizes", [[60, 60, 42, 14, 13], [60, 60, 50, 55, 30]])
def test_single_scene_class_goes_to_train(sizes):
    """This holds even if moving that scene to val would add two classes there."""
    has_class = [[1, 1, 1, 0, 0], [1, 1, 0, 1, 0], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1], [0, 0, 0, 0, 1]]
    sizes, unassigned = np.array(sizes), np.full(5, UNASSIGNED)
    for seed in range(4):
        classes, targets = has_class * sizes[:, None], compute_part_sizes(sizes.sum(), (7, 2, 1))
        assert assign_groups(sizes, classes, targets, unassigned, seed)[:2].tolist() == [0, 0]


def test_groups_are_swapped_until_the_sizes_fit():
    sizes = np.array([60, 60, 16, 15, 14, 13, 11])
    targets = compute_part_sizes(189, (7, 2, 1))
    parts = assign_groups(sizes, sizes[:, None], targets, np.full(7, UNASSIGNED), 0)
    assert np.abs(np.bincount(parts, sizes) - targets).max() <= 4


@pytest.mark.parametrize("numbered", [True, False])
def test_one_long_video_is_cut_at_its_weakest_links(source, output_directory, numbered):
    """The camera jumps before frames 27 and 35, near the boundaries that the ratio requires."""
    starts = np.cumsum([85 if frame in (27, 35) else 45 for frame in range(40)]).tolist()
    scrambled = [chr(97 + n * 7 % 26) + chr(97 + n // 26) for n in range(40)]
    names = [f"wall_{n}" for n in range(40)] if numbered else scrambled
    datatools.convert(write_pan(source, "", starts, names=names), output_directory)
    result = datatools.split(output_directory)
    assert [read_splits(output_directory)[name] for name in names] == ["train"] * 27 + ["val"] * 8 + ["test"] * 5
    (cut,) = filter_findings(result, "scene-cut")
    assert cut.severity == "warning"
    assert {f"{names[frame]}.jpg" for frame in (26, 27, 34, 35)} <= set(cut.files)
    assert len(set(read_scene_ids(output_directory).values())) == 3


@pytest.fixture
def cut_video(source, output_directory):
    datatools.convert(write_pan(source, "wall", range(0, 1500, 50)), output_directory)
    datatools.split(output_directory)
    return output_directory


@pytest.mark.slow
def test_cut_persists_through_later_commands(source, cut_video):
    before = read_splits(cut_video)
    datatools.convert(write_pan(source, "later", range(10, 1500, 50)), cut_video)
    assert not filter_findings(datatools.split(cut_video, folds=4), "leaks-mended")
    result = datatools.split(cut_video)
    assert before.items() <= read_splits(cut_video).items()
    assert all(read_splits(cut_video)[f"later_{n:03d}"] == before[f"wall_{n:03d}"] for n in range(30))
    assert {finding.severity for finding in filter_findings(result, "scene-cut")} == {"note"}
    qa_result = datatools.qa(cut_video, report=None)
    assert filter_findings(qa_result, "scene-cut")
    assert not [f for f in filter_findings(qa_result, "look-alikes") if f.severity != "note"]


def test_manually_moved_frame_is_a_leak_not_a_cut(cut_video):
    name = sorted(list_split(cut_video, "train"))[8]
    before = read_splits(cut_video)
    move_image(cut_video, name, "test")
    qa_result = datatools.qa(cut_video, report=None)
    assert any(finding.severity == "warning" for finding in filter_findings(qa_result, "look-alikes"))
    assert filter_findings(datatools.split(cut_video), "leaks-mended")[0].files == (f"{name}.jpg",)
    assert read_splits(cut_video) == before


def test_folds_cut_one_video_into_runs_of_frames(source, output_directory):
    datatools.convert(write_pan(source, "wall", range(0, 1500, 50)), output_directory)
    assert list(datatools.split(output_directory, folds=3).folds.values()) == pytest.approx([10] * 3, abs=2)
    with datatools.open_dataset(output_directory) as opened:
        folds = [photo.fold for photo in sorted(opened.dataset.samples, key=lambda p: p.name)]
    assert np.count_nonzero(np.diff(folds)) == 2
    before = snapshot_files(output_directory)
    datatools.split(output_directory, folds=3)
    assert snapshot_files(output_directory) == before


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"ratio": "60:20:20"}, {"seed": 3, "group_by": r"p\d\d"}])
def test_split_options_persist(source, output_directory, options):
    datatools.convert(write_labelled_photos(source, 60), output_directory)
    datatools.split(output_directory, ratio="6:2:2", group_by=r"p\d\d", seed=3)
    before = read_splits(output_directory)
    datatools.convert(write_labelled_photos(source, 40, start=60), output_directory)
    result = datatools.split(output_directory, **options)
    assert list(result.photos.values()) == [60, 20, 20]
    assert before.items() <= read_splits(output_directory).items()
    assert len({(name[:3], split) for name, split in read_splits(output_directory).items()}) == 10
    assert not filter_findings(result, "dealt-again")


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"ratio": "1:1:1"}, {"seed": 1}, {"group_by": r"p\d\d"}, {"reshuffle": True}])
def test_reassignment_reports_moved_test_photos(source, output_directory, options):
    datatools.convert(write_labelled_photos(source, 30), output_directory)
    datatools.split(output_directory)
    datatools.convert(write_labelled_photos(source, 60), output_directory)
    test = list_split(output_directory, "test")
    (finding,) = filter_findings(datatools.split(output_directory, **options), "dealt-again")
    moved = test - list_split(output_directory, "test")
    assert moved
    assert f"{len(moved)} of 6 test photos moved" in finding.message
    assert set(finding.files) == {f"{name}.jpg" for name in moved}


def test_folds_keep_the_groups_of_the_split_and_follow_new_ones(source, output_directory):
    def read_folds(length):
        with datatools.open_dataset(output_directory) as opened:
            return {(photo.name[-length:], photo.fold) for photo in opened.dataset.samples}

    datatools.convert(write_labelled_photos(source, 40), output_directory)
    datatools.split(output_directory, group_by=r"(\d)\.")
    before = read_splits(output_directory)
    datatools.split(output_directory, folds=5)
    assert (len(read_folds(1)), read_splits(output_directory)) == (10, before)
    datatools.split(output_directory, group_by="")
    assert len(read_folds(1)) > 10


def test_manually_separated_group_is_reported_and_repaired(source, output_directory):
    datatools.convert(write_labelled_photos(source, 40), output_directory)
    datatools.split(output_directory, group_by=r"(\d)\.")
    test = list_split(output_directory, "test")
    move_image(output_directory, min(test), "val")
    assert len(filter_findings(datatools.qa(output_directory, report=None), "group-parted")[0].files) == 4
    datatools.split(output_directory)
    assert len({read_splits(output_directory)[name] for name in test}) == 1


def test_frozen_test_split_rejects_new_photos(source, dataset):
    datatools.split(dataset, freeze_test=True)
    test = list_split(dataset, "test")
    copy_photo(source, min(test), "again")
    result = datatools.convert(write_labelled_photos(source, 27, start=20), dataset)
    assert filter_findings(result, "test-is-frozen")[0].files == ("again.json",)
    assert list(datatools.split(dataset).photos.values()) == [35, 10, 2]
    datatools.split(dataset, reshuffle=True)
    assert list_split(dataset, "test") == test
    datatools.split(dataset, freeze_test=False)
    datatools.convert(source, dataset)
    assert list_split(dataset, "test") == test | {"again"}


@pytest.fixture
def published(source):
    """Two of its four test photos and one of its four val photos have a duplicate in train."""
    for split, start, number in (("train", 0, 12), ("val", 12, 4), ("test", 16, 4)):
        write_labelled_photos(source / split, number, start)
    for number in (12, 16, 17):
        write_labelled_photo(source / "train" / f"copy{number}.jpg", seed=f"photo {number}")
    return source


def test_imported_split_leaks_are_reported_then_repaired(published, output_directory):
    result = datatools.convert(published, output_directory)
    (leak,) = [f for f in result.findings if "split" in f.message]
    assert "1 val photo and 2 test photos" in leak.message
    assert "3 leaks" in leak.message
    assert list_split(output_directory, "test") == {"p016", "p017", "p018", "p019"}
    assert len(filter_findings(datatools.qa(output_directory, report=None), "leak")) == 3
    assert set(filter_findings(datatools.split(output_directory), "leaks-mended")[0].files) == set(leak.files)
    assert list_split(output_directory, "test") == {"p018", "p019"}
    assert not filter_findings(datatools.qa(output_directory, report=None), "leak")
    assert not filter_findings(datatools.convert(published, output_directory), "leak")
    assert list_split(output_directory, "test") == {"p018", "p019"}


def test_video_scattered_over_imported_splits_is_reassigned(source, output_directory):
    for split, offsets in (("train", (0, 2, 4)), ("val", (1,)), ("test", (3,))):
        frames = {n: 50 * n for n in range(30) if n % 5 in offsets}
        write_pan(source / split, "wall", frames)
    datatools.convert(source, output_directory)
    result = datatools.split(output_directory)
    assert filter_findings(result, "dealt-again")
    assert list(result.photos.values()) == pytest.approx([18, 6, 6], abs=1)  # at a weak link
    assert not filter_findings(datatools.split(output_directory), "dealt-again")


def test_reassignment_counts_val_without_test_split(source, output_directory):
    datatools.convert(write_labelled_photos(source, 30), output_directory)
    datatools.split(output_directory, ratio="8:2:0")
    val = list_split(output_directory, "val")
    (finding,) = filter_findings(datatools.split(output_directory, ratio="1:1:1", seed=1), "dealt-again")
    assert f"{len(val - list_split(output_directory, 'val'))} of 6 val photos moved" in finding.message


def test_a_source_without_val_keeps_its_test(source, output_directory):
    write_labelled_photos(source / "train", 18)
    write_labelled_photos(source / "test", 5, start=18)
    datatools.convert(source, output_directory)
    test = list_split(output_directory, "test")
    assert list(datatools.split(output_directory).photos.values()) == [14, 4, 5]
    assert list_split(output_directory, "test") == test


def test_missing_photo_pins_its_scene(source, output_directory, tmp_path, monkeypatch):
    for number in range(20):
        copy_photo(write_labelled_photos(source, 1, number), f"p{number:03d}", f"q{number:03d}")
    datatools.convert(source, output_directory)
    datatools.split(output_directory)
    name = min(list_split(output_directory, "test"))
    list_images(output_directory)[name].rename(tmp_path / "away.jpg")
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "cold"))
    for seed in (1, 2):
        datatools.split(output_directory, seed=seed)
        assert read_splits(output_directory)[f"q{name[1:]}"] == "test"


@pytest.mark.slow
def test_processes_and_threads_find_same_scenes(source, output_directory, tmp_path, monkeypatch):
    datatools.convert(write_pan(source, "wall", range(0, 1500, 50)), output_directory)
    datatools.split(output_directory)
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("datatools.dedup.duplicates._IMAGES_PER_PROCESS", 2)
    datatools.convert(source, other := tmp_path / "other")
    datatools.split(other)
    assert (read_scene_ids(other), read_splits(other)) == (
        read_scene_ids(output_directory),
        read_splits(output_directory),
    )
