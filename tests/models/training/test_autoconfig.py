from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_models import FAST_SETTINGS, write_backbone, write_yolo

from datatools import models
from datatools.core.dataset import Dataset, Sample
from datatools.core.objects import Objects
from datatools.models.data.selection import Selection
from datatools.models.environment.devices import estimate_throughput
from datatools.models.training import autoconfig
from datatools.models.training.autoconfig import AutoConfig


@pytest.fixture(autouse=True)
def machine(monkeypatch):
    monkeypatch.setattr(autoconfig, "estimate_throughput", lambda _: 1.6e6)


def create_selection(photo, boxes, photo_count=200):
    objects = Objects.from_boxes([(0, 0, *box) for box in boxes], np.zeros(len(boxes), int))
    photos = tuple(Sample(f"{n}.jpg", *photo, objects, split="train") for n in range(photo_count))
    return Selection(Dataset(("part",), photos), photos, (), False, [])


def choose_settings(photo, boxes, **explicit):
    return AutoConfig(create_selection(photo, boxes), explicit, torch.device("cpu")).settings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("multiprocessors", "gigabytes", "photo_side", "photo_count", "minutes", "backbone", "batch"),
    [
        (132, 80, 200, 1260, 30, "tiny", 64),
        (132, 80, 200, 200, 30, "tiny", 16),
        (132, 80, 640, 7000, 10, "atto", 16),
        (28, 12, 640, 500, 30, "pico", 8),
        (16, 4, 640, 100, 30, "atto", 4),
    ],
)
def test_a_gpu_gets_a_backbone_and_batch_that_fit_it(
    multiprocessors, gigabytes, photo_side, photo_count, minutes, backbone, batch, monkeypatch
):
    gpu = SimpleNamespace(multi_processor_count=multiprocessors, total_memory=gigabytes * 1e9)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    monkeypatch.setattr(autoconfig, "estimate_throughput", estimate_throughput)
    selection = create_selection((photo_side,) * 2, [(22, 22)], photo_count)
    config = AutoConfig(selection, {"minutes": minutes}, torch.device("cuda", 0))
    assert backbone in config.backbone.name and config.settings["batch"] == batch


def test_small_objects_in_large_photos_are_tiled_and_large_ones_are_not():
    tiled = choose_settings((4000, 3000), [(30, 30)], minutes=120)
    assert 30 * tiled["imgsz"] / tiled["tile"] > 15
    assert "tile" not in choose_settings((4000, 3000), [(600, 500)], minutes=120)
    assert "tile" not in choose_settings((4000, 3000), [(30, 2900)], minutes=120)
    assert "tile" not in choose_settings((4000, 3000), [(30, 30)], minutes=120, tile=0)


def test_the_input_grows_with_the_time_but_not_far_past_the_photo():
    sides = [choose_settings((640, 480), [(12, 400)], minutes=m)["imgsz"] for m in (2, 10, 600)]
    assert sides[0] < sides[1] < sides[2] <= 832


def test_a_class_that_lies_one_way_is_not_turned():
    assert choose_settings((640, 480), [(20, 200)])["turns"] == 0
    assert choose_settings((640, 480), [(20, 200), (200, 20)])["turns"] == 0.5


def test_sparse_labels_lower_the_learning_rate_of_the_backbone():
    assert choose_settings((640, 480), [(20, 20)] * 2)["backbone_lr"] == 0.1
    assert "backbone_lr" not in choose_settings((640, 480), [(20, 20)] * 25)


def test_boxes_may_overlap_as_much_as_the_labels_do():
    assert choose_settings((640, 480), [(20, 200), (200, 20)])["iou"] == 0.5
    assert choose_settings((640, 480), [(100, 100), (100, 60)])["iou"] == 0.75


def test_a_tile_or_a_size_that_the_user_gives_leaves_the_other_to_be_chosen():
    assert choose_settings((4000, 3000), [(30, 30)], minutes=120, tile=512)["imgsz"] <= 512
    assert "batch" in choose_settings((4000, 3000), [(30, 30)], minutes=120, imgsz=320)


@pytest.mark.slow
def test_each_choice_has_a_reason_and_the_users_own_stand(tmp_path, capsys):
    data, options = write_yolo(tmp_path / "data"), {"backbone": write_backbone(tmp_path)}
    done = models.train("auto", data, out=tmp_path / "run", settings=FAST_SETTINGS, **options)
    messages = [finding.message for finding in done.findings if finding.kind == "chosen"]
    printed = capsys.readouterr().err
    assert len(messages) >= 2 and all(": " in line and line in printed for line in messages)
    card = models.read_card(done.run)
    assert card.settings.items() >= FAST_SETTINGS.items() and "Batches" not in printed

    again = models.train("auto", data, out=tmp_path / "again", weights=done.run, settings=FAST_SETTINGS)
    assert models.read_card(again.run).architecture == card.architecture
