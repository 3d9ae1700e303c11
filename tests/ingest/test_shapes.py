from dataclasses import astuple

import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    NUT,
    encode_base64,
    make_rectangle,
    make_shape,
    read_boxes,
    summarize_findings,
    write_labelled_photo,
)
from PIL import Image

import datatools

DIAMOND = [[30, 8], [62, 20], [53, 44], [21, 32]]


def make_mask_shape(points, values, mode=None):
    image = Image.fromarray(np.array(values, np.uint8))
    return make_shape("bolt", points, "mask", mask=encode_base64(image.convert(mode) if mode else image, "PNG"))


@pytest.mark.parametrize(
    ("labelme_shape", "box"),
    [
        (make_shape("bolt", [[8, 20], [30, 6], [48, 40]]), (8, 6, 48, 40)),
        ({"label": "bolt", "points": [[8, 20], [30, 6], [48, 40]]}, (8, 6, 48, 40)),
        (make_shape("bolt", [[34, 8], [10.25, 24]], "rectangle"), (10.25, 8, 34, 24)),
        (make_shape("bolt", [[10, 8], [34, 8], [34, 24], [10, 24]], "rectangle"), (10, 8, 34, 24)),
        (make_shape("bolt", [[40, 30], [49, 42]], "circle"), (25, 15, 55, 45)),
        (make_shape("bolt", [[8, 40], [8, 55]], "circle"), (0, 25, 23, 55)),
        (make_shape("bolt", [[10, 16], [34, 16]], "line"), (5, 11, 39, 21)),
        (make_shape("bolt", [[10, 10], [20, 20], [34, 12]], "linestrip"), (5, 5, 39, 25)),
        (make_shape("bolt", DIAMOND, "oriented_rectangle"), (21, 8, 62, 44)),
        (make_shape("bolt", DIAMOND, "rotation", direction=0.4), (21, 8, 62, 44)),
        (make_shape("bolt", DIAMOND, "quadrilateral"), (21, 8, 62, 44)),
        (make_shape("bolt", DIAMOND + [[x + 4, y] for x, y in DIAMOND], "cuboid"), (21, 8, 66, 44)),
        (make_mask_shape([[10, 8], [13, 10]], np.ones((3, 4))), (10, 8, 14, 11)),
        (make_mask_shape([[10, 8], [13, 10]], np.full((3, 4), 255), "1"), (10, 8, 14, 11)),
        (make_mask_shape([[10, 8], [12, 9]], [[0, 1, 0], [0, 1, 1]]), (11, 8, 13, 10)),
        (make_mask_shape([[10, 8], [11, 9]], np.ones((5, 5))), (10, 8, 12, 10)),
        (make_mask_shape([[10.4, 7.8], [11.4, 8.8]], np.ones((5, 5))), (10, 8, 15, 13)),
        (make_rectangle("bolt", -3, -2, 99, 18), (0, 0, 96, 18)),
        (make_rectangle(" bolt ", 10, 8, 34, 24, flags=None, locked=True, own=[1]), (10, 8, 34, 24)),
    ],
)
def test_shape_becomes_its_box(source, output_directory, labelme_shape, box):
    write_labelled_photo(source / "a.jpg", [labelme_shape])
    assert not summarize_findings(datatools.convert(source, output_directory), "error")
    assert read_boxes(output_directory) == {"a": [("bolt", *box)]}


@pytest.mark.parametrize(
    ("ignored_shape", "kind"),
    [
        (BOLT, "repeated-box"),
        (("nut", 5, 5, 5, 30), "empty-box"),
        (make_shape("nut", [[5, 5], [5, 6]]), "empty-box"),
        (make_mask_shape([[1, 1], [2, 2]], np.zeros((2, 2))), "empty-box"),
        (("nut", 100, 5, 120, 30), "outside-image"),
        (make_shape("nut", [[5, 5]], "point"), "point"),
        (make_shape("nut", [[5, 5], [9, 9]], "points"), "point"),
    ],
)
def test_harmless_shape_is_dropped_and_the_photo_stays(source, output_directory, ignored_shape, kind):
    write_labelled_photo(source / "a.jpg", [BOLT, ignored_shape])
    result = datatools.convert(source, output_directory)
    assert summarize_findings(result, "warning") == {(kind, "a.json")}
    assert read_boxes(output_directory) == {"a": [BOLT]}
    assert astuple(result.accounts.shapes) == (2, 1, 0, 1)


@pytest.mark.parametrize(
    "invalid_shape",
    [
        ("", 5, 5, 20, 30),
        (None, 5, 5, 20, 30),
        make_shape("nut", [[5, 5], [20, 30]], "ellipse"),
        make_shape("nut", [[5, 5], [20, 30]]),
        make_shape("nut", [[5, 5], [20, 30], [9, 9]], "rectangle"),
        make_shape("nut", []),
        make_shape("nut", [[5, 5], [20, None], [9, 9]]),
        make_shape("nut", [[5, 5], [20, "nan"], [9, 19]]),
        make_shape("nut", [[5, 5], [20, 30]], "mask", mask="bm90IGEgUE5H"),
    ],
)
def test_unusable_shape_rejects_the_photo(source, output_directory, invalid_shape):
    write_labelled_photo(source / "bad.jpg", [BOLT, invalid_shape])
    write_labelled_photo(source / "sound.jpg")
    assert {file for _, file in summarize_findings(datatools.convert(source, output_directory), "error")} == {
        "bad.json"
    }
    assert read_boxes(output_directory) == {"sound": [BOLT]}


@pytest.mark.parametrize("only_shape", [make_shape("nut", [[5, 5]], "point"), ("__ignore__", 5, 5, 20, 30)])
def test_only_a_photo_saved_without_shapes_is_a_background(source, output_directory, only_shape):
    write_labelled_photo(source / "doubtful.jpg", [only_shape])
    write_labelled_photo(source / "bare.jpg", [])
    write_labelled_photo(source / "a.jpg", [BOLT, ("_background_", 1, 1, 9, 9)])
    assert ("no-box-left", "doubtful.json") in summarize_findings(datatools.convert(source, output_directory))
    assert read_boxes(output_directory) == {"a": [BOLT], "bare": []}


def test_groups_merge_only_on_request(source, output_directory, tmp_path):
    parts = [make_rectangle("bolt", 6, 6, 18, 26, group_id=0), make_rectangle("bolt", 26, 9, 40, 30, group_id=0)]
    write_labelled_photo(source / "a.jpg", [*parts, make_rectangle(*NUT, group_id=0), BOLT])
    assert ("grouped-shapes", "a.json") in summarize_findings(datatools.convert(source, output_directory))
    assert len(read_boxes(output_directory)["a"]) == 4
    result = datatools.convert(source, output_directory, merge_groups=True)
    assert read_boxes(output_directory)["a"] == [("bolt", 6, 6, 40, 30), NUT, BOLT]
    assert astuple(result.accounts.shapes) == (4, 3, 1, 0)
    datatools.convert(source, output_directory)
    assert len(read_boxes(output_directory)["a"]) == 3
