"""These need a GPU, and are skipped without one."""

import numpy as np
import pytest
import torch
from tiny_models import ALL_BLOCKS_CONFIG, FAST_SETTINGS, write_config, write_yolo

from datatools import models
from datatools.models.nets.model_file import read_model
from datatools.models.prediction import load_detector
from datatools.models.training import step

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")]


@pytest.fixture
def train(tmp_path):
    table, data = (write_config(tmp_path / "net.yaml", ALL_BLOCKS_CONFIG), write_yolo(tmp_path / "data"))

    def train_model(name="run", model=table, **settings):
        settings = FAST_SETTINGS | {"epochs": 6} | settings
        return models.train(model, data, recipe="fast", out=tmp_path / name, settings=settings)

    return train_model


def get_fallback_notes(result):
    return [finding.message for finding in result.findings if finding.kind == "no-cuda-graph"]


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": name} for name in ("SGD", "Muon", "MuSGD", "AdamW", "NAdam", "RAdam")),
        *({"amp": amp} for amp in ("fp16", "fp32")),
        {"cache": False, "workers": 2, "mixup": 0.5, "multi_scale": 0.5, "close_mosaic": 1},
        {"model": "yolo26n"},
    ],
    ids=str,
)
def test_the_step_is_replayed_as_a_graph(train, settings):
    assert get_fallback_notes(train(**settings)) == []


def test_a_host_synchronization_falls_back_to_eager_steps(train, monkeypatch):
    update = step.ModelEMA.update
    monkeypatch.setattr(step.ModelEMA, "update", lambda ema, weight: update(ema, float(weight)))
    result = train()
    assert result.epochs == 6 and "synchroniz" in get_fallback_notes(result)[0]


@pytest.mark.parametrize("model", ["mbav", "ned"])
def test_a_deterministic_run_repeats_exactly(model, train):
    first, second = (read_model(train(name, model, deterministic=True).run)[0] for name in "ab")
    np.testing.assert_equal(first, second)


def test_a_model_predicts_alike_on_both_devices_and_as_torchscript(train):
    run, image = train().run, torch.rand(1, 3, 64, 64).numpy()
    expected = load_detector(run, device="cpu").forward(image)
    for file in (run, models.export(run, "torchscript").file):
        forward = load_detector(file, device=0).forward
        for _ in range(3):  # eager, captured and replayed
            assert forward(image) == pytest.approx(expected, abs=0.5)
