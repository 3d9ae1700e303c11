import json

import pytest
from labelme_samples import (
    get_label_path,
    list_images,
    make_image,
    read_boxes,
    read_splits,
    snapshot_files,
    summarize_findings,
)

import datatools


@pytest.mark.slow
@pytest.mark.parametrize("rows", [b"0 0,5 0,5 0,2 0,2", b"7 .5 .5 .2 .2", b"0 .5 .5 0 0", b""])
def test_broken_label_file_is_never_a_background(dataset, rows):
    path = get_label_path(dataset, "p001")
    path.write_bytes(rows)
    result = datatools.stats(dataset)
    assert (result.total.images, result.total.backgrounds) == (19, 0)
    assert "p001" in result.findings[0].files[0]
    datatools.split(dataset)
    assert datatools.augment(dataset).images == 19 * 5
    assert get_label_path(dataset, "p001").read_bytes() == rows


def test_label_rows_tolerate_bom_crlf_and_whitespace(dataset):
    get_label_path(dataset, "p001").write_bytes(b"\xef\xbb\xbf\r\n1.0\t0.5  0.5 .25 5e-1 \r\n\r\n")
    with datatools.open_dataset(dataset) as opened:
        sample = opened.dataset.samples[1]
    assert (sample.class_ids.tolist(), sample.xyxy.tolist()) == ([1], [[36, 16, 60, 48]])


def test_variants_follow_an_externally_moved_photo(dataset):
    datatools.augment(dataset)
    datatools.split(dataset)
    name = next(name for name, split in read_splits(dataset).items() if split == "train")
    list_images(dataset)[name].rename(dataset / f"images/val/{name}.jpg")
    before = snapshot_files(dataset)
    with datatools.open_dataset(dataset) as opened:
        assert {s.split for s in opened.dataset.samples if s.photo == name} == {"val"}
        assert [finding.kind for finding in opened.findings] == ["leak"]
    assert snapshot_files(dataset) == before
    datatools.augment(dataset)
    assert {split for n, split in read_splits(dataset).items() if n.startswith(name)} == {"val"}
    assert len(read_boxes(dataset)) == 100


def test_added_image_is_a_photo_only_with_labels(dataset):
    for name in ("labelled", "bare"):
        make_image(name).save(dataset / f"images/all/{name}.png")
    (dataset / "labels/all/labelled.txt").write_bytes(b"0 .5 .5 .2 .2\n")
    result = datatools.split(dataset)
    assert sum(result.photos.values()) == 21
    assert ("stray-image", "images/all/bare.png") in summarize_findings(result)
    assert read_splits(dataset)["bare"] == "all"


def test_retouched_photo_gets_new_variants_and_cropped_is_excluded(dataset):
    datatools.augment(dataset)
    make_image("retouched").save(list_images(dataset)["p001"])
    make_image("cropped", size=(64, 64)).save(list_images(dataset)["p002"])
    result = datatools.augment(dataset)
    assert result.made == 4
    assert summarize_findings(result, "error") == {("size-mismatch", "images/all/p002.jpg")}


def test_variant_edit_is_preserved(dataset):
    datatools.augment(dataset)
    get_label_path(dataset, "p001_dark2").write_bytes(b"0 .5 .5 .25 .5\n")
    datatools.split(dataset)
    datatools.augment(dataset)
    assert read_boxes(dataset)["p001_dark2"] == [("bolt", 36, 16, 60, 48)]


def test_untracked_file_at_target_is_not_overwritten(dataset):
    (dataset / "fold1.yaml").write_bytes(b"mine")
    before = snapshot_files(dataset)
    with pytest.raises(datatools.DatatoolsError, match=r"fold1\.yaml"):
        datatools.split(dataset, ratio="7:3", folds=2)
    assert snapshot_files(dataset) == before


def test_newer_format_is_refused(dataset):
    (dataset / "datatools.json").write_bytes(b'{"format_version": 3, "images": {}}')
    with pytest.raises(datatools.DatatoolsError, match=r"version 3.*Upgrade"):
        datatools.stats(dataset)


def test_journal_path_outside_dataset_is_rejected(dataset, tmp_path):
    moves = [["data.yaml", "../escaped.yaml"]]
    (dataset / ".datatools/journal.json").write_bytes(json.dumps(moves).encode())
    with pytest.raises(datatools.DatatoolsError, match="outside"):
        datatools.stats(dataset)
    assert not (tmp_path / "escaped.yaml").exists()
