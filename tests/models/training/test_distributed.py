"""Training in several processes, with CPUs in place of GPUs."""

import functools

import numpy as np
import pytest
import torch
from tiny_models import ALL_BLOCKS_CONFIG, FAST_SETTINGS, PLAIN_CONFIG, write_config, write_yolo

from datatools import models
from datatools.core.errors import DatatoolsError
from datatools.models.nets.model_file import read_model
from datatools.models.training import launcher

pytestmark = pytest.mark.slow


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "plain.yaml", PLAIN_CONFIG)
    write_config(tmp_path / "all.yaml", ALL_BLOCKS_CONFIG)
    write_yolo(tmp_path / "data")
    return functools.partial(models.train, data="data", recipe="fast", device="cpu,cpu")


def patch_workers(monkeypatch, before_update):
    """`before_update` runs in each worker process, with its TrainStep."""
    run_worker = launcher._run_worker

    def run_patched_worker(*arguments):
        from datatools.models.training.step import TrainStep

        original = TrainStep.update_weights
        TrainStep.update_weights = lambda step: (before_update(step), original(step))[1]
        return run_worker(*arguments)

    monkeypatch.setattr(launcher, "_run_worker", run_patched_worker)


def test_two_processes_share_their_gradients_and_learn(train, tmp_path, monkeypatch):
    def save_state(step):
        state = (step.flat_gradients, step.network.model[0].conv.weight, step.network.model[0].bn.running_mean)
        torch.save(state, tmp_path / f"rank{torch.distributed.get_rank()}.pt")

    patch_workers(monkeypatch, save_state)
    result = train("plain.yaml", settings=FAST_SETTINGS | {"epochs": 80, "val": False})
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    # Only the batch norms' statistics differ, since each process has other images.
    assert list(map(torch.equal, first, second)) == [True, True, False]
    assert result.metrics.map50 > 0.5


def test_a_timed_run_recovers_from_a_lack_of_memory_in_one_process(train, monkeypatch):
    def fail_in_second_process(step):
        if torch.distributed.get_rank() == 1 and step.plan.batches_per_update == 1:
            raise torch.OutOfMemoryError("CUDA out of memory")

    patch_workers(monkeypatch, fail_in_second_process)
    result = train("all.yaml", minutes=30, settings=FAST_SETTINGS | {"epochs": 2})
    weights, card = read_model(result.run)
    assert (result.epochs, card.settings["batch"]) == (2, 2)
    assert all(np.isfinite(array).all() for array in weights.values())


def test_an_error_in_one_process_ends_the_run_with_its_message(train, monkeypatch):
    patch_workers(monkeypatch, lambda step: step.flat_gradients.fill_(torch.nan))
    with pytest.raises(DatatoolsError, match="diverged in epoch 1"):
        train("plain.yaml", settings=FAST_SETTINGS | {"epochs": 3})
