import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest
import torch
from detector_samples import write_photos
from typer.testing import CliRunner

from datatools import DatatoolsError, UsageError, models
from datatools.cli.app import app
from datatools.models.commands.export import quantization
from datatools.models.nets.detection import Network
from datatools.models.nets.model_file import write_model, write_thresholds
from datatools.models.nets.registry import find_architecture
from datatools.models.prediction import exporters, load_detector
from datatools.models.prediction.detector import resolve_model

pytestmark = pytest.mark.slow

FORMATS = ["onnx", "openvino", "torchscript"]
TRAIN_EXTRA = ["matplotlib", "psutil", "pynvml", "timm", "torch", "torchvision", "ultralytics"]


@pytest.fixture(scope="module")
def untrained_factory(testbed, tmp_path_factory):
    """Writes a real network with nonzero offsets, whose output depends on its input."""

    def write_untrained(name):
        torch.manual_seed(0)
        config = find_architecture(name)[1]
        network = Network(config, ["bolt", "nut"])
        with torch.no_grad():
            for key, parameter in network.named_parameters():
                if "offsets" in key:
                    parameter.normal_(0, 0.3 if parameter.ndim == 1 else 0.01)
            for module in network.modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.momentum = 1.0
            network(torch.rand(4, 3, 96, 96))
        card = msgspec.structs.replace(models.read_card(testbed / "run"), architecture=config)
        file = tmp_path_factory.mktemp(name) / "model.safetensors"
        write_model(file, {key: w.numpy() for key, w in network.state_dict().items()}, card)
        return file

    return write_untrained


@pytest.mark.parametrize(
    ("name", "kind", "dynamic"),
    [
        ("mbav", "onnx", True),
        ("mbav", "openvino", False),
        ("ned", "onnx", True),
        ("ned", "torchscript", True),
        ("yolo26n", "onnx", False),
    ],
)
def test_exports_match_their_source_networks(untrained_factory, name, kind, dynamic):
    result = models.export(untrained_factory(name), kind, imgsz="128x96", dynamic=dynamic)
    assert result.difference.boxes < 0.2 and result.difference.scores < 1e-3


@pytest.mark.parametrize("kind", FORMATS)
def test_an_export_scores_as_its_source_and_carries_its_card(testbed, run, kind):
    expected = models.eval(run, testbed / "data")
    file = models.export(run, kind).file
    assert load_detector(file).card == models.read_card(run)
    result = models.eval(file, testbed / "data", recall=0.5)
    for key in ("map50", "map50_95"):
        value = getattr(expected.overall, key).value
        assert getattr(result.overall, key).value == pytest.approx(value, abs=0.002)
    assert load_detector(file).thresholds == tuple(result.thresholds.values())
    assert models.export(run, kind).file == file
    assert load_detector(file).card.thresholds == expected.thresholds


def test_half_precision_keeps_the_score(testbed, run):
    file = models.export(run, "openvino", half=True).file
    source, half = (models.eval(model, testbed / "data").overall.map50 for model in (run, file))
    assert half.value == pytest.approx(source.value, abs=0.005)


def test_int8_export_is_discarded_if_the_score_drops(testbed, run, monkeypatch):
    result = models.export(run, "openvino", int8=True, data=testbed / "data")
    assert b"FakeQuantize" in (result.file / "model.xml").read_bytes()
    scored = models.eval(result.file, testbed / "data", split="val", keep=False).overall.map50.value
    assert result.int8.export == pytest.approx(scored) and scored >= result.int8.source - 0.01 > 0.5

    monkeypatch.setattr(quantization, "_iter_calibration_inputs", lambda *_: iter([np.zeros((1, 3, 96, 96), "f")]))
    with pytest.raises(DatatoolsError, match="falls from"):
        models.export(run, "openvino", int8=True, data=testbed / "data", out=run / "blind")
    assert not any((run / "blind").iterdir())


def load_perturbed(path, size, load=exporters.load_deployable):
    network = load(path, size)
    network.model[0].conv.weight.mul_(1.1)
    return network


def collect_scores(result):
    return [item.score for photo in result.photos for item in photo.objects]


def test_predict_prepares_a_faster_runtime_once_and_then_needs_no_torch(run, tmp_path, monkeypatch):
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "cache"))
    write_photos(photos := tmp_path / "photos", [100, 101], labelled=False)
    expected = collect_scores(models.predict(load_detector(run), photos, tmp_path / "torch"))
    actual = collect_scores(models.predict(run, photos, tmp_path / "first", device="cpu"))
    assert expected and actual == pytest.approx(expected, abs=1e-3)
    write_thresholds(run, {"bolt": 0.1, "nut": 0.1})
    code = """
import sys
from datatools import models
assert models.predict("run", "photos", "second", device="cpu").thresholds["nut"] == 0.1
assert "torch" not in sys.modules
"""
    run_python(code, tmp_path)
    next(tmp_path.glob("cache/models/*/*/model.xml")).write_bytes(b"damaged")
    assert collect_scores(models.predict(run, photos, tmp_path / "third")) == pytest.approx(expected)


def test_predict_falls_back_to_torch_on_parity_failure(run, tmp_path, monkeypatch):
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(exporters, "load_deployable", load_perturbed)
    write_photos(photos := tmp_path / "photos", [100], labelled=False)
    expected = collect_scores(models.predict(load_detector(run), photos, tmp_path / "torch"))
    assert collect_scores(models.predict(run, photos, tmp_path / "out")) == pytest.approx(expected)


def test_a_wrong_export_is_discarded(run, monkeypatch):
    monkeypatch.setattr(exporters, "load_deployable", load_perturbed)
    before = set(run.iterdir())
    with pytest.raises(DatatoolsError, match="differs"):
        models.export(run)
    assert set(run.iterdir()) == before


@pytest.mark.parametrize(("kind", "package"), [("engine", "tensorrt"), ("openvino", "openvino")])
def test_a_missing_exporter_gets_a_message(run, monkeypatch, kind, package):
    monkeypatch.setitem(sys.modules, package, None)
    result = CliRunner().invoke(app, ["export", str(run), "--format", kind])
    assert result.exit_code == 1 and "pip install" in result.stderr


def test_rejects_overwriting_and_resizing_a_static_export(run):
    (run / "mine.onnx").write_bytes(b"mine")
    with pytest.raises(UsageError, match="exists"):
        models.export(run, out=run / "mine.onnx")
    with pytest.raises(UsageError, match="takes only 96x96"):
        load_detector(models.export(run, dynamic=False).file, imgsz=128)


def run_python(code, directory):
    result = subprocess.run([sys.executable, "-c", code], cwd=directory, env=os.environ, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_ultralytics_runs_the_onnx_file_without_datatools(run, tmp_path):
    models.export(run)
    write_photos(tmp_path / "photos", [100], labelled=False)
    command = f"yolo predict model=run/model.onnx source=photos save_txt=True project={tmp_path}"
    code = "import sys; sys.modules['datatools'] = None; from ultralytics.cfg import entrypoint;"
    run_python(f"{code} entrypoint({command!r})", tmp_path)
    rows = (tmp_path / "predict/labels/p100.txt").read_bytes().splitlines()
    assert {row.split()[0] for row in rows} == {b"0", b"1"}


@pytest.mark.parametrize("kind", ["onnx", "openvino"])
def test_ultralytics_runs_an_export_at_the_training_size(run, kind):
    from ultralytics import YOLO

    model = YOLO(models.export(run, kind).file)
    model.predict(np.zeros((200, 200, 3), np.uint8), verbose=False)
    assert list(model.predictor.imgsz) == [96, 96]


def test_a_half_engine_names_the_package_that_it_lacks(run, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorrt", SimpleNamespace(__version__="11.0"))
    monkeypatch.setitem(sys.modules, "modelopt", None)
    source, metadata = resolve_model(run)
    with pytest.raises(DatatoolsError, match="modelopt"):
        exporters.build_export(source, "engine", replace(metadata, half=True), tmp_path / "a.engine")


def test_exports_run_without_the_train_extra_or_telemetry(testbed, run, tmp_path):
    files = [str(models.export(run, kind).file) for kind in ("onnx", "openvino")]
    write_photos(tmp_path / "photos", [100], labelled=False)
    code = f"""
import os, sys
import pytest
sys.modules.update(dict.fromkeys({TRAIN_EXTRA!r}))
for name in "OPENVINO_TELEMETRY_OPTOUT", "ORT_DISABLE_TELEMETRY":
    del os.environ[name]
from datatools import DatatoolsError, models
assert os.environ["OPENVINO_TELEMETRY_OPTOUT"] == os.environ["ORT_DISABLE_TELEMETRY"] == "1"
for file in {files!r}:
    assert models.predict(file, "photos", "out").counts["bolt"]
assert models.eval(file, {str(testbed / "data")!r}).overall.map50.value > 0.5
for needs_torch in lambda: models.predict("run", "photos", "out"), lambda: models.train:
    with pytest.raises(DatatoolsError, match="train"):
        needs_torch()
"""
    run_python(code, tmp_path)


def test_threads_may_make_their_first_call_at_once(run, tmp_path):
    code = f"""
import faulthandler, sys, threading
import numpy as np
from datatools.models.prediction import load_detector
faulthandler.dump_traceback_later(120, exit=True)
forward = load_detector({str(models.export(run, "openvino").file)!r}).forward
together, outputs = threading.Barrier(8), []
def call():
    together.wait()
    outputs.append(forward(np.zeros((1, 3, 64, 64), np.float32)))
sys.setswitchinterval(1e-5)
threads = [threading.Thread(target=call) for _ in range(8)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
assert len(outputs) == 8 and all((output == outputs[0]).all() for output in outputs)
"""
    run_python(code, tmp_path)
