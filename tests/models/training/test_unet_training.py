import shutil

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from labelme_samples import index_findings
from unet_samples import FAST_SETTINGS, write_photos

import datatools
from datatools import DatatoolsError, UsageError, models
from datatools.models.nets.backbones import find_backbone
from datatools.models.nets.depthwise import run_depthwise_in_fp32
from datatools.models.nets.model_file import read_model
from datatools.models.nets.unet import UNet, load_unet
from datatools.models.training import trainer

pytestmark = pytest.mark.slow


def build_unet(encoder, classes=("a", "b"), decoder=(8, 8, 8)):
    return UNet({"unet": {"decoder": list(decoder)}, "pretrained": encoder}, classes, "test")


@pytest.fixture
def train(wall_dataset, backbone, tmp_path):
    def run_training(out="new", data=wall_dataset, backbone=backbone, weights=None, **settings):
        options = {"backbone": backbone, "weights": weights, "out": tmp_path / out}
        return models.train("unet", data, settings=FAST_SETTINGS | settings, **options)

    return run_training


def test_it_learns_both_classes_from_random_weights(unet_training):
    assert unet_training.classes["crack"].f1 > 0.9 and unet_training.classes["rust"].iou > 0.8
    card = models.read_card(unet_training.run)
    assert (card.task, card.architecture["pretrained"]) == ("segment", "test_efficientnet")
    assert len((unet_training.run / "results.csv").read_bytes().splitlines()) == 13


@pytest.mark.parametrize("encoder", ["test_efficientnet", "test_resnet", "test_convnext"])
@pytest.mark.parametrize("decoder", [(8, 8, 8), (8, 8, 8, 8)])
def test_encoder_gives_full_resolution_without_unused_layers(encoder, decoder):
    unet = build_unet(encoder, decoder=decoder)
    logits = unet(torch.rand(2, 3, 64, 96))
    logits.sum().backward()
    assert logits.shape == (2, 2, 64, 96)
    assert all(parameter.grad is not None for parameter in unet.parameters())


def test_the_encoder_starts_as_the_backbone(backbone):
    unet, published = build_unet("test_efficientnet"), safetensors.torch.load_file(backbone)
    unet.load_backbone(find_backbone(backbone))
    assert all(w.equal(published[name]) for name, w in unet.encoder.model.state_dict().items())


def test_fp32_depthwise_does_not_change_outputs():
    unet, images = build_unet("test_efficientnet").eval(), torch.rand(1, 3, 64, 64)
    expected = unet(images)
    run_depthwise_in_fp32(unet)
    assert unet(images).equal(expected)


def test_resumed_run_matches_an_uninterrupted_one(train, tmp_path, monkeypatch):
    uninterrupted = train("whole", epochs=2)

    def write_and_interrupt(run, checkpoint, write=trainer.write_checkpoint):
        write(run, checkpoint)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "write_checkpoint", write_and_interrupt)
        train("broken", epochs=2)
    resumed = models.train(resume=tmp_path / "broken")
    assert (resumed.epochs, resumed.metrics) == (2, uninterrupted.metrics)
    np.testing.assert_equal(read_model(resumed.run)[0], read_model(uninterrupted.run)[0])


def test_a_time_limit_ends_the_run_with_a_scored_model(train):
    result = train(epochs=1000, minutes=0.001)
    assert result.epochs == 1 and result.metrics.f1 is not None and result.model_file.is_file()


def test_initial_weights_transfer_encoder_and_class_rows(train, unet_training):
    result = train(backbone=None, weights=unet_training.run, lr0=1e-4)
    assert "100%" in index_findings(result)["weights"].message and result.metrics.f1 > 0.85
    old = load_unet(unet_training.run)
    new = build_unet("test_efficientnet", ["pit", "rust", "crack"], (48, 32, 16)).eval()
    new.transfer_from(old)
    images = torch.rand(1, 3, 32, 32)
    torch.testing.assert_close(new(images)[:, [2, 1]], old(images))
    other = build_unet("test_resnet")
    other.transfer_from(old)
    assert not other.mean.equal(old.mean)


def test_box_only_data_is_rejected_and_mixed_data_warns(train, wall_dataset, tmp_path):
    boxes = write_photos(tmp_path / "boxes", range(100, 110), boxes=True)
    datatools.convert(boxes, tmp_path / "boxed")
    with pytest.raises(DatatoolsError, match="boxes alone"):
        train(data=tmp_path / "boxed")
    assert not (tmp_path / "new").exists()
    mixed = shutil.copytree(wall_dataset, tmp_path / "mixed")
    datatools.convert(boxes, mixed)
    findings = index_findings(train(data=mixed, mosaic=0.5))
    assert {"p10" in file for file in findings["boxes-without-outlines"].files} == {True}
    assert "mosaic" in findings["settings-unused"].message


def test_invalid_options_are_rejected_before_the_run(train, tmp_path):
    file = tmp_path / "test_vit.safetensors"
    safetensors.torch.save_file(timm.create_model("test_vit").state_dict(), file)
    with pytest.raises(DatatoolsError, match="convolutional --backbone"):
        train(backbone=file)
    with pytest.raises(UsageError, match="optimizer"):
        train(optimizer="SGD")
    with pytest.raises(DatatoolsError, match="GB"):
        train(imgsz=8192, batch=10_000, amp=False)
    assert not (tmp_path / "new").exists()
