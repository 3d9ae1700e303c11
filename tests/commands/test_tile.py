"""Each class is drawn in a unique colour, so a tile's pixels show which labels it must have."""

import json

import cv2
import numpy as np
import pytest
from labelme_samples import (
    commit_boxes,
    get_label_path,
    list_images,
    make_image,
    make_shape,
    read_boxes,
    run_cli,
    snapshot_files,
    summarize_findings,
    write_labelme,
)

import datatools
from datatools.core.dataset import Sample
from datatools.core.objects import Objects
from datatools.core.settings import TileSettings
from datatools.core.tiles import compute_tile_grid, plan_tiles, select_tile_windows
from datatools.io import images

SIZE = (400, 250)
CRACK = make_shape("crack", [[10, 10], [18, 10], [390, 232], [382, 232]])
STAIN = ("spot", 300, 20, 320, 40)
CORNER_STAIN = ("spot", 5, 225, 25, 245)  # far from the others
BLUE_BY_CLASS = {"crack": 200, "spot": 250}


def write_photo(path, shapes=(CRACK, STAIN), size=SIZE, labelled_shapes=None):
    pixels = np.array(make_image(path.name, size=size))
    for annotation in shapes:
        if isinstance(annotation, dict):
            cv2.fillPoly(pixels, [np.array(annotation["points"])], (BLUE_BY_CLASS[annotation["label"]], 0, 0))
        else:
            label, x1, y1, x2, y2 = annotation
            pixels[y1:y2, x1:x2] = (BLUE_BY_CLASS[label], 0, 0)
    write_labelme(path.with_suffix(".json"), labelled_shapes or shapes, size, imagePath=path.name)
    cv2.imwrite(str(path), pixels)


@pytest.fixture
def source(tmp_path):
    for number in range(3):
        write_photo(tmp_path / "source" / f"p{number}.png")
    write_photo(tmp_path / "source" / "small.png", [("spot", 5, 5, 30, 30)], (100, 80))
    return tmp_path / "source"


@pytest.fixture
def dataset_root(source):
    datatools.convert(source, source.parent / "out")
    return source.parent / "out"


def load_dataset(root):
    with datatools.open_dataset(root) as opened:
        return opened.dataset


def assert_labels_match_pixels(root):
    """Compare label files with pixels, allowing for the pixel that fillPoly draws past an edge."""
    paths = list_images(root)
    for name, boxes in read_boxes(root).items():
        blue = cv2.imread(str(paths[name]))[..., 0]
        for label, colour in BLUE_BY_CLASS.items():
            mask, covered = blue == colour, np.zeros(blue.shape, bool)
            for x1, y1, x2, y2 in (np.int32(box[1:]) for box in boxes if box[0] == label):
                area = np.s_[max(y1 - 2, 0) : y2 + 3, max(x1 - 2, 0) : x2 + 3]
                assert mask[area].any(), f"{name} has a {label} label on background"
                covered[area] = True
            assert (mask & ~covered).sum() <= 3, f"{name} shows a {label} without a label"


def test_tiles_are_crops_with_every_visible_object_labelled(dataset_root):
    result = datatools.tile(dataset_root, size=100, empty=1)
    assert (result.tiles, result.tiled_photos, result.images) == (45, 3, 49)
    assert_labels_match_pixels(dataset_root)
    dataset, covered = load_dataset(dataset_root), np.zeros(SIZE[::-1], bool)
    photo = images.read_image(list_images(dataset_root)["p0"])
    for tile in (s for s in dataset.samples if s.is_tile and s.photo == "p0"):
        x1, y1, x2, y2 = tile.window
        assert (tile.width, tile.height) == (100, 100)
        assert np.array_equal(images.read_image(tile.path), photo[y1:y2, x1:x2])
        assert all(o is None for o, n in zip(tile.outlines(), tile.objects.ids, strict=True) if n == 2)
        covered[y1:y2, x1:x2] = True
    assert covered.all()
    assert dataset.tile == 100 and len(dataset.without_tiles().samples) == 4
    assert {s.name for s in dataset.as_tiles().samples if not s.is_tile} == {"small"}
    stats = datatools.stats(dataset_root).total
    assert (stats.photos, stats.tiles, stats.images, stats.boxes) == (4, 45, 49, 7)


def test_training_can_plan_the_same_tiles_without_the_dataset(dataset_root):
    planned = plan_tiles(load_dataset(dataset_root).samples[0], TileSettings(100))
    datatools.tile(dataset_root, size=100)
    stored = [s for s in load_dataset(dataset_root).samples if s.window and s.photo == "p0"]
    assert {w: o.compute_digest() for w, o in planned} == {s.window: s.objects.compute_digest() for s in stored}


def test_tile_shifts_to_avoid_a_sliver_or_labels_it():
    settings = TileSettings(640, empty=1)
    first, middle, _ = compute_tile_grid((1600, 640), (640, 640)).tolist()
    boxes = [(first[2] - 3, 50, first[2] + 60, 90), (middle[2] - 3, 300, middle[2] + 60, 340)]
    photo = Sample("wide", 1600, 640, Objects.from_boxes(boxes, [0, 0]))
    (at_border, sliver), (moved, objects), _ = plan_tiles(photo, settings)
    assert list(at_border) == first and sliver.xyxy.tolist() == [[637, 50, 640, 90]]
    assert list(moved) != middle and (objects.xyxy[:, 2] - objects.xyxy[:, 0]).min() > 10


@pytest.mark.parametrize("fraction", [0, 0.1, 0.5, 1])
def test_requested_fraction_of_empty_tiles_is_kept(fraction):
    photos = [Sample(f"p{number}", 100, 60) for number in range(300)]
    tile_count = sum(len(select_tile_windows(photo, TileSettings(64, empty=fraction))) for photo in photos)
    assert tile_count / 600 == pytest.approx(fraction, abs=0.04)


def test_tile_and_augment_commute_and_remove_reverts(source, dataset_root):
    other = dataset_root.parent / "other"
    datatools.convert(source, other)
    datatools.augment(dataset_root, factor=2)
    augmented = snapshot_files(dataset_root)
    datatools.tile(dataset_root, size=128)
    datatools.tile(other, size=128)
    result = datatools.augment(other, factor=2)
    assert snapshot_files(dataset_root) == snapshot_files(other)
    assert result.images == 4 + 2 * result.tiles + 1
    assert datatools.tile(dataset_root).made == 0
    datatools.tile(dataset_root, remove=True)
    assert snapshot_files(dataset_root) == augmented


def test_pipeline_transforms_tile_objects(dataset_root):
    flip = dataset_root.parent / "flip.json"
    flip.write_bytes(b'{"transform": {"__class_fullname__": "HorizontalFlip", "p": 1}}')
    datatools.tile(dataset_root, size=200)
    datatools.augment(dataset_root, factor=2, pipeline=flip)
    assert_labels_match_pixels(dataset_root)
    flipped = next(s for s in load_dataset(dataset_root).samples if s.is_from_pipeline and s.window and s.window[0])
    assert flipped.variant.transform[:3] == (-1, 0, flipped.window[2])


def test_a_photo_is_decoded_once(dataset_root, monkeypatch):
    datatools.augment(dataset_root, factor=2)
    read_paths, original_read = [], images.read_image
    monkeypatch.setattr(images, "read_image", lambda path: read_paths.append(path) or original_read(path))
    datatools.tile(dataset_root, size=100)
    assert len(read_paths) == len(set(read_paths)) == 3


def test_source_update_creates_only_missing_tiles(source, dataset_root):
    write_photo(source / "p0.png", (CRACK, STAIN, CORNER_STAIN), labelled_shapes=(CRACK, STAIN))
    datatools.convert(source, dataset_root)
    datatools.tile(dataset_root, size=100, empty=0)
    old_inodes = {name: path.stat().st_ino for name, path in list_images(dataset_root).items()}
    write_photo(source / "p0.png", (CRACK, STAIN, CORNER_STAIN))
    write_photo(source / "later.png")
    datatools.convert(source, dataset_root)
    new_inodes = {name: path.stat().st_ino for name, path in list_images(dataset_root).items()}
    assert old_inodes.items() <= new_inodes.items()
    assert {"p0_tile_x0_y150", "later_tile_x0_y0"} <= new_inodes.keys() - old_inodes.keys()
    assert_labels_match_pixels(dataset_root)


def test_photo_edit_propagates_to_tiles_and_folds(dataset_root):
    datatools.split(dataset_root, folds=2, group_by="(.*)")
    datatools.tile(dataset_root, size=100, empty=0)
    commit_boxes(dataset_root, {1: Objects.from_boxes([CORNER_STAIN[1:]], [1])})
    tiles = {name: boxes for name, boxes in read_boxes(dataset_root).items() if name.startswith("p0_")}
    assert tiles == {"p0_tile_x0_y150": [("spot", 5, 75, 25, 95)]}
    listed = b"".join(path.read_bytes() for path in dataset_root.glob("folds/1-*.txt")).decode().split()
    assert {(dataset_root / "folds" / line).resolve() for line in listed} == set(list_images(dataset_root).values())


def test_resized_photo_is_retiled(dataset_root):
    datatools.tile(dataset_root, size=100)
    get_label_path(dataset_root, "p0_tile_x0_y0").write_bytes(b"1 0.5 0.5 0.2 0.2\n")
    datatools.tile(dataset_root)
    path = str(list_images(dataset_root)["p0"])
    cv2.imwrite(path, cv2.imread(path).repeat(2, axis=0).repeat(2, axis=1))
    result = datatools.tile(dataset_root)
    assert ("edit-replaced", "images/all/p0_tile_x0_y0.png") in summarize_findings(result)
    assert [box[0] for box in read_boxes(dataset_root)["p0_tile_x0_y0"]] == ["crack"]


def test_deleted_tile_is_regenerated_only_by_tile(dataset_root):
    datatools.tile(dataset_root, size=100)
    original_snapshot = snapshot_files(dataset_root)
    list_images(dataset_root)["p0_tile_x0_y0"].unlink()
    assert ("absent-tile", "images/all/p0_tile_x0_y0.png") in summarize_findings(
        datatools.augment(dataset_root, factor=1)
    )
    assert "p0_tile_x0_y0" not in list_images(dataset_root)
    assert datatools.tile(dataset_root).made == 1
    assert snapshot_files(dataset_root).keys() == original_snapshot.keys()


@pytest.mark.slow
@pytest.mark.parametrize("format_name", ["coco", "yolo-seg", "voc"])
def test_export_round_trip_preserves_tiles(dataset_root, format_name):
    datatools.tile(dataset_root, size=100, overlap=0.3, empty=1)
    datatools.convert(dataset_root, dataset_root.parent / "export", to=format_name)
    result = datatools.convert(dataset_root.parent / "export", reimported := dataset_root.parent / "back")
    assert result.holdings.photos == {"all": 4} and not summarize_findings(result, "error")
    assert datatools.tile(reimported).settings == TileSettings(100, 0.3, 1)
    assert len(list_images(reimported)) == len(list_images(dataset_root))


def test_untiled_dataset_imports_only_the_photos(dataset_root, tmp_path):
    datatools.tile(dataset_root, size=100)
    write_photo(tmp_path / "more" / "q.png")
    datatools.convert(tmp_path / "more", untiled := tmp_path / "plain")
    result = datatools.convert(dataset_root, untiled)
    assert "tiles-left-out" in {finding.kind for finding in result.findings}
    assert set(list_images(untiled)) == {"q", "p0", "p1", "p2", "small"}


def test_box_larger_than_a_tile_is_reported(source, dataset_root):
    write_photo(source / "boxed.png", [("crack", 10, 10, 390, 230)])
    datatools.convert(source, dataset_root)
    assert summarize_findings(datatools.tile(dataset_root, size=100)) == {("box-over-tiles", "images/all/boxed.png")}


@pytest.mark.parametrize(
    "options", [{"size": 8}, {"overlap": 0.9}, {"empty": 20}, {"empty": float("nan")}, {"size": 64, "remove": True}]
)
def test_invalid_options_raise_usage_error(dataset_root, options):
    with pytest.raises(datatools.UsageError, match=f"--{next(iter(options))}"):
        datatools.tile(dataset_root, **options)


@pytest.mark.slow
def test_tile_cli(dataset_root):
    process = run_cli("tile", "--size", 200, "--empty", 1, cwd=dataset_root)
    assert "18 tiles of 200 px from 3 of 4 photos" in process.stdout
    assert json.loads(run_cli("tile", "--remove", "--json", cwd=dataset_root).stdout)["images"] == 4
