"""Matching photos and scenes against stored signatures."""

import cv2
import numpy as np
import pytest
from image_edits import EDITS, SAME_FRAME
from qa_samples import add_gaussian_noise, as_samples, make_concrete

from datatools.dedup import Relation, compute_signatures, match_signatures
from datatools.dedup.signature import truncate_signatures


def classify_new_images(directory, old, new, old_scenes=None, byte_count=None):
    encoded = [signature[:byte_count] for signature in compute_signatures(as_samples(directory / "old", old))]
    known = zip(encoded, old_scenes or range(len(old)), strict=True)
    return match_signatures(as_samples(directory / "new", new), range(len(new)), known)


def test_duplicates_and_crops_match_and_other_photos_do_not(tmp_path):
    old = [make_concrete(seed) for seed in range(len(EDITS))]
    new = [edit(photo) for edit, photo in zip(EDITS.values(), old, strict=True)]
    results = classify_new_images(tmp_path, old, [*new, *(make_concrete(seed) for seed in range(50, 70))])
    assert set(results[: len(SAME_FRAME)]) == {Relation.SAME}
    assert min(results[: len(EDITS)]) >= Relation.OVERLAPPING
    assert not any(results[len(EDITS) :])


def test_new_video_frames_match_its_scene(tmp_path):
    wall = make_concrete(0, width=900)
    old = [add_gaussian_noise(wall[:, x : x + 256], 2, x) for x in range(0, 300, 10)]
    new = [add_gaussian_noise(wall[:, x : x + 256], 2, x) for x in (5, 155, 330, 380, 640)]
    results = classify_new_images(tmp_path, old, new, [0] * len(old))
    assert results == [Relation.OVERLAPPING] * 4 + [Relation.UNRELATED]


@pytest.mark.slow
@pytest.mark.parametrize("shots", [2, 15, 40])
@pytest.mark.parametrize("byte_count", [None, 288])  # 288: only the hash and cells, as in older files
def test_new_fixed_camera_shot_is_not_a_duplicate(tmp_path, shots, byte_count):
    centres = [(20 + 30 * (n % 8), 20 + 30 * (n // 8)) for n in range(shots + 8)]
    arrays = [cv2.circle(make_concrete(0), centre, 3, 40, -1) for centre in centres]
    new = [np.fliplr(arrays[0]) * 0.8, *arrays[shots:]]
    results = classify_new_images(tmp_path, arrays[:shots], new, byte_count=byte_count)
    assert results == [Relation.SAME] + [Relation.STATIC] * 8


def test_a_defect_a_few_pixels_from_an_old_one_is_new(tmp_path):
    def make_shots(offset):
        centres = [(18 + 32 * n + offset, 30 + 12 * n) for n in range(7)]
        return [cv2.circle(make_concrete(0), centre, 2, 40, -1) for centre in centres]

    assert classify_new_images(tmp_path, make_shots(2), make_shots(8)) == [Relation.STATIC] * 7


def test_hash_only_signatures_detect_duplicate_and_fixed_camera(tmp_path):
    shots = [cv2.circle(make_concrete(0), (20 + 30 * n, 50), 3, 40, -1) for n in range(8)]
    results = classify_new_images(
        tmp_path, [make_concrete(1), *shots[1:]], [make_concrete(1) * 0.8, shots[0]], byte_count=32
    )
    assert results == [Relation.SAME, Relation.STATIC]


def test_blank_signature_is_empty_and_truncation_keeps_complete_parts(tmp_path):
    encoded = compute_signatures(as_samples(tmp_path, [make_concrete(0), np.zeros((64, 64), np.uint8)]))
    assert list(map(len, encoded)) == [1568, 0]
    assert [len(truncate_signatures(encoded, max_bytes)[0]) for max_bytes in (4000, 2000, 1000, 1)] == [
        1568,
        800,
        288,
        32,
    ]
    assert not any(match_signatures(as_samples(tmp_path, [make_concrete(0)]), [0], [(b"", 0)]))
