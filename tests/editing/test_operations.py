"""Edit operations, and the commits that the review page makes from them."""

import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    NUT,
    get_label_path,
    read_boxes,
    read_splits,
    snapshot_files,
    summarize_findings,
    write_labelled_photos,
    write_labelme,
)

import datatools
from datatools import DatatoolsError, UsageError
from datatools.core.dataset import Sample
from datatools.core.masks import mask_to_outline
from datatools.core.objects import Objects
from datatools.core.outlines import Outline
from datatools.editing.commit import ChangeSet, commit_change, undo_commit
from datatools.editing.operations import (
    EditConflictError,
    ObjectEdit,
    PhotoEdit,
    apply_edit,
    compute_labels_version,
    index_shapes,
)
from datatools.store.transaction import read_photos

NAMES = ("bolt", "nut")
RING = Outline("polygon", [[(10, 10), (30, 10), (30, 30), (10, 30)]], [[[(14, 14), (20, 14), (20, 20)]]])
MASK = mask_to_outline(np.eye(8, dtype=np.uint8), 40, 8)


@pytest.fixture
def output_directory(source, tmp_path):
    """p000 and p003 have a triangle; the others have BOLT and NUT. p000 has the id 1."""
    datatools.convert(write_labelled_photos(source, 6), tmp_path / "out")
    return tmp_path / "out"


def commit_edits(root, *edits, **fields):
    return commit_change(root, ChangeSet(edits, **fields), "review")


def read_versions(root, photo_id):
    """Return the current version of each object, and the version of all the photo's labels."""
    state, (photo,) = read_photos(root, [photo_id])
    versions = {n: shape.version for n, shape in index_shapes(photo, state.names).items()}
    return versions, compute_labels_version(photo, state.names)


def test_holes_and_masks_follow_their_boxes():
    objects = Objects.from_boxes([RING.bounds(), MASK.bounds()], [0, 0], outlines=[RING, MASK])
    photo = Sample("a", 96, 64, objects)
    moves = [ObjectEdit(1, box=(20, 10, 60, 30)), ObjectEdit(2, box=(50, 8, 66, 24), label="nut")]
    ring, mask = apply_edit(photo, PhotoEdit(1, moves), NAMES).outlines()
    assert ring.holes == [[[(28, 14), (40, 14), (40, 20)]]]
    assert (mask.pixels, mask.bounds()) == (MASK.pixels, (50, 8, 66, 24))
    reclassed = apply_edit(photo, PhotoEdit(1, [ObjectEdit(2, label="nut")]), NAMES)
    assert reclassed.outlines() == [RING, MASK] and list(reclassed.objects.classes) == [0, 1]


def test_predictions_keep_scores_until_checked():
    photo = Sample("a", 96, 64, Objects.from_boxes([BOLT[1:], NUT[1:]], [0, 1], scores=[0.5, 0.25]))
    assert list(apply_edit(photo, PhotoEdit(1, [ObjectEdit(1, remove=True)]), NAMES).scores) == [0.25]
    assert not apply_edit(photo, PhotoEdit(1, checked=True), NAMES).guessed


@pytest.mark.parametrize(
    "edit",
    [
        ObjectEdit(box=(1, 1, 9, 9)),
        ObjectEdit(1, box=(100, 1, 120, 9)),
        ObjectEdit(1, polygon=Outline("polygon", [[(1, 1), (5, 5)]])),
        ObjectEdit(1, polygon=Outline("mask", RING.parts)),
    ],
)
def test_invalid_shapes_are_rejected(edit):
    with pytest.raises(UsageError):
        apply_edit(Sample("a", 96, 64, Objects.from_boxes([BOLT[1:]], [0])), PhotoEdit(1, [edit]), NAMES)


def test_stale_edits_are_rejected(output_directory):
    versions, labels_version = read_versions(output_directory, 2)
    path = get_label_path(output_directory, "p001")
    path.write_bytes(b"1" + path.read_bytes()[1:])  # an external edit: the bolt becomes a nut
    before = snapshot_files(output_directory)
    for stale in (
        PhotoEdit(2, [ObjectEdit(1, versions[1], box=(1, 1, 20, 20))]),
        PhotoEdit(2, [ObjectEdit(1, versions[1], remove=True)]),
        PhotoEdit(2, drop=True, seen=labels_version),
        PhotoEdit(2, [ObjectEdit(label="bolt", box=(1, 1, 9, 9))], picture="another"),
        PhotoEdit(2, [ObjectEdit(2, label="renamed-since")]),
    ):
        with pytest.raises(EditConflictError):
            commit_edits(output_directory, PhotoEdit(3, drop=True), stale)
    assert snapshot_files(output_directory) == before
    commit_edits(output_directory, PhotoEdit(2, [ObjectEdit(2, versions[2], label="bolt")]))
    assert read_boxes(output_directory)["p001"] == [("nut", *BOLT[1:]), ("bolt", *NUT[1:])]


def test_concurrent_edits_cannot_drop_both_duplicates(output_directory):
    commit_edits(output_directory, PhotoEdit(2), PhotoEdit(3, drop=True))
    with pytest.raises(EditConflictError, match="removed from the dataset"):
        commit_edits(output_directory, PhotoEdit(3), PhotoEdit(2, drop=True))


def test_repeated_change_is_idempotent(output_directory):
    versions, _ = read_versions(output_directory, 2)
    edits = [ObjectEdit(1, versions[1], box=(2, 2, 30, 30)), ObjectEdit(label="nut", box=(60, 2, 80, 20))]
    numbers = [commit_edits(output_directory, PhotoEdit(2, edits), PhotoEdit(3, drop=True)).number for _ in range(2)]
    assert numbers == [2, None] and len(read_boxes(output_directory)["p001"]) == 3


def test_edits_survive_convert_and_conflict_with_changed_source(source, output_directory):
    commit_edits(output_directory, PhotoEdit(2, [ObjectEdit(1, label="washer")]), new_classes=["washer"])
    datatools.convert(source, output_directory)
    write_labelme(source / "p001.json", [NUT])
    assert ("edit-conflict", "labels/all/p001.txt") in summarize_findings(datatools.convert(source, output_directory))
    assert read_boxes(output_directory)["p001"] == [("washer", *BOLT[1:]), NUT]


def test_dropping_a_photo_updates_index_files(output_directory):
    datatools.split(output_directory, ratio="4:1:1")
    ids = {name: number for number, name in enumerate(sorted(read_splits(output_directory)), 1)}
    test = next(ids[name] for name, split in read_splits(output_directory).items() if split == "test")
    train = next(name for name, split in read_splits(output_directory).items() if split == "train")
    commit_edits(output_directory, PhotoEdit(test, drop=True))
    assert b"test" not in (output_directory / "data.yaml").read_bytes()
    datatools.split(output_directory, folds=2)
    commit_edits(output_directory, PhotoEdit(ids[train], drop=True))
    assert not any(train.encode() in path.read_bytes() for path in output_directory.glob("folds/*"))


def test_undo_requires_head_commit_and_no_external_edit(output_directory):
    before = snapshot_files(output_directory)
    first, second = (
        commit_edits(output_directory, PhotoEdit(2, [ObjectEdit(1, remove=True)])),
        commit_edits(output_directory, dismiss=["k"]),
    )
    with pytest.raises(EditConflictError):
        undo_commit(output_directory, first)
    undo_commit(output_directory, second)
    saved = get_label_path(output_directory, "p001").read_bytes()
    get_label_path(output_directory, "p001").write_bytes(b"0 .5 .5 .2 .2\n")
    with pytest.raises(DatatoolsError, match="changed externally"):
        undo_commit(output_directory, first)
    get_label_path(output_directory, "p001").write_bytes(saved)
    undo_commit(output_directory, first)
    assert snapshot_files(output_directory) == before
