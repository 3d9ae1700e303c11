"""Run the fuzz targets on a few seeded mutations of their valid files."""

import random

import pytest
from fuzz_targets import SOURCES, build_archive_seeds, mutate_tokens, read_and_export, unpack_archive

pytestmark = pytest.mark.slow

BOX_COUNTS = {"labelme": 5, "labels-txt": 5, "yolo-rows": 2, "data-yaml": 4, "coco": 2, "voc": 2}
BOX_COUNTS |= {"cvat": 5, "cvat-video": 2, "label-studio": 4, "via": 3, "supervisely": 3}
BOX_COUNTS |= {"mask": 2, "mask-classes": 2}


@pytest.mark.parametrize("target", SOURCES)
def test_mutated_input_gives_error_or_valid_boxes(target, tmp_path):
    valid, rng = SOURCES[target][1], random.Random(0)
    assert read_and_export(target, valid, tmp_path / "x") == BOX_COUNTS.get(target, 1)
    for _ in range(40):
        read_and_export(target, mutate_tokens(valid, rng), tmp_path / "x")


def test_corrupt_archives_raise_only_datatools_errors(tmp_path):
    rng = random.Random(0)
    for seed in build_archive_seeds():
        for _ in range(60):
            unpack_archive(seed[:1] + mutate_tokens(seed[1:], rng), tmp_path / "x")
