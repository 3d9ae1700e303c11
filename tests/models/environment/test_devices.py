"""GPU behaviour that can be tested without a GPU."""

import pytest
import torch
from tiny_models import ALL_BLOCKS_CONFIG, CLASSES, FAST_SETTINGS, PLAIN_CONFIG, write_config, write_yolo
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from datatools import models
from datatools.core.errors import UsageError
from datatools.models.environment import devices
from datatools.models.nets.blocks.sampling import sample_at_offsets, sample_deterministic
from datatools.models.nets.detection import Network

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]


@pytest.fixture
def mock_gpu(monkeypatch):
    def install_gpu(name, capability):
        return_values = {"is_available": True, "get_device_name": name, "get_arch_list": CUDA_13}
        for function_name, value in (return_values | {"get_device_capability": capability}).items():
            monkeypatch.setattr(torch.cuda, function_name, lambda *_, value=value: value)

    return install_gpu


@pytest.mark.parametrize(
    ("name", "capability", "precision"),
    [
        ("NVIDIA GeForce GTX 1660 Ti", (7, 5), "fp32"),
        ("NVIDIA T1000 8GB", (7, 5), "fp32"),
        ("Tesla T4", (7, 5), "fp16"),
        ("NVIDIA GeForce RTX 4060", (8, 9), "bf16"),
        ("A later card", (13, 0), "bf16"),
    ],
)
def test_each_gpu_gets_a_supported_precision(name, capability, precision, mock_gpu):
    mock_gpu(name, capability)
    assert devices.PRECISION_NAMES[devices.select_precision(True, torch.device("cuda", 0))] == precision
    assert devices.explain_unused_gpu() is None


def test_unsupported_gpu_is_reported_and_not_selected(mock_gpu, monkeypatch):
    mock_gpu("Tesla V100", (7, 0))
    assert devices.select_devices(None) == [torch.device("cpu")]
    assert "no code for the Tesla V100" in devices.explain_unused_gpu().message
    monkeypatch.setattr(devices, "select_device", lambda *_, **__: torch.device("cuda", 0))
    with pytest.raises(UsageError, match="no code for the Tesla V100"):
        devices.select_devices(0)


@pytest.mark.parametrize(("build", "cause"), [(None, "CPUs only"), ("13.0", "Update the driver")])
def test_run_reports_why_a_gpu_is_unused(build, cause, monkeypatch, tmp_path):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(devices, "get_gpu_name", lambda: "RTX 3060")
    config, data = write_config(tmp_path / "net.yaml", PLAIN_CONFIG), write_yolo(tmp_path / "data")
    result = models.train(config, data, out=tmp_path / "run", settings=FAST_SETTINGS | {"amp": "bf16"})
    (message,) = (finding.message for finding in result.findings if finding.kind == "gpu-unused")
    assert "RTX 3060" in message and cause in message


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "training"), [(torch.float32, True), (torch.float32, False), (torch.float16, False)])
def test_every_block_runs_on_fake_cuda_tensors(dtype, training):
    network = Network(ALL_BLOCKS_CONFIG, CLASSES).train(training)
    network.model[-1].training = True  # Ultralytics' decoding of boxes reads values.
    state = dict(network.named_parameters()) | dict(network.named_buffers())
    dtypes = {name: dtype if t.is_floating_point() else t.dtype for name, t in state.items()}
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        fake = {n: torch.empty(t.shape, dtype=dtypes[n], device="cuda") for n, t in state.items()}
        images = torch.empty(2, 3, 64, 96, dtype=dtype, device="cuda")
        scores = torch.func.functional_call(network, fake, images)["scores"]
    assert (scores.device.type, scores.dtype, scores.shape) == ("cuda", dtype, (2, 2, 96))


def test_backward_pass_avoids_put_which_mps_lacks():
    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), options=None):
            operators.add(operator.overloadpacket.__name__)
            return operator(*arguments, **options or {})

    operators, network = set(), Network(ALL_BLOCKS_CONFIG, CLASSES)
    with OperatorRecorder():
        network(torch.rand(2, 3, 64, 64))["scores"].sum().backward()
    assert "convolution_backward" in operators and "put_" not in operators


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_trace_follows_its_weights_to_another_device():
    network = Network(ALL_BLOCKS_CONFIG, CLASSES).eval().prepare_for_inference()
    traced = torch.jit.trace(network, torch.zeros(1, 3, 64, 64), check_trace=False).to("meta")
    assert traced(torch.empty(1, 3, 64, 64, device="meta")).is_meta


@pytest.mark.parametrize("padding", ["zeros", "border"])
def test_deterministic_sampling_matches_grid_sample(padding):
    x = torch.randn(2, 3, 5, 7, dtype=torch.float64, requires_grad=True)
    offsets = (2 * torch.randn(2, 4, 5, 7, dtype=torch.float64)).requires_grad_()
    row_offsets, column_offsets = offsets.reshape(2, 2, 2, 5, 7).unbind(2)
    actual = sample_deterministic(x, row_offsets + torch.arange(5)[:, None], column_offsets + torch.arange(7), padding)
    expected = sample_at_offsets(x, offsets, torch.zeros(2, 2), padding)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), (x, offsets)) for y in (actual, expected)))
