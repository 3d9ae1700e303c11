import json
import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from loopback_hub import Repo
from repository_paths import FIXTURES
from tiny_models import CLASSES, FAST_SETTINGS, write_backbone, write_yolo
from training_hooks import interrupt_at_call

from datatools import models
from datatools.core.errors import DatatoolsError, UsageError
from datatools.models.nets.backbones import find_backbone
from datatools.models.nets.detection import Network
from datatools.models.nets.model_file import read_model, write_model
from datatools.models.nets.registry import find_architecture
from datatools.models.training.trainer import Trainer

STEM = "model.0.body.conv_stem.weight"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_yolo(tmp_path / "data")


def run_training(settings=None, **options):
    return models.train("yolov8n", "data", recipe="fast", settings=FAST_SETTINGS | (settings or {}), **options)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mbav", "ned", "yolo26n", "yolov8n-p2", "yolov8n-p6"])
def test_gradients_reach_a_replaced_backbone(model):
    config = find_architecture(model)[1]
    original, replaced = (Network(t, CLASSES) for t in (config, config | {"pretrained": "test_resnet"}))
    images = torch.rand(2, 3, 128, 128)
    outputs = replaced(images)
    outputs.get("one2many", outputs)["scores"].sum().backward()
    assert all(p.grad.any() for p in replaced.pretrained.body.conv1.parameters())
    assert replaced.eval()(images)[0].shape == original.eval()(images)[0].shape


@pytest.mark.slow
def test_run_does_not_need_the_backbone_file_after_starting(tmp_path):
    file = write_backbone(tmp_path)
    initial = safetensors.torch.load(file.read_bytes())
    with interrupt_at_call(Trainer, "train_epoch", 2):
        run_training({"epochs": 2, "backbone_frozen": 2}, backbone=file, out="run")
    assert str(tmp_path) not in Path("run/run.json").read_text("utf-8")
    file.unlink()
    run = models.train(resume="run").run
    weights, card = read_model(run)
    assert (card.backbone, card.architecture["pretrained"]) == (file.name, "test_efficientnet")
    np.testing.assert_allclose(weights[STEM], initial["conv_stem.weight"], rtol=1e-5)
    trained_key = "blocks.4.0.conv_pw.weight"
    assert 0 < np.abs(weights[f"model.0.body.{trained_key}"] - initial[trained_key].numpy()).max() < 0.01
    assert models.export(run).difference.scores < 1e-3

    fine_tuned = run_training({"backbone_frozen": 2}, weights=run)
    assert any("(100%)" in finding.message for finding in fine_tuned.findings)
    np.testing.assert_allclose(read_model(fine_tuned.run)[0][STEM], weights[STEM], rtol=1e-5)


def test_a_backbone_is_downloaded_once_and_its_absence_has_a_remedy(hub, tmp_path):
    with pytest.raises(DatatoolsError, match=r"hf download owner/tiny .* --backbone backbone"):
        find_backbone("owner/tiny")
    config = {"architecture": "test_efficientnet", "pretrained_cfg": {"mean": [0.1, 0.2, 0.3]}}
    files = {"config.json": json.dumps(config).encode()}
    hub.repos["owner/tiny"] = Repo(files | {"model.safetensors": write_backbone(tmp_path).read_bytes()})
    first = find_backbone("owner/tiny")
    del hub.repos["owner/tiny"]
    assert find_backbone("owner/tiny") == first and first.mean == (0.1, 0.2, 0.3)
    copied = find_backbone(shutil.copytree(first.weights.parent, tmp_path / "backbone"))
    assert (copied.architecture, copied.mean) == (first.architecture, first.mean)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("weights.safetensors", "Cannot identify the architecture"),
        ("test_resnet.safetensors", "does not hold the weights of test_resnet"),
        ("test_efficientnet.pth", "must be a .safetensors file"),
    ],
)
def test_unidentified_or_mismatched_weights_are_rejected(name, cause, tmp_path):
    with pytest.raises(DatatoolsError, match=cause):
        run_training(backbone=write_backbone(tmp_path).rename(name))
    assert not Path("runs").exists()


def test_a_backbone_without_a_pyramid_of_maps_is_refused():
    safetensors.torch.save_model(timm.create_model("test_vit"), "test_vit.safetensors")
    with pytest.raises(DatatoolsError, match="Choose a convolutional backbone"):
        run_training(backbone="test_vit.safetensors")


def test_a_model_file_cannot_ask_for_a_download():
    weights, card = read_model(FIXTURES / "version-1.safetensors")
    config = find_architecture("yolov8n")[1] | {"pretrained": "hf-hub:owner/name"}
    write_model(Path("m.safetensors"), weights, msgspec.structs.replace(card, architecture=config))
    with pytest.raises(DatatoolsError, match="no network called"):
        models.load("m.safetensors")


def test_ultralytics_mask_networks_point_to_the_unet():
    with pytest.raises(UsageError, match="datatools train unet"):
        models.train("yolo11n-seg", "data")
