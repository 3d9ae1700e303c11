"""Scene clustering from pixels, frame numbers and capture times."""

import io
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image
from qa_samples import add_gaussian_noise, as_samples, make_concrete

from datatools.dedup import capture_order, find_scenes


def make_pan(seed, starts):
    wall = make_concrete(seed, width=256 + max(starts))
    return [add_gaussian_noise(wall[:, start : start + 256], 2, start) for start in starts]


def find_scene_ids(directory, arrays, names=None):
    return find_scenes(as_samples(directory, arrays, names)).get_scene_ids()


def make_unordered_names(count):
    """Return shuffled names without digits."""
    return ["".join(chr(97 + n) for n in divmod(i * 37 % 676, 26)) for i in range(count)]


def set_capture_time(sample, second):
    exif, stream = Image.Exif(), io.BytesIO()
    timestamp = f"2024:05:01 10:{second // 60:02}:{second % 60:02}"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = timestamp
    with Image.open(sample.image) as image:
        image.save(stream, "JPEG", exif=exif, quality=92)
    sample.image.write_bytes(stream.getvalue())
    return sample


@pytest.mark.slow
@pytest.mark.parametrize("step", [3, 20, 60, 110])
def test_a_pan_is_one_scene_by_its_pixels_alone(tmp_path, step):
    arrays = [*make_pan(0, range(0, 20 * step, step)), *make_pan(1, range(0, 6 * step, step)), make_concrete(2)]
    assert find_scene_ids(tmp_path, arrays, make_unordered_names(27)) == [0] * 20 + [1] * 6 + [2]


def add_parallax(pixels, phase):
    """Simulate parallax: displace each region by a few pixels."""
    y, x = np.mgrid[:192, :256].astype(np.float32)
    dx, dy = 5 * np.sin(y / 16 + 2 * phase), 3 * np.sin(x / 20 + 2.5 * phase)
    return cv2.remap(pixels, x + dx, y + dy, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def test_frames_with_parallax_are_one_scene_by_their_pixels_alone(tmp_path):
    frames = [frame for seed in (0, 1) for frame in make_pan(seed, range(0, 400, 50))]
    arrays = [add_parallax(frame, phase) for phase, frame in enumerate(frames)]
    assert find_scene_ids(tmp_path, arrays, make_unordered_names(16)) == [0] * 8 + [1] * 8


@pytest.mark.slow
def test_common_components_and_logo_create_no_links(tmp_path):
    rng, arrays = np.random.default_rng(0), []
    for seed in range(30):
        slab, truss = make_concrete(seed), [(18 * i, 30 * (i % 2)) for i in range(10)]
        corner = rng.integers((5, 5), (80, 110))
        cv2.polylines(slab, [np.add(truss, corner).astype(np.int32)], False, 40, 3)
        cv2.circle(slab, np.add(corner, (120, 60)), 12, 30, -1)
        slab[150:, 170:] = make_concrete(99)[150:, 170:]
        arrays.append(slab)
    assert find_scene_ids(tmp_path, arrays, make_unordered_names(30)) == list(range(30))


@pytest.mark.slow
def test_common_components_do_not_chain_vibrating_camera_shots(tmp_path):
    rng, arrays, table = np.random.default_rng(0), [], make_concrete(99) * 3.0 - 270
    for seed in range(24):
        shot = table.clip(0, 255)
        shot[14:-14, 14:-14] = make_concrete(seed)[14:-14, 14:-14]
        step, top = rng.integers(15, 20), rng.integers(30, 130)
        truss = [(step * i + 40, 30 * (i % 2) + top) for i in range(10)]
        cv2.polylines(shot, [np.int32(truss)], False, 40, 3)
        arrays.append(add_gaussian_noise(np.roll(shot, rng.integers(-2, 3, 2), (0, 1)), 2, seed))
    # Two or three may have an identical truss at an identical position.
    assert len(set(find_scene_ids(tmp_path, arrays, make_unordered_names(24)))) >= 21


def test_frame_numbers_link_views_that_overlap_little(tmp_path):
    arrays = make_pan(0, range(0, 12 * 185, 185))
    assert set(find_scene_ids(tmp_path, arrays, [f"wall_{i}" for i in range(12)])) == {0}


def test_a_jump_does_not_end_a_video_but_another_video_does(tmp_path):
    starts = [30 * i + 400 * (i >= 10) for i in range(20)]
    names = [f"clip{clip}_{frame}" for clip in (1, 2) for frame in range(20)]
    assert find_scene_ids(tmp_path, make_pan(0, starts) + make_pan(1, starts), names) == [0] * 20 + [1] * 20


def test_numbers_alone_link_nothing(tmp_path):
    names = [f"slab_{slab:02}_{shot}" for slab in range(30) for shot in range(2)]
    assert find_scene_ids(tmp_path, [make_concrete(seed) for seed in range(60)], names) == list(range(60))


def test_coarse_patterns_do_not_match_by_chance(tmp_path):
    rng = np.random.default_rng(0)
    coarse = rng.integers(20, 130, (80, 12, 16), np.uint8)
    assert find_scene_ids(tmp_path, [cv2.resize(grid, (96, 64)) for grid in coarse]) == list(range(80))


def test_burst_is_one_scene_and_spaced_photos_are_not(tmp_path):
    samples = as_samples(tmp_path, [make_concrete(seed) for seed in range(6)], make_unordered_names(6))
    seconds = [0, 10, 20, 20, 21, 40]
    result = find_scenes(list(map(set_capture_time, samples, seconds)))
    assert result.get_scene_ids() == [0, 1, 2, 2, 2, 3]
    assert result.orders[-1][:2] == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("shots", [1, 3])
def test_a_fixed_camera_links_only_the_shots_of_one_slab(tmp_path, shots):
    arrays = []
    for slab in range(16):
        table = make_concrete(0)
        table[45:150, 50:200] = make_concrete(1 + slab)[45:150, 50:200]
        arrays += [add_gaussian_noise(table, 2, slab * shots + shot) for shot in range(shots)]
    samples = as_samples(tmp_path, arrays, [f"line_{i}" for i in range(len(arrays))])
    samples = [set_capture_time(sample, second) for second, sample in enumerate(samples)]
    assert Counter(find_scenes(samples).get_scene_ids()) == dict.fromkeys(range(16), shots)


@pytest.mark.slow
def test_a_fixed_camera_whose_slabs_differ_only_in_their_cracks(tmp_path):
    shots = []
    for i in range(24):
        start = np.array([15 + 9 * i, 20 + 37 * i % 130])
        shots.append(cv2.line(add_gaussian_noise(make_concrete(0), 2, i), start, np.add(start, (14, 25)), 40, 2))
    assert find_scene_ids(tmp_path, shots) == list(range(24))


def test_roboflow_stem_links_dissimilar_images(tmp_path):
    names = ["deck_jpg.rf.0a1b", "pier_jpg.rf.2c3d", "deck_jpg.rf.4e5f"]
    assert find_scene_ids(tmp_path, [make_concrete(seed) for seed in range(3)], names) == [0, 1, 0]


def test_frames_are_ordered_by_number_across_published_splits(tmp_path):
    names = ["train/images/f_10", "valid/images/f_9", "site/f_1", "test/images/f_11"]
    samples = as_samples(tmp_path, [make_concrete(0)] * 4, names)
    assert capture_order.sort_by_name(samples) == [1, 0, 3, 2]


def test_invalid_exif_time_returns_none(tmp_path):
    (sample,) = as_samples(tmp_path, [make_concrete(0)])
    data = set_capture_time(sample, 5).image.read_bytes()
    assert capture_order.read_capture_time(data) % 60 == 5
    assert capture_order.read_capture_time(data.replace(b"2024:05", b"0000:00")) is None
