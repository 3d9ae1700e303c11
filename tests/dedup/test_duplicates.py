from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from image_edits import EDITS
from qa_samples import add_gaussian_noise, as_samples, make_concrete, save_image

from datatools import run_on
from datatools.dedup import find_duplicates, pair_matching, perceptual_hash


def test_every_edit_is_detected_without_false_positives(tmp_path):
    originals = [make_concrete(seed) for seed in range(80)]
    duplicates = [edit(photo) for edit, photo in zip(EDITS.values(), originals, strict=False)]
    result = find_duplicates(as_samples(tmp_path, originals + duplicates))
    missed = [name for i, name in enumerate(EDITS) if [i, 80 + i] not in result.groups]
    assert not missed
    assert len(result.groups) == len(EDITS)
    assert result.fixed_cameras == []


def test_incremental_search_reuses_comparisons_and_matches_full_search(tmp_path, monkeypatch):
    originals = [make_concrete(seed) for seed in range(8)]
    duplicates = [EDITS["cropped"](photo) for photo in originals]
    samples = as_samples(tmp_path, originals + duplicates)
    find_duplicates(samples[:-1])
    aligned, align = [], pair_matching.estimate_transforms
    monkeypatch.setattr(pair_matching, "estimate_transforms", lambda *rows: aligned.append(rows) or align(*rows))
    warm, compared = find_duplicates(samples), len(aligned)
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "empty"))
    assert find_duplicates(samples) == warm
    assert warm.groups == [[number, number + 8] for number in range(8)]
    assert 0 < compared < (len(aligned) - compared) / 3


def edit_boxes(pixels, edit, *boxes):
    edited = pixels.copy()
    for box in boxes:
        edited[box] = edit(edited[box]).copy()
    return edited


def add_impulse_noise(pixels, seed):
    large = cv2.resize(pixels, (640, 640))
    uniform = np.random.default_rng(seed).random(large.shape)
    return np.where(uniform < 0.04, 0, np.where(uniform > 0.96, 255, large))


WIDE, SMALL = np.s_[60:150, 8:250], np.s_[10:50, 30:110]
EXPORTS = {
    "box flipped": lambda p: edit_boxes(p, np.fliplr, WIDE),
    "box brightened": lambda p: edit_boxes(p, lambda box: box * 1.25, WIDE),
    "two boxes turned": lambda p: edit_boxes(p, np.flip, WIDE, SMALL),
    "turned, box flipped": lambda p: np.rot90(edit_boxes(p, np.flipud, WIDE)),
    "mirrored, box darkened": lambda p: np.fliplr(edit_boxes(p, lambda box: box * 0.7, WIDE, SMALL)),
    "cropped, box flipped": lambda p: edit_boxes(p, np.fliplr, WIDE)[8:180, 20:250],
    "speckled": lambda p: add_impulse_noise(128 + (p - 128.0) / 3, 0),
    "blown": lambda p: np.flipud(cv2.convertScaleAbs(p, alpha=1.95)),
}


@pytest.mark.slow
@pytest.mark.parametrize("edit", EXPORTS)
def test_duplicates_survive_box_edits_noise_and_clipping(tmp_path, edit):
    originals = [make_concrete(seed) for seed in range(12)]
    result = find_duplicates(as_samples(tmp_path, [*originals, EXPORTS[edit](originals[3])]))
    assert result.groups == [[3, 12]]


def test_box_edits_after_crop_and_tilt_are_detected(tmp_path):
    rng, arrays = np.random.default_rng(0), []
    for seed in range(12):
        for _ in range(2):
            move = cv2.getRotationMatrix2D((128, 96), rng.uniform(-12, 12), rng.uniform(1, 1.2))
            moved = np.rot90(cv2.warpAffine(make_concrete(seed), move, (256, 192)), 2 * rng.integers(2))
            flip = (np.fliplr, np.flipud, np.flip)[rng.integers(3)]
            arrays.append(edit_boxes(moved, flip, np.s_[10:182, 45:215]))
    assert find_duplicates(as_samples(tmp_path, arrays)).groups == [[i, i + 1] for i in range(0, 24, 2)]


def test_different_slabs_on_one_table_are_not_duplicates(tmp_path):
    table, slab_box = make_concrete(0) * 3.0 - 270, np.s_[45:150, 50:200]
    shots = [edit_boxes(table, lambda _, i=i: make_concrete(i)[slab_box], slab_box) for i in range(1, 13)]
    result = find_duplicates(as_samples(tmp_path, [add_gaussian_noise(shot, 2, i) for i, shot in enumerate(shots)]))
    assert result.groups == []
    assert result.fixed_cameras == [list(range(12))]


def test_result_is_independent_of_order_and_workers(tmp_path, monkeypatch):
    arrays = [edit(make_concrete(i % 5)) for i, edit in enumerate(EDITS.values())]
    samples = as_samples(tmp_path, arrays)
    forwards = find_duplicates(samples).groups
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "another"))
    with ThreadPoolExecutor(5) as pool, run_on(pool):
        backwards = find_duplicates(samples[::-1]).groups
    assert forwards == [list(range(start, len(samples), 5)) for start in range(5)]
    assert sorted(sorted(len(samples) - 1 - i for i in group) for group in backwards) == forwards


@pytest.mark.slow
@pytest.mark.parametrize(("step", "length"), [(3, 40), (20, 40), (40, 8)])
def test_pan_does_not_chain_into_duplicates(tmp_path, step, length):
    wall = make_concrete(0, width=256 + step * length)
    video = [add_gaussian_noise(wall[:, step * i :][:, :256], 2, i) for i in range(length)]
    result = find_duplicates(as_samples(tmp_path, [*video, video[5] * 0.7]))
    assert result.groups == [[5, length]]


@pytest.mark.slow
@pytest.mark.parametrize("shade", [0, 70, 255])
def test_fixed_camera_shots_with_different_defects_are_not_duplicates(tmp_path, shade):
    shots = []
    for i in range(8):
        start = np.array([20 + 26 * i, 30 + 37 * i % 120])
        shots.append(cv2.line(add_gaussian_noise(make_concrete(0), 2, i), start, np.add(start, (14, 25)), shade, 2))
    result = find_duplicates(as_samples(tmp_path, [*shots, np.fliplr(shots[2])]))
    assert result.groups == [[2, 8]]
    assert result.fixed_cameras == [list(range(9))]


@pytest.mark.slow
def test_many_exposures_do_not_crowd_out_a_crop(tmp_path):
    photo = make_concrete(0)
    exposures = [cv2.convertScaleAbs(photo, alpha=1 - i / 200) for i in range(40)]
    others = [make_concrete(seed) for seed in range(1, 200)]
    result = find_duplicates(as_samples(tmp_path, [*exposures, photo[20:180, 20:240], *others]))
    assert result.groups == [list(range(41))]


def test_static_video_frames_are_not_duplicates(tmp_path):
    result = find_duplicates(as_samples(tmp_path, [add_gaussian_noise(make_concrete(0), 3, i) for i in range(40)]))
    assert result.groups == []


def test_blank_and_unreadable_images_are_not_duplicates(tmp_path):
    flat = [np.full((64, 64), shade, np.uint8) for shade in (0, 128, 130, 255)]
    samples = as_samples(tmp_path, [*flat, *(make_concrete(0) for _ in range(4))])
    samples[4].image.write_bytes(b"not a picture")
    samples[5].image.unlink()
    assert find_duplicates(samples).groups == [[6, 7]]
    assert find_duplicates([]).groups == []


def test_transform_maps_between_duplicates(tmp_path):
    photo = make_concrete(0)
    result = find_duplicates(as_samples(tmp_path, [photo, np.rot90(photo[24:184, 16:236])]))
    x, y, _ = result.get_transform(0, 1) @ (100 / 256, 60 / 192, 1)
    assert (x * 160, y * 220) == pytest.approx((60 - 24, 236 - 100), abs=1)


@pytest.mark.parametrize("transform_index", range(8))
def test_expanded_hash_equals_hash_of_transformed_image(transform_index):
    thumbnail = make_concrete(0, 128, 128)
    predicted = perceptual_hash.expand_dihedral(perceptual_hash.as_hash_rows(perceptual_hash.hash_frame(thumbnail)))[
        0, transform_index
    ]
    moved = perceptual_hash.apply_dihedral(thumbnail, transform_index)
    assert predicted.tobytes() == perceptual_hash.hash_frame(moved)
    x, y, _ = (perceptual_hash.get_dihedral_matrix(transform_index) @ (5, 40, 1)).round().astype(int)
    assert moved[y, x] == thumbnail[40, 5]


def test_a_changed_file_is_read_again(tmp_path):
    samples = as_samples(tmp_path, [make_concrete(0), np.fliplr(make_concrete(0))])
    assert find_duplicates(samples).groups == [[0, 1]]
    save_image(samples[1].image, make_concrete(1))
    assert find_duplicates(samples).groups == []


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [0, 6])
def test_similar_objects_on_flat_background_are_not_duplicates(tmp_path, sigma):
    rng = np.random.default_rng(0)
    arrays = []
    for seed in range(40):
        corner, background = rng.integers(20, 110, 2), np.full((192, 256), 150, np.uint8)
        part = cv2.rectangle(background, corner, corner + rng.integers(30, 70, 2), 40, -1)
        arrays.append(add_gaussian_noise(part, sigma, seed))
    assert find_duplicates(as_samples(tmp_path, arrays)).groups == []
