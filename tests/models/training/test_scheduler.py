"""Runs against a fake clock, on which a batch takes ten seconds."""

import time
from types import SimpleNamespace

import numpy as np
import pytest
from tiny_models import FAST_SETTINGS, PLAIN_CONFIG, write_config, write_yolo
from training_hooks import call_before_each_update, interrupt_at_call

from datatools import models
from datatools.models.data.detection_loader import DetectionLoader
from datatools.models.training import scheduler, trainer

pytestmark = pytest.mark.slow


@pytest.fixture
def steps(tmp_path, monkeypatch):
    """The learning rate of each step, and whether it used mosaic."""
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "net.yaml", PLAIN_CONFIG)
    write_yolo(tmp_path / "data")
    records, canvas_sides, build_batch = [], [], DetectionLoader.build_batch

    def record_batch(*arguments):
        batch = build_batch(*arguments)
        canvas_sides.append(batch[0].shape[1])
        return batch

    def record_update(step):
        records.append((step.optimizer.learning_rates[0], canvas_sides[-1] > FAST_SETTINGS["imgsz"]))

    monkeypatch.setattr(DetectionLoader, "build_batch", record_batch)
    call_before_each_update(monkeypatch, record_update)
    clock = SimpleNamespace(time=lambda start=time.time(): start + 10 * len(records))  # noqa: B008
    for module in (scheduler, trainer):
        monkeypatch.setattr(module, "time", clock)
    return records


def run_training(**options):
    settings = FAST_SETTINGS | {"epochs": 100, "warmup_epochs": 20, "close_mosaic": 30}
    return models.train("net.yaml", "data", recipe="fast", device="cpu", settings=settings, **options)


def test_the_whole_schedule_fits_the_minutes(steps):
    result = run_training(minutes=3)
    learning_rates, mosaic = zip(*steps, strict=True)
    assert 16 <= len(steps) <= 18 and result.seconds <= 185
    assert (
        learning_rates[0] == 0 and 2 <= np.argmax(learning_rates) <= 6 and learning_rates[-1] < max(learning_rates) / 8
    )
    assert all(mosaic[:11]) and not any(mosaic[-4:])
    assert result.epochs == -(-len(steps) // 2)


def test_a_run_that_needs_less_time_is_not_stretched(steps):
    assert run_training(minutes=60, epochs=3).epochs == 3 and len(steps) == 6


def test_resumed_run_gets_only_the_remaining_time(steps, monkeypatch):
    with interrupt_at_call(trainer.Trainer, "train_epoch", 12):
        run_training(minutes=5, out="run")
    initial_steps = len(steps)
    monkeypatch.setattr("datatools.models.commands.train.time", scheduler.time)
    models.train(resume="run")
    assert initial_steps < len(steps) <= 31 and steps[initial_steps][0] < max(steps)[0] / 2
