import copy

import pytest
import torch
from torch import nn
from ultralytics.optim import MuSGD

from datatools.models.optim.factory import GroupedOptimizer, ParameterGroup
from datatools.models.optim.loss_scaler import LossScaler
from datatools.models.training.batchnorm_warmup import BatchNormWarmup

OPTIONS = {"lr": 0.01, "weight_decay": 0.1}
NESTEROV = OPTIONS | {"momentum": 0.9, "nesterov": True}
REFERENCES = {
    "SGD": lambda parameters: torch.optim.SGD(parameters, **NESTEROV),
    "Muon": lambda parameters: torch.optim.Muon(parameters, **NESTEROV),
    "MuSGD": lambda parameters: MuSGD(parameters, use_muon=True, muon=0.2, sgd=1, **NESTEROV),
    "AdamW": lambda parameters: torch.optim.AdamW(parameters, **OPTIONS),
    "NAdam": lambda parameters: torch.optim.NAdam(parameters, **OPTIONS),
}


@pytest.mark.parametrize("algorithm", REFERENCES)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (32, 8, 1, 1)])
def test_the_weights_move_as_with_the_reference_optimizer(algorithm, layout, shape):
    torch.manual_seed(0)
    initial = torch.randn(shape)
    actual = nn.Parameter(initial.clone(memory_format=layout))
    expected = nn.Parameter((initial.flatten(1) if algorithm == "Muon" else initial).clone())
    group = ParameterGroup([actual], algorithm, momentum=0.9, **OPTIONS)
    optimizer, reference = (GroupedOptimizer([group]), REFERENCES[algorithm]([expected]))
    optimizer.set_schedule(lr_factor=1, warmup_fraction=1)
    for _ in range(3):
        actual.grad = torch.randn_like(actual) / 100
        expected.grad = actual.grad.reshape(expected.shape).clone()
        optimizer.step()
        reference.step()
    error, change = (actual.flatten() - other.flatten() for other in (expected, initial))
    tolerance = 0.05 if "Mu" in algorithm else 1e-3  # Those references compute in bfloat16.
    assert error.norm() < tolerance * change.norm()


def test_frozen_weights_and_those_without_a_gradient_stay():
    network = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    before = copy.deepcopy(network.state_dict())
    network[0].requires_grad_(False)
    network[1].weight.grad = torch.zeros(4, 4)
    group = ParameterGroup(list(network.parameters()), "Muon", lr=0.1, momentum=0.9)
    optimizer = GroupedOptimizer([group])
    optimizer.set_schedule(lr_factor=1, warmup_fraction=1)
    optimizer.step()
    torch.testing.assert_close(network.state_dict(), before)
    assert list(optimizer.state_dict()["state"]) == [1]


def test_the_loss_scale_halves_on_overflow_and_doubles_after_2000_steps():
    scaler = LossScaler(torch.device("cpu"))
    scaler.unscale_gradients(gradients := torch.tensor([1, torch.inf]))
    assert gradients.tolist() == [0, 0] and scaler.scale == 2**15
    for _ in range(2000):
        scaler.unscale_gradients(gradients := torch.tensor([2.0**15]))
        assert gradients == 1
    assert scaler.scale == 2**16


def test_batch_norms_warm_up_at_a_constant_momentum():
    norm = nn.BatchNorm2d(1)
    warmup, means = BatchNormWarmup(norm), []
    for step_index, value in enumerate((10.0, 20.0)):
        warmup.set_step(step_index)
        previous = warmup.copy_statistics()
        norm(torch.full((2, 1, 2, 2), value))
        warmup.amplify_update(previous)
        means.append(float(norm.running_mean))
    assert norm.momentum == 0.03 and means == pytest.approx([10, 18], abs=1e-3)
