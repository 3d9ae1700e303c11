"""A repeated convert uses the cached result if and only if no file has changed."""

import os
import shutil
import time

import pytest
from labelme_samples import (
    NUT,
    get_label_path,
    read_boxes,
    summarize_findings,
    write_labelled_photo,
    write_labelled_photos,
    write_labelme,
)

import datatools
from datatools.commands.convert import command

pytestmark = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    directory = write_labelled_photos(tmp_path / "site", 60)
    write_labelled_photo(directory / "misspelt.jpg", [("Bolt", 5, 5, 900, 30)])
    time.sleep(0.05)
    return directory


@pytest.mark.parametrize("packed", [False, True])
def test_cached_result_equals_uncached_result(source, tmp_path, monkeypatch, packed):
    if packed:
        source = shutil.make_archive(source, "zip", source)
        time.sleep(0.05)
    datatools.convert(source, root := tmp_path / "out", rename={"nut": "screw"})
    with monkeypatch.context() as patch:
        patch.setattr(command, "open_source", None)
        cached = datatools.convert(source, root, rename={"nut": "screw"})
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "empty"))
    assert cached == datatools.convert(source, root, rename={"nut": "screw"})
    assert cached.changes.unchanged == 61 and cached.findings


def test_edit_with_same_size_and_mtime_is_detected(source, tmp_path):
    datatools.convert(source, root := tmp_path / "out")
    file = source / "p001.json"
    before = file.stat()
    file.write_bytes(file.read_bytes().replace(b"nut", b"pin"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert datatools.convert(source, root).changes.updated == 1
    assert "pin" in {box[0] for box in read_boxes(root)["p001"]}


def test_new_photos_options_undo_and_corruption_invalidate_the_cache(source, tmp_path):
    datatools.convert(source, root := tmp_path / "out")
    write_labelled_photos(source, 1, start=60)
    time.sleep(0.05)
    assert datatools.convert(source, root).changes.added == 1
    datatools.undo(root)
    assert datatools.convert(source, root).changes.added == 1
    assert "screw" in datatools.convert(source, root, rename={"nut": "screw"}).names
    datatools.convert(source, root)
    get_label_path(root, "p002").write_bytes(b"")
    assert "damaged-label" in dict(summarize_findings(datatools.convert(source, root)))


def test_a_photo_outside_the_source_is_read_again(source, tmp_path):
    write_labelled_photo(outside_photo := tmp_path / "far.jpg")
    write_labelme(source / "far.json", [NUT], imagePath="../far.jpg")
    time.sleep(0.05)
    datatools.convert(source, root := tmp_path / "out")
    write_labelled_photo(outside_photo, seed="another")
    assert datatools.convert(source, root).changes.updated == 1
