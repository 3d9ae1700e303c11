"""Datasets written by releases. The fixtures are never regenerated: every release must read them.

dataset_v1_worked has nine photos from `write_labelled_photos`, with bolt renamed to screw, pipeline
variants and two folds. Its external edits: p000's box was shifted, p001 was relabelled, p002 and a
variant of p004 were deleted, p003's image was doubled in size, and p005 became a background.
"""

import shutil

import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    NUT,
    list_images,
    read_boxes,
    read_outlines,
    snapshot_files,
    summarize_findings,
    write_labelled_photos,
)
from repository_paths import FIXTURES

import datatools
from datatools.core.masks import decode_outline_mask

TRIANGLE = np.array([(5, 5), (40, 9), (20, 30)])


def read_sample_fields(root):
    with datatools.open_dataset(root) as opened:
        return {s.name: (s.split, s.variant, s.fold, s.origin, s.digest, s.objects) for s in opened.dataset.samples}


def test_format_1_loads_completely(output_directory):
    shutil.copytree(FIXTURES / "dataset_v1", output_directory)
    with datatools.open_dataset(output_directory) as opened:
        samples = {sample.name: sample for sample in opened.dataset.samples}
        assert (opened.findings, opened.dataset.names) == ([], ("bolt", "nut"))
        assert samples["p000"].outlines()[0].parts == [[(5, 5), (40, 9), (20, 30)]]
    assert len(samples) == 6
    assert samples["p001_exposure1"].photo == "p001"
    assert samples["p001"].xyxy[0] == pytest.approx(BOLT[1:], abs=0.01)
    assert opened.dataset.splits == ("train", "val", "test")
    assert datatools.augment(output_directory, factor=2).made == 0


@pytest.fixture
def edited_v1_dataset(output_directory):
    return shutil.copytree(FIXTURES / "dataset_v1_worked", output_directory)


def test_format_1_outlines_are_matched_to_edited_boxes(edited_v1_dataset):
    before = snapshot_files(edited_v1_dataset)
    outlines = read_outlines(edited_v1_dataset)
    assert snapshot_files(edited_v1_dataset) == before
    assert np.allclose(outlines["p000"][0].parts[0], TRIANGLE + np.array((1, 0)), atol=0.01)
    assert np.allclose(outlines["p003"][0].parts[0], TRIANGLE * 2, atol=0.01)
    assert (len(outlines), outlines["p005"]) == (23, [])


@pytest.mark.parametrize("name", ["dataset_v1", "dataset_v1_worked"])
def test_the_first_change_migrates_in_one_commit_that_can_be_undone(source, output_directory, name):
    shutil.copytree(FIXTURES / name, output_directory)
    before, expected = snapshot_files(output_directory), read_sample_fields(output_directory)
    result = datatools.convert(write_labelled_photos(source, 9 if "worked" in name else 3), output_directory)
    assert (result.changes.added, result.changes.updated, summarize_findings(result, "error")) == (0, 0, set())
    after = snapshot_files(output_directory)
    assert b'"format_version": 2' in after["datatools.json"] and not (output_directory / "outlines").exists()
    assert {f for f in before if before[f] != after.get(f)} <= {
        "datatools.json",
        *(file for file in before if file.startswith(("outlines/", "folds/"))),
    }
    assert read_sample_fields(output_directory) == expected
    assert len(datatools.history(output_directory).changes) == 1
    datatools.undo(output_directory)
    assert snapshot_files(output_directory) == before


def test_migration_preserves_edits_and_renames(source, edited_v1_dataset):
    datatools.augment(edited_v1_dataset, factor=1)
    write_labelled_photos(source, 10)
    for name in ("p001", "p007"):
        (source / f"{name}.json").write_bytes((source / "p000.json").read_bytes().replace(b"p000", name.encode()))
    result = datatools.convert(source, edited_v1_dataset)
    assert [file.rpartition("/")[2] for _, file in summarize_findings(result, "error")] == ["p001.txt"]
    boxes = read_boxes(edited_v1_dataset)
    assert boxes["p007"] == boxes["p009"] == [("screw", 5, 5, 40, 30)]
    assert "p002" not in boxes
    datatools.convert(source, edited_v1_dataset, restore=True)
    assert read_boxes(edited_v1_dataset)["p002"] == [("screw", *BOLT[1:]), NUT]


def test_format_1_without_its_images_or_a_label_file_loses_nothing(source, edited_v1_dataset):
    before = read_outlines(edited_v1_dataset)
    next(edited_v1_dataset.glob("labels/*/p006.txt")).unlink()
    removed = {path: path.read_bytes() for path in list_images(edited_v1_dataset).values()}
    shutil.rmtree(edited_v1_dataset / "images")
    datatools.augment(edited_v1_dataset, factor=1)
    for path, data in removed.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    datatools.convert(write_labelled_photos(source, 9), edited_v1_dataset)
    assert read_outlines(edited_v1_dataset) == {name: o for name, o in before.items() if "_" not in name}


def test_format_2_loads_completely(source, output_directory):
    """dataset_v2 is dataset_v1_worked with plain variants, plus mask, circle and line outlines."""
    shutil.copytree(FIXTURES / "dataset_v2", output_directory)
    outlines = read_outlines(output_directory)
    assert (len(outlines), datatools.stats(output_directory).findings) == (18, [])
    assert [outline.kind for outline in outlines["kinds_exposure1"]] == ["mask", "circle", "line"]
    assert decode_outline_mask(outlines["kinds"][0]).sum() == 10 * 10 - 4 * 4
    assert np.allclose(outlines["p003"][0].parts[0], TRIANGLE * 2, atol=0.01)
    # Source digests must stay stable, or every edit would become a conflict.
    result = datatools.convert(write_labelled_photos(source, 9), output_directory)
    assert (result.changes.unchanged, summarize_findings(result, "error")) == (8, set())
