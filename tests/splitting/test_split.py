import shutil

import numpy as np
import pytest
import yaml
from labelme_samples import (
    BOLT,
    list_images,
    read_splits,
    summarize_findings,
    write_labelled_photo,
    write_labelled_photos,
    write_labelme,
)
from PIL import Image

import datatools
from datatools.splitting.stratify import UNASSIGNED, assign_groups, compute_part_sizes


@pytest.mark.parametrize(
    ("photos", "weights", "sizes"),
    [
        (307, (7, 2, 1), [214, 61, 32]),
        (7353, (8, 1, 1), [5882, 735, 736]),
        (11, (4, 1), [8, 3]),
        (11, (4, 1, 0), [8, 3, 0]),
        (4, (7, 2, 1), [2, 1, 1]),
        (2, (7, 2, 1), [1, 1, 0]),
    ],
)
def test_part_sizes(photos, weights, sizes):
    assert compute_part_sizes(photos, weights).tolist() == sizes


@pytest.mark.parametrize("seed", range(25))
def test_every_class_reaches_every_split_in_proportion(seed):
    rng = np.random.default_rng(seed)
    photos = int(rng.integers(40, 400))
    has_class = rng.random((photos, 8)) < (0.9, 0.5, 0.3, 0, 0, 0, 0, 0)
    for rare in range(3, 8):
        has_class[rng.choice(photos, 3, replace=False), rare] = True
    targets = compute_part_sizes(photos, (7, 2, 1))
    parts = assign_groups(np.ones(photos, int), has_class.astype(int), targets, np.full(photos, UNASSIGNED), seed)
    counts = np.array([has_class[parts == part].sum(axis=0) for part in range(3)])
    assert np.bincount(parts).tolist() == targets.tolist()
    assert counts.min() >= 1
    assert np.abs(counts - np.outer(targets / photos, has_class.sum(axis=0))).max() < 4 + photos / 100


@pytest.mark.parametrize(
    ("ratio", "sizes"),
    [("0.5:.25:0.25", [10, 5, 5]), ("80:20", [16, 4]), ((7, 2, 1), [14, 4, 2]), ((0.7, 0.2, 0.1), [14, 4, 2])],
)
def test_ratio_and_data_yaml(dataset, ratio, sizes):
    assert "val" not in yaml.safe_load((dataset / "data.yaml").read_bytes())
    photos = datatools.split(dataset, ratio=ratio).photos
    assert list(photos.values()) == sizes
    config = yaml.safe_load((dataset / "data.yaml").read_bytes())
    assert list(config) == [*photos, "names"]
    assert [len(list((dataset / config[split]).iterdir())) for split in photos] == sizes
    assert not (dataset / "images/all").exists()


@pytest.mark.parametrize("ratio", ["7", "7:2:1:1", "a:b", "0:1:1", "9:0:1", "-1:2", ""])
def test_bad_ratio(dataset, ratio):
    with pytest.raises(datatools.UsageError, match="7:2:1"):
        datatools.split(dataset, ratio=ratio)


def test_duplicates_stay_in_one_split(source, output_directory):
    for number in range(10):
        write_labelled_photo(photo := source / f"{number}a.jpg", size=(320, 240))
        shutil.copy(photo, source / f"{number}b.jpg")
        with Image.open(photo) as image:
            image.transpose(Image.FLIP_LEFT_RIGHT).save(source / f"{number}c.jpg", quality=70)
        for copy in "bc":
            write_labelme(source / f"{number}{copy}.json", [BOLT], size=(320, 240))
    datatools.convert(source, output_directory)
    assert list(datatools.split(output_directory).photos.values()) == [21, 6, 3]
    splits = read_splits(output_directory)
    assert all(split == splits[f"{name[0]}a"] for name, split in splits.items())


@pytest.mark.slow
@pytest.mark.parametrize("group_by", ["folder", r"^(\w)_", r"site\w", r"^(\w+)/"])
def test_groups_stay_intact_and_ratio_deviation_is_reported(source, output_directory, group_by):
    for site, count in (("a", 9), ("b", 7), ("c", 4)):
        for number in range(count):
            write_labelled_photo(source / f"site{site}/{site}_{number}.jpg")
    datatools.convert(source, output_directory)
    result = datatools.split(output_directory, group_by=group_by)
    assert {(name[0], split) for name, split in read_splits(output_directory).items()} == {
        ("a", "train"), ("b", "val"), ("c", "test"),
    }  # fmt: skip
    assert any("9/7/4" in finding.message for finding in result.findings)
    write_labelled_photo(source / "sitec/c_new.jpg")
    datatools.convert(source, output_directory)
    assert read_splits(output_directory)["c_new"] == "test"


def test_one_group_cannot_be_split(dataset):
    with pytest.raises(datatools.DatatoolsError, match="1 group"):
        datatools.split(dataset, group_by="folder")


def test_class_with_too_few_photos_goes_to_train(source, dataset):
    write_labelled_photo(source / "rare.jpg", [("pipe", 1, 1, 9, 9)])
    datatools.convert(source, dataset)
    assert ("class-missing", None) in summarize_findings(datatools.split(dataset))
    assert read_splits(dataset)["rare"] == "train"


def test_folds_hold_each_photo_out_once_and_stay_current(source, dataset):
    assert list(datatools.split(dataset, folds=3).folds.values()) == [7, 7, 6]
    datatools.augment(dataset, factor=2)
    datatools.split(dataset)
    datatools.convert(write_labelled_photos(source, 4, start=20), dataset)
    all_images, held_out = set(list_images(dataset).values()), []
    for fold in (1, 2, 3):
        config = yaml.safe_load((dataset / f"fold{fold}.yaml").read_bytes())
        train, val = (
            {(path.parent / line).resolve() for line in path.read_bytes().decode().splitlines()}
            for path in (dataset / config["train"], dataset / config["val"])
        )
        assert train | val == all_images
        assert not {path.name[:4] for path in train} & {path.name[:4] for path in val}
        assert datatools.stats(dataset / f"fold{fold}.yaml").splits["val"].images == len(val) == 16
        held_out += val
    assert sorted(held_out) == sorted(all_images)
