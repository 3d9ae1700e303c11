import cv2
import numpy as np
import pytest
from detector_samples import make_sample

from datatools.core.boxes import compute_box_iou
from datatools.core.objects import Objects
from datatools.core.tiles import compute_tile_grid
from datatools.models.prediction.tile_merging import merge_tiles

SIZE = (2000, 1200)
PHOTO = make_sample([], None, [], size=SIZE)


def make_objects(boxes, scores):
    return Objects.from_boxes(boxes, [0] * len(boxes), scores=np.broadcast_to(scores, len(boxes)))


def detect_boxes(view):
    """An ideal detector: return a box around the visible part of each object."""
    boxes = [cv2.boundingRect(np.uint8(view == number)) for number in np.unique(view)[1:]]
    return [[x, y, x + width, y + height] for x, y, width, height in boxes]


def detect_and_merge(scene, overview=()):
    tiles = compute_tile_grid(SIZE, (320, 320))
    tile_objects = [detect_boxes(scene[y1:y2, x1:x2]) for x1, y1, x2, y2 in tiles]
    tile_objects = [make_objects(boxes, 0.9) for boxes in tile_objects]
    return sorted(merge_tiles(PHOTO, tiles, tile_objects, make_objects(overview, 0.5)).xyxy.tolist())


@pytest.mark.parametrize("size", [(2000, 1200), (321, 100), (100, 100)])
def test_tiles_cover_the_photo(size):
    covered = np.zeros(size[::-1], bool)
    for x1, y1, x2, y2 in compute_tile_grid(size, (320, 320)):
        assert x2 <= size[0] and y2 <= size[1]
        covered[y1:y2, x1:x2] = True
    assert covered.all()


@pytest.mark.parametrize(
    "cracks",
    [
        [[(50, 600), (1950, 610)]],
        [[(50, 50), (1900, 1150)]],
        [[(50, 1100), (700, 200), (1900, 900)]],
        [[(50, 400), (1950, 400)], [(300, 440), (1500, 440)]],
        [[(50, 50), (1900, 1150)], [(1400, 100), (1450, 130)]],
    ],
)
def test_each_crack_becomes_one_box(cracks):
    scene = np.zeros(SIZE[::-1], np.uint8)
    for number, points in enumerate(cracks, 1):
        cv2.polylines(scene, [np.array(points)], False, number, 5)
    merged, expected = np.array(detect_and_merge(scene)), np.array(sorted(detect_boxes(scene)))
    assert merged.shape == expected.shape and compute_box_iou(merged, expected).diagonal().min() > 0.9


def test_adjacent_objects_on_seams_are_not_merged():
    scene = np.zeros(SIZE[::-1], np.uint8)
    for number, (x, y) in enumerate(np.ndindex(20, 12), 1):
        scene[y * 93 : y * 93 + 90, x * 93 : x * 93 + 90] = number
    assert detect_and_merge(scene) == sorted(detect_boxes(scene))


def test_the_overview_adds_only_what_tiles_missed():
    scene = np.zeros(SIZE[::-1], np.uint8)
    scene[100:140, 100:900] = 1
    overview = [[95, 98, 905, 143], [1000, 300, 1900, 1100]]
    assert detect_and_merge(scene, overview) == [[100, 100, 900, 140], overview[1]]


def test_low_score_boxes_do_not_link_or_extend_confident_ones():
    """The low-score boxes in the middle would link with each other."""
    tiles = compute_tile_grid(SIZE, (320, 320))[:5]
    boxes = [[100, 50, 320, 90], *[[0, 50, 320, 90]] * 3, [0, 50, 200, 90]]
    scores = [0.9, 0.2, 0.07, 0.2, 0.9]
    merged = merge_tiles(PHOTO, tiles, [make_objects([b], s) for b, s in zip(boxes, scores, strict=True)])
    last = int(tiles[4, 0])
    assert merged.xyxy[merged.scores > 0.3].tolist() == [[100, 50, 320, 90], [last, 50, last + 200, 90]]


@pytest.mark.slow
def test_many_low_score_boxes_do_not_change_confident_ones():
    scene, rng = np.zeros(SIZE[::-1], np.uint8), np.random.default_rng(0)
    cv2.polylines(scene, [np.array([(50, 50), (1900, 1150)])], False, 1, 5)
    scene[100:140, 900:1500] = 2
    tiles, tile_objects = compute_tile_grid(SIZE, (320, 320)), []
    for x1, y1, x2, y2 in tiles:
        confident = detect_boxes(scene[y1:y2, x1:x2])
        noise = np.sort(rng.uniform(-60, 380, (300, 2, 2)).clip(0, 320), axis=1).reshape(-1, 4)
        scores = [*[0.9] * len(confident), *rng.uniform(0.001, 0.1, len(noise))]
        tile_objects.append(make_objects([*confident, *noise], scores))
    merged = merge_tiles(PHOTO, tiles, tile_objects)
    assert sorted(merged.xyxy[merged.scores > 0.1].tolist()) == sorted(detect_boxes(scene))


def test_two_estimates_of_a_side_are_averaged():
    tiles = compute_tile_grid(SIZE, (320, 320))[:2]
    merged = merge_tiles(
        PHOTO, tiles, [make_objects([[160, 40, 320, 90]], 0.8), make_objects([[0, 50, 160, 100]], 0.8)]
    )
    assert merged.xyxy.tolist() == [[160, 45, tiles[1, 0] + 160, 95]]


def test_empty_tiles_give_no_boxes():
    tiles = compute_tile_grid(SIZE, (320, 320))
    assert merge_tiles(PHOTO, tiles, [make_objects([], 0.9)] * len(tiles)).scores.tolist() == []
