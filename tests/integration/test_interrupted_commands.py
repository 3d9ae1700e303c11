"""Interrupt commands at seeded random points: DATATOOLS_FAULTS of them per command and fault."""

import os
import shutil

import pytest
from fault_recovery import assert_recovers_from_faults
from labelme_samples import NUT, snapshot_files, write_labelled_photos, write_labelme
from repository_paths import FIXTURES

import datatools

COMMANDS = {
    "convert": ("convert", "labelme", "out"),
    "convert again": ("convert", "labelme", "out"),
    "augment": ("augment", "--factor", "3", "--seed", "1"),
    "migrate": ("convert", "labelme", "out"),
    "undo": ("undo",),
    "split": ("split", "--ratio", "1:1:1", "--folds", "2"),
}

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals")]


def prepare_directory(directory, command):
    source, output_directory = write_labelled_photos(directory / "labelme", 8), directory / "out"
    if command == "convert":
        return
    if command == "migrate":
        shutil.copytree(FIXTURES / "dataset_v1_worked", output_directory)
        write_labelled_photos(source, 3, start=8)
        return
    datatools.convert(source, output_directory)
    datatools.augment(output_directory, factor=2)
    datatools.split(output_directory)
    (output_directory / "notes.txt").write_bytes(b"mine")
    (output_directory / "images/train/notes.txt").write_bytes(b"mine too")
    write_labelled_photos(source, 3, start=8)
    write_labelme(source / "p001.json", [NUT])
    for path in source.glob("p002.*"):
        path.unlink()


@pytest.mark.parametrize("fault", ["kill", "interrupt", "full"])
@pytest.mark.parametrize("command", COMMANDS)
def test_interrupted_command_is_atomic_and_rerun_completes_it(tmp_path, command, fault):
    prepare_directory(tmp_path / "start", command)
    assert_recovers_from_faults(tmp_path, fault, COMMANDS[command])


def test_interrupted_export_into_existing_directory_is_recovered(tmp_path, monkeypatch):
    source, rename = write_labelled_photos(tmp_path / "labelme", 3), os.rename
    datatools.convert(source, tmp_path / "whole", to="voc")
    (output_directory := tmp_path / "out").mkdir()

    def rename_and_stop(path, target):
        rename(path, target)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "rename", rename_and_stop)
        datatools.convert(source, output_directory, to="voc")
    assert sorted(os.listdir(output_directory)) == [".datatools", "Annotations"]
    with pytest.raises(datatools.DatatoolsError, match="now finished"):
        datatools.convert(source, output_directory, to="voc")
    assert snapshot_files(output_directory) == snapshot_files(tmp_path / "whole")
