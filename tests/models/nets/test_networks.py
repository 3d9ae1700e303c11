import copy
import io
import json

import numpy as np
import pytest
import torch
from tiny_models import ALL_BLOCKS_CONFIG, CLASSES, PLAIN_CONFIG, perturb_parameters, write_config
from typer.testing import CliRunner
from ultralytics.nn.modules import Conv

from datatools.cli.app import app
from datatools.core.errors import DatatoolsError, UsageError
from datatools.models.commands.list_models import SIZES_FILE, measure_model
from datatools.models.data.box_labels import pack_labels
from datatools.models.losses.detection import DetectionLoss
from datatools.models.nets.blocks.evc import DoubledStem
from datatools.models.nets.complexity import measure_complexity
from datatools.models.nets.detection import Network
from datatools.models.nets.registry import BUILTIN_MODELS, find_architecture
from datatools.models.nets.weight_transfer import transfer_weights

# Parameters before and after fusing the norms, with the papers' 5 and 6 classes.
PARAMETER_COUNTS = {
    "yolov8n": (3_011_823, 3_006_623),
    "mbav": (2_742_712 + 576, 2_736_308 + 576),  # 576 gains of the positional encoding
    "mbav-b": (2_710_992 + 576, 2_705_504 + 576),
    "mbav-counted": (2_619_543, 2_613_139),
    "mbav-m": (3_043_543, 3_037_427),
    "ned": (7_398_838, 7_391_974),
    "ned-inner": (7_235_218, 7_228_354),
    "ned-nam": (3_013_330, 3_008_130),
    "ned-nam-evc": (7_235_218, 7_228_354),
    "ned-odconv": (8_648_442, 8_642_154),
}


def build_network(name, classes=CLASSES):
    return Network(find_architecture(name)[1], list(classes))


def count_parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


def compute_loss(network, images):
    height, width = images.shape[2:]
    rows = np.array([[0.05, 0.05, 0.95, 0.95, 0], [0.15, 0.1, 0.45, 0.5, 1]])
    labels = pack_labels([rows * (width, height, width, height, 1)])
    loss = DetectionLoss(network.stride_values, (7.5, 0.5, 1.5), torch.ones(network.nc))
    return loss(network(images), labels, torch.zeros(())).sum()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["yolov8n", *BUILTIN_MODELS])
def test_network_parameter_count_gradients_and_fusion(name):
    torch.manual_seed(0)
    network = perturb_parameters(build_network(name, "abcdef" if name.startswith("ned") else "abcde"), 0.01)
    assert count_parameters(network) == PARAMETER_COUNTS[name][0]

    images = torch.rand(3, 3, 64, 96)
    outputs = network(images)
    (outputs["boxes"].square().mean() + outputs["scores"].square().mean()).backward()
    trained = {key: p for key, p in network.named_parameters() if p.requires_grad}
    assert [key for key, p in trained.items() if p.grad is None or not p.grad.any()] == []

    with torch.no_grad():
        unfused = network.eval()(images)[0]
        fused = network.fuse(verbose=False)(images)[0]
    torch.testing.assert_close(fused, unfused, rtol=1e-3, atol=1e-3)
    assert count_parameters(network) == PARAMETER_COUNTS[name][1]


@pytest.mark.slow
def test_the_stored_sizes_are_those_of_the_networks():
    stored = json.loads(SIZES_FILE.read_bytes())
    assert stored == {name: list(measure_model(name)) for name in ("yolov8n", *BUILTIN_MODELS)}


def test_models_lists_measured_and_published_gflops():
    result = CliRunner().invoke(app, ["models", "yolov8n", "mbav", "ned", "--json"])
    listed = json.loads(result.stdout)["models"]
    assert [(m["name"], m["params"], m["gflops"], m["paper_gflops"]) for m in listed] == [
        ("yolov8n", 3_006_623, 8.09, 8.1),
        ("mbav", 2_736_884, 7.99, 8.0),
        ("ned", 7_391_974, 14.76, 21.1),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["yolov5n", "yolov6n", "yolov9t", "yolov10n", "yolo11n", "YOLO12n", "yolo26n.yaml", "yolov8n-p2"]
)
def test_stock_detectors_build_by_name(name):
    assert 1.5e6 < measure_complexity(build_network(name), 64).params < 5e6


def test_a_name_picks_the_scale():
    assert find_architecture("yolov8s")[1]["scale"] == "s"


@pytest.mark.parametrize("name", ["mbva", "missing.yaml", "yolov8n.pt"])
def test_unknown_model_raises_usage_error(name):
    with pytest.raises(UsageError, match=name):
        find_architecture(name)


@pytest.mark.slow
@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("batch", [1, 2])
def test_mixed_precision_gives_nearly_the_same_loss(precision, batch):
    torch.manual_seed(0)
    network = Network(ALL_BLOCKS_CONFIG, CLASSES).to(memory_format=torch.channels_last)
    images = torch.rand(batch, 3, 64, 64)
    exact = compute_loss(network, images).item()
    with torch.autocast("cpu", precision):
        loss = compute_loss(network, images)
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() != exact
    assert loss.item() == pytest.approx(exact, rel=0.05)
    assert all(p.grad.isfinite().all() for p in network.parameters() if p.requires_grad)


def test_doubled_stem_requires_nearest_upsampling():
    config = copy.deepcopy(ALL_BLOCKS_CONFIG)
    assert isinstance(Network(config, CLASSES).model[8].stem, DoubledStem)
    config["head"][0][3][2] = "bilinear"
    assert isinstance(Network(config, CLASSES).model[8].stem, Conv)


def test_config_activation_applies_only_to_its_network():
    network = Network(ALL_BLOCKS_CONFIG | {"activation": "nn.LeakyReLU(0.1)"}, CLASSES)
    assert not any(isinstance(module, torch.nn.SiLU) for module in network.modules())
    assert isinstance(Conv.default_act, torch.nn.SiLU)


def test_the_head_starts_at_each_classs_frequency():
    network = Network(PLAIN_CONFIG, CLASSES)
    network.init_class_bias([4, 0.25], imgsz=160)
    cells = (160 / 8) ** 2
    assert (network.model[-1].cv3[0][-1].bias.sigmoid() * cells).tolist() == pytest.approx([4, 0.25], rel=1e-4)


def test_boxes_can_start_small():
    network = Network(PLAIN_CONFIG | {"reg_max": 16}, CLASSES).eval()
    image = torch.zeros(1, 3, 64, 64)
    assert network(image)[0][0, 2:4].mean().item() == pytest.approx(15 * 8)
    network.init_box_bias()
    assert network(image)[0][0, 2:4].mean().item() == pytest.approx(4.7 * 8, rel=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_block_exports_with_dynamic_shapes():
    onnxruntime = pytest.importorskip("onnxruntime")
    network = perturb_parameters(Network(ALL_BLOCKS_CONFIG, CLASSES)).eval().fuse(verbose=False)
    network.model[-1].export = network.model[-1].dynamic = True
    example, other, file = torch.rand(1, 3, 64, 64), torch.rand(2, 3, 96, 128), io.BytesIO()
    dynamic_axes = {"images": {0: "batch", 2: "height", 3: "width"}}
    with torch.no_grad():
        torch.onnx.export(
            network, example, file, input_names=["images"], dynamic_axes=dynamic_axes, dynamo=False, opset_version=18
        )
        expected, traced = network(other), torch.jit.trace(network, example)(other)
    [actual] = onnxruntime.InferenceSession(file.getvalue()).run(None, {"images": other.numpy()})
    torch.testing.assert_close(torch.from_numpy(actual), expected, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(traced, expected, rtol=1e-3, atol=1e-3)


def insert_head_row(row):
    return PLAIN_CONFIG | {"head": [row, *PLAIN_CONFIG["head"]]}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (PLAIN_CONFIG | {"activation": "open('ran', 'w')"}, "activation"),
        (PLAIN_CONFIG | {"activation": "nn.SiLU() or open('ran', 'w')"}, "activation"),
        (insert_head_row([-1, 1, "TorchVision", [16, 1]]), "TorchVision"),
        (insert_head_row([-1, 1, "nn.Module", []]), "nn.Module"),
        (insert_head_row([-1, 1, "Conv", [16, "d"]]), r"head\[0\]"),
        (insert_head_row([-1, 1, "Conv", [10**9]]), r"head\[0\]"),
        (insert_head_row([-1, 10**6, "Conv", [16]]), r"head\[0\]"),
        (insert_head_row([-1, 1, "Conv", [4096, 99]]), "parameters"),
        (insert_head_row([-1, 32, "nn.Upsample", ["None", 4, "nearest"]]), "too large"),
        (insert_head_row([7, 1, "Conv", [16]]), "do not fit"),
        (insert_head_row([-1, 1, "NAM", [32]]), "keeps its 16 channels"),
        (insert_head_row([-1, 2, "MBCA", [16]]), "repeated"),
        (insert_head_row([-1, 1, "AVCStem", [16, 0]]), "do not fit"),
        (PLAIN_CONFIG | {"head": PLAIN_CONFIG["head"][:1]}, "last layer"),
        (PLAIN_CONFIG | {"scales": {"n": [1, 1, 64]}, "scale": "q"}, "no scale"),
        (PLAIN_CONFIG | {"bakbone": []}, "bakbone"),
        (["not", "a", "table"], "model config"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_invalid_config_executes_nothing_and_names_its_file(config, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_config(tmp_path / "mine.yaml", config)
    with pytest.raises(DatatoolsError, match=rf"mine\.yaml.*{cause}"):
        Network(find_architecture(file)[1], CLASSES, file)
    assert list(tmp_path.iterdir()) == [file]


def test_config_with_bom_and_crlf_parses_identically(tmp_path):
    clean = write_config(tmp_path / "clean.yaml", ALL_BLOCKS_CONFIG)
    saved = tmp_path / "网络.YML"
    saved.write_bytes("\ufeff# 网络\r\n\r\n".encode() + clean.read_bytes().replace(b"\n", b"\r\n"))
    assert find_architecture(saved)[1] == find_architecture(clean)[1]


def test_yolov8n_weights_give_ned_the_same_backbone_and_its_shifted_neck():
    source, ned = (
        perturb_parameters(build_network("yolov8n", map(str, range(80))), 0.01).eval(),
        build_network("ned").eval(),
    )
    assert transfer_weights(source, ned) == 2_641_440
    image = torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(ned.model[:10](image), source.model[:10](image), rtol=0, atol=1e-4)
    torch.testing.assert_close(ned.model[14].state_dict(), source.model[12].state_dict())


def test_class_rows_follow_their_names():
    source, target = (
        perturb_parameters(Network(PLAIN_CONFIG, CLASSES)),
        Network(PLAIN_CONFIG, ["crack", "box", "hole"]),
    )
    old, new = (network.model[-1].cv3[0][-1] for network in (source, target))
    initial = new.weight[0].clone()
    assert transfer_weights(source, target) == count_parameters(source)
    torch.testing.assert_close(new.weight, torch.stack([initial, old.weight[1], old.weight[0]]))
