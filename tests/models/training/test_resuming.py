import shutil
import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch
from repository_paths import FIXTURES
from tiny_models import ALL_BLOCKS_CONFIG, FAST_SETTINGS, PLAIN_CONFIG, write_config, write_yolo
from training_hooks import call_before_each_update, interrupt_at_call

from datatools import models
from datatools.core.errors import DatatoolsError, UsageError
from datatools.models.nets.model_file import read_model
from datatools.models.training import run_directory
from datatools.models.training.checkpoint import read_checkpoint
from datatools.models.training.step import TrainStep
from datatools.models.training.trainer import Trainer

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "net.yaml", PLAIN_CONFIG)
    write_yolo(tmp_path / "data")


def run_training(output_directory, **settings):
    return models.train(
        "net.yaml",
        "data",
        recipe="fast",
        epochs=3,
        out=output_directory,
        device="cpu",
        settings=FAST_SETTINGS | settings,
    )


def read_logged_epochs(run):
    return [line.split(",")[0] for line in (run / "results.csv").read_text("utf-8").splitlines()[1:]]


@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [
        (TrainStep, "train_batch", 1),
        (TrainStep, "train_batch", 4),
        (Trainer, "save_epoch", 3),
        (run_directory, "write_model", 1),
        (run_directory, "close_run", 1),
    ],
)
@pytest.mark.parametrize("settings", [{}, {"cache": False, "nbs": 12, "optimizer": "SGD"}], ids=str)
def test_a_run_stopped_anywhere_ends_with_the_same_weights(owner, method, call, settings):
    uninterrupted = run_training("whole", **settings)
    with interrupt_at_call(owner, method, call):
        run_training("stopped", **settings)
    resumed = models.train(resume="stopped", device="cpu")
    np.testing.assert_equal(read_model(resumed.run)[0], read_model(uninterrupted.run)[0])
    assert resumed.metrics == uninterrupted.metrics
    assert read_logged_epochs(resumed.run) == ["1", "2", "3"]
    assert {p.name for p in resumed.run.iterdir()} == {p.name for p in uninterrupted.run.iterdir()}


def test_a_killed_command_resumes_and_finishes(tmp_path):
    write_config(tmp_path / "net.yaml", ALL_BLOCKS_CONFIG)
    command = [sys.executable, "-c", "from datatools.cli.app import main; main()"]
    command += [
        "train",
        "net.yaml",
        "--epochs",
        "6",
        "--imgsz",
        "64",
        "--batch",
        "2",
        "--out",
        "run",
        "--device",
        "cpu",
        "--set",
        "plots=false",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("epoch 2/") for line in process.stderr)
        process.kill()
    with pytest.raises(DatatoolsError, match="not finished: datatools train --resume run"):
        models.load("run")
    with pytest.raises(UsageError, match="--resume run"):
        run_training("run")
    result = models.train(resume="run", device="cpu")
    assert read_logged_epochs(result.run) == list("123456")
    assert not list(result.run.rglob("*.pt"))


def test_resume_rejects_changed_inputs_and_a_corrupt_checkpoint(tmp_path):
    with interrupt_at_call(Trainer, "save_epoch", 2):
        run_training("stopped")
    with pytest.raises(UsageError, match="cannot change its model, epochs"):
        models.train("ned", resume="stopped", epochs=9)
    (tmp_path / "stopped/checkpoint.pt").write_bytes(b"PK")
    with pytest.raises(DatatoolsError, match=r"checkpoint\.pt is damaged"):
        models.train(resume="stopped")
    (tmp_path / "data/labels/train/train0.txt").write_bytes(b"")
    with pytest.raises(DatatoolsError, match="have changed"):
        models.train(resume="stopped")


@pytest.mark.parametrize("name", ["detector", "unet"])
def test_an_unfinished_run_of_0_3_0_resumes_with_its_optimizer_state(name, tmp_path, monkeypatch):
    """Both runs were stopped after two of three epochs. Never regenerate them."""
    run = shutil.copytree(FIXTURES / "unfinished_v2", tmp_path / "old") / name
    stored, restored = read_checkpoint(run), []
    call_before_each_update(monkeypatch, lambda step: restored.append(deepcopy(step.state_dict())))
    result = models.train(resume=run, device="cpu")
    for key in ("optimizer", "average", "average_updates"):
        torch.testing.assert_close(restored[0][key], stored[key], rtol=0, atol=0)
    rows = (run / "results.csv").read_bytes().splitlines()
    assert result.epochs == 3 and read_logged_epochs(run) == ["1", "2", "3"]
    assert all(map(bytes.startswith, rows, stored["results"].splitlines()))
