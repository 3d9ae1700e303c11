import json
import os
import shutil
from pathlib import Path

import pytest
from labelme_samples import (
    NUT,
    commit_boxes,
    get_label_path,
    list_images,
    read_boxes,
    run_cli,
    snapshot_files,
    write_labelled_photos,
    write_labelme,
)

import datatools
from datatools.core.objects import Objects
from datatools.store import records

EDIT = b"1 0.5 0.5 0.25 0.5\n"


def test_undo_restores_each_earlier_state_exactly(source, output_directory):
    def relabel_and_prune():
        write_labelme(source / "p001.json", [NUT])
        for path in source.glob("p002.*"):
            path.unlink()
        datatools.convert(write_labelled_photos(source, 3, start=12), output_directory, prune=True)

    write_labelled_photos(source, 12)
    states = []
    for command in (
        lambda: datatools.convert(source, output_directory),
        lambda: datatools.augment(output_directory, factor=3),
        lambda: datatools.split(output_directory, ratio="2:1:1", folds=2),
        relabel_and_prune,
        lambda: datatools.convert(source, output_directory, rename={"bolt": "nut"}),
        lambda: datatools.augment(output_directory, factor=2, seed=1),
    ):
        states.append(snapshot_files(output_directory))
        command()
    datatools.convert(source, output_directory)  # changes nothing, so it records no commit
    changes = datatools.history(output_directory).changes
    assert [change.command for change in changes[:4]] == ["convert", "augment", "split", "convert"]
    for number in range(6, 0, -1):
        assert datatools.undo(output_directory).change.number == number
        assert snapshot_files(output_directory) == states.pop()
    with pytest.raises(datatools.DatatoolsError, match="no change to undo"):
        datatools.undo(output_directory)
    datatools.convert(source, output_directory)
    assert [(c.number, c.undone) for c in datatools.history(output_directory).changes[-2:]] == [(6, True), (7, False)]
    with datatools.open_dataset(output_directory) as opened:
        assert opened.dataset.commit == 7


def test_undo_keeps_edits_of_moved_files(dataset):
    datatools.split(dataset)
    get_label_path(dataset, "p001").write_bytes(EDIT)
    (dataset / "images/train/notes.md").write_bytes(b"mine")
    datatools.undo(dataset)
    assert (dataset / "labels/all/p001.txt").read_bytes() == EDIT
    assert (dataset / "images/train/notes.md").read_bytes() == b"mine"


@pytest.mark.parametrize("is_recorded", [False, True])
def test_undo_discards_external_edits_only_with_force(source, dataset, is_recorded):
    before = snapshot_files(dataset)
    write_labelme(source / "p001.json", [NUT])
    datatools.convert(source, dataset)
    get_label_path(dataset, "p001").write_bytes(EDIT)
    if is_recorded:
        datatools.split(dataset)
        datatools.undo(dataset)
    with pytest.raises(datatools.DatatoolsError, match=r"p001\.txt.*--force"):
        datatools.undo(dataset)
    datatools.undo(dataset, force=True)
    assert snapshot_files(dataset) == before
    assert EDIT in [path.read_bytes() for path in dataset.glob(".datatools/**/p001.txt")]


def test_undo_rejects_externally_replaced_records(dataset):
    old = snapshot_files(dataset)
    datatools.augment(dataset, factor=2)
    for file in ("datatools.json", "records/0000.jsonl"):  # simulates checking out an old version
        (dataset / file).write_bytes(old[file])
    with pytest.raises(datatools.DatatoolsError, match="changed externally"):
        datatools.undo(dataset)


@pytest.mark.slow
def test_clear_deletes_backups_and_keeps_the_log(dataset):
    for seed in range(3):
        datatools.augment(dataset, factor=3, seed=seed)
    before, sizes = snapshot_files(dataset), [c.bytes for c in datatools.history(dataset).changes]
    result = datatools.history(dataset, clear=True, keep=1)
    assert result.freed == sum(sizes[:-1]) > 40 * 1000
    assert [change.can_undo for change in result.changes] == [False, False, False, True]
    assert snapshot_files(dataset) == before
    assert "Reverted change 4" in run_cli("undo", cwd=dataset).stdout
    refused = run_cli("undo", cwd=dataset)
    assert (refused.returncode, "cleared" in refused.stderr) == (1, True)
    listed = json.loads(run_cli("history", "--json", cwd=dataset).stdout)["changes"]
    assert [change["undone"] for change in listed] == [False, False, False, True]


def test_history_is_relocatable_and_has_no_absolute_paths(dataset, tmp_path):
    before = snapshot_files(dataset)
    datatools.split(dataset)
    moved = shutil.copytree(dataset, tmp_path / "elsewhere/moved")
    datatools.undo(moved)
    assert snapshot_files(moved) == before
    assert not [p for p in moved.rglob("*") if p.is_file() and tmp_path.name.encode() in p.read_bytes()]


def test_metadata_is_fsynced_before_any_rename(dataset, monkeypatch):
    events, rename, fsync = [], os.rename, os.fsync
    monkeypatch.setattr(os, "rename", lambda a, b: (events.append(Path(b)), rename(a, b)))
    monkeypatch.setattr(os, "fsync", lambda file: (events.append(os.fstat(file).st_ino), fsync(file)))
    datatools.split(dataset)
    first = next(n for n, event in enumerate(events) if isinstance(event, Path))
    for file in ("datatools.json", "data.yaml", "records/0000.jsonl"):
        assert (dataset / file).stat().st_ino in events[:first]
    assert (dataset / "records").stat().st_ino in events[first:]


def test_editing_one_photo_rewrites_one_shard(source, output_directory, monkeypatch):
    monkeypatch.setattr(records, "PHOTOS_PER_SHARD", 4)
    datatools.convert(write_labelled_photos(source, 12), output_directory)
    datatools.augment(output_directory, factor=2)
    before = snapshot_files(output_directory)
    (output_directory / "records/0000.jsonl").write_bytes(b"so it is not even read")
    commit_boxes(output_directory, {6: Objects.from_boxes([NUT[1:]], [1])})
    (output_directory / "records/0000.jsonl").write_bytes(before["records/0000.jsonl"])
    changed = {file for file, data in snapshot_files(output_directory).items() if data != before[file]}
    assert changed == {"records/0001.jsonl", "labels/all/p005.txt", "labels/all/p005_exposure1.txt"}
    assert read_boxes(output_directory)["p005_exposure1"] == [NUT]
    assert datatools.convert(source, output_directory).changes.unchanged == 12

    list_images(output_directory)["p005"].rename(output_directory / "images/all/moved.jpg")
    commit_boxes(output_directory, {6: Objects.from_boxes()})
    assert read_boxes(output_directory)["moved"] == []


def test_partial_commit_does_not_mark_other_images_verified(dataset):
    path = list_images(dataset)["p002"]
    path.write_bytes(path.read_bytes()[:-400] + bytes(398) + b"\xff\xd9")
    commit_boxes(dataset, {1: Objects.from_boxes()})
    assert [f.kind for f in datatools.stats(dataset).findings] == ["unreadable-image"]
