"""What makes the step safe to replay as a CUDA graph, checked without a GPU."""

import copy
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_models import ALL_BLOCKS_CONFIG, FAST_SETTINGS, PLAIN_CONFIG, write_backbone, write_config, write_yolo
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_leaves
from training_hooks import OperatorRecorder, RecordingBackend, build_task

from datatools import models
from datatools.models.data.loader import Shard
from datatools.models.environment import cuda_graphs
from datatools.models.nets.model_file import read_model
from datatools.models.optim import ema
from datatools.models.optim.ema import ModelEMA
from datatools.models.training import step as step_module
from datatools.models.training.step import TrainStep

pytestmark = pytest.mark.slow

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
# These read a value on the host, or make a tensor from one.
HOST_OPERATORS = {"_local_scalar_dense", "nonzero", "_unique2", "masked_select", "lift_fresh"}
CASES = [
    ("mbav", {"optimizer": "SGD"}),
    ("ned", {"optimizer": "Muon"}),
    ("yolo26n", {"optimizer": "MuSGD", "amp": "fp16"}),
    ("all.yaml", {"optimizer": "AdamW", "mixup": 0.5, "amp": "bf16"}),
    ("plain.yaml", {"optimizer": "NAdam"}),
    ("plain.yaml", {"optimizer": "RAdam"}),
    ("auto", {"optimizer": "Muon"}),
    ("unet", {}),
]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "plain.yaml", PLAIN_CONFIG)
    write_config(tmp_path / "all.yaml", ALL_BLOCKS_CONFIG | {"inner_iou": 0.7})
    write_yolo(tmp_path / "data")


def create_task_and_batches(model, settings):
    """Return three batches that differ in their data, and not in their shapes."""
    for file in Path().glob("data/labels/*/*") if model == "unet" else ():
        file.write_bytes(b"0 0.1 0.1 0.5 0.2 0.3 0.6\n")
    backbone = write_backbone(Path()) if model in ("auto", "unet") else None
    settings = FAST_SETTINGS | {"amp": "fp32", "epochs": 10, "close_mosaic": 0} | settings
    task = build_task(model, "data", settings, model if backbone else "fast", backbone)
    loader = task.create_loader(Shard(CPU, 2))
    batches = [next(loader.iterate_epoch(epoch, lambda: 0)) for epoch in range(10)]
    batches = [batch for batch in batches if batch[-1].shape == batches[0][-1].shape][:3]
    assert not batches[1][0].equal(batches[2][0])
    return task, batches


def record_steps(step, batches, function_names):
    """Check that two steps dispatch the same operators and constants. Return those calls."""
    recorders, learning_rates = [], []

    def run_recorded(function, *inputs):
        with recorders[-1] if function.__name__ in function_names else nullcontext():
            return function(*inputs)

    step._runner.run = run_recorded
    for index, batch in enumerate(batches):
        recorders.append(OperatorRecorder())
        step.train_batch(batch, index, schedule_fraction=0.03 * index**4)
        learning_rates.append(step.optimizer.learning_rates)
    _, second, third = recorders  # The first step also allocates the optimizer's state.
    assert learning_rates[1] != learning_rates[2]
    assert second.get_signatures() == third.get_signatures()
    assert not {call[0].overloadpacket.__name__ for call in second.calls} & HOST_OPERATORS
    return second.calls


def create_fake_cuda_tensor(tensor):
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=CUDA)


@pytest.mark.parametrize(("model", "settings"), CASES, ids=str)
def test_two_steps_on_fake_cuda_dispatch_the_same_operators(model, settings, monkeypatch):
    """Fake tensors have no values, so reading one raises. Autograd's engine needs a real driver,
    so the next test covers the backward pass."""
    task, batches = create_task_and_batches(model, settings | {"cuda_graph": False})
    networks = [copy.deepcopy(task.network).to(memory_format=torch.channels_last) for _ in "ab"]
    with FakeTensorMode(allow_non_fake_inputs=True), monkeypatch.context() as patch:
        for module in (module for network in networks for module in network.modules()):
            for name, old in module.named_parameters(recurse=False):
                setattr(module, name, nn.Parameter(create_fake_cuda_tensor(old), old.requires_grad))
            for name, old in module.named_buffers(recurse=False):
                setattr(module, name, create_fake_cuda_tensor(old))
        for source in (ema, step_module):
            patch.setattr(source, "copy", SimpleNamespace(deepcopy=lambda _: networks.pop()))
        patch.setattr(nn.Module, "to", lambda module, *_, **__: module)
        patch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
        patch.setattr(torch.autograd, "grad", lambda _, xs, **__: list(map(torch.ones_like, xs)))
        patch.setattr(torch.cuda, "is_available", lambda: True)  # Otherwise autocast is disabled.
        patch.setattr(torch.cuda, "is_bf16_supported", lambda: True)
        patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
        # This overload has no fake kernel. The stand-in still gets its tensors recorded.
        patch.setattr(torch, "_fused_adamw_", lambda xs, *_, lr, **__: torch._foreach_mul_(xs, lr))
        batches = [tuple(map(create_fake_cuda_tensor, batch)) for batch in batches]
        step = TrainStep(task, Shard(CUDA, 4))
        calls = record_steps(step, batches, ("compute_gradients", "update_weights"))
    tensors = list(filter(torch.is_tensor, tree_leaves([call[1:] for call in calls])))
    assert {tensor.device for tensor in tensors} == {CUDA}
    assert step.dtype in {tensor.dtype for tensor in tensors}


@pytest.mark.parametrize("model", ["mbav", "ned", "yolo26n", "all.yaml", "auto", "unet"])
def test_two_backward_passes_dispatch_the_same_operators(model):
    task, batches = create_task_and_batches(model, {})
    calls = record_steps(TrainStep(task, Shard(CPU, 4)), batches, ("compute_gradients",))
    assert torch.ops.aten.convolution_backward.default in {call[0] for call in calls}


def train(name, **settings):
    settings = FAST_SETTINGS | {"epochs": 5, "nbs": 8, "close_mosaic": 2, "optimizer": "SGD"} | settings
    result = models.train("all.yaml", "data", recipe="fast", out=name, device="cpu", settings=settings)
    notes = [finding.message for finding in result.findings if finding.kind == "no-cuda-graph"]
    return read_model(result.run)[0], notes


@pytest.fixture
def backend(monkeypatch):
    backend = RecordingBackend()
    monkeypatch.setattr(cuda_graphs, "create_backend", lambda _: backend)
    return backend


@pytest.mark.parametrize("optimizer", ["SGD", "Muon"])
def test_replayed_steps_give_the_weights_of_eager_steps(optimizer, backend):
    expected, _ = train("eager", cuda_graph=False, optimizer=optimizer)
    assert backend.replay_count == 0
    actual, notes = train("replayed", optimizer=optimizer)
    assert notes == [] and backend.replay_count >= 10
    np.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("fault", ["error", "difference"])
def test_a_faulty_graph_changes_nothing_but_leaves_a_note(fault, backend, monkeypatch):
    expected, _ = train("eager", cuda_graph=False)
    capture = backend.capture

    def capture_with_fault(call):
        replay, output = capture(call)
        if fault == "error":
            raise RuntimeError("operation not permitted when stream is capturing\nmore text")
        return lambda: (replay(), replay()), output

    monkeypatch.setattr(backend, "capture", capture_with_fault)
    actual, (note,) = train("faulty")
    assert ("stream is capturing." if fault == "error" else "differed from the eager") in note
    np.testing.assert_equal(actual, expected)


def test_the_stand_in_for_graphs_does_freeze_python_numbers(backend, monkeypatch):
    update = ModelEMA.update
    monkeypatch.setattr(ModelEMA, "update", lambda ema, weight: update(ema, float(weight)))
    (expected, _), (actual, _) = train("eager", cuda_graph=False), train("replayed")
    assert any((actual[name] != expected[name]).any() for name in actual)
