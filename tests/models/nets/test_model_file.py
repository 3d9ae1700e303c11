import shutil
from pathlib import Path

import msgspec
import numpy as np
import pytest
import safetensors.numpy
import torch
from repository_paths import FIXTURES
from tiny_models import CLASSES, write_yolo
from ultralytics import YOLO

from datatools import models
from datatools.core.errors import DatatoolsError
from datatools.models.nets.model_file import FORMAT_VERSION, read_model, write_model, write_thresholds
from datatools.models.prediction import load_detector

# Every block in format version 1, in 16 bits to keep it small. Never regenerate it.
VERSION_1 = FIXTURES / "version-1.safetensors"


@pytest.fixture
def file(tmp_path):
    return Path(shutil.copy(VERSION_1, tmp_path / "model.safetensors"))


def test_version_1_file_outputs_are_unchanged():
    detector = models.load(VERSION_1)
    assert isinstance(detector, YOLO)
    assert (detector.names, detector.card.format_version) == (dict(enumerate(CLASSES)), 1)
    image = torch.arange(3 * 64 * 96).sin().reshape(1, 3, 64, 96).abs()
    with torch.no_grad():
        actual = detector.model(image)[0][0, :, 40].tolist()
    assert actual == pytest.approx([36.7481, 27.8909, 23.6654, 22.0312, 0.0168761, 0.018512], rel=1e-4)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("version-2", [36.90630, 29.58486, 25.67356, 21.83340, 0.0401495, 0.0045735]),
        ("version-2-unet", [0.0414912, 0.0231405]),
    ],
)
def test_version_2_file_outputs_are_unchanged(name, expected):
    """A tiled detector on a timm backbone, and a U-Net. Never regenerate these files."""
    model = load_detector(VERSION_1.with_stem(name), device="cpu")
    image = np.abs(np.sin(np.arange(3 * 64 * 96, dtype=np.float32))).reshape(1, 3, 64, 96)
    actual = model.forward(image).reshape(len(expected), -1)[:, 40]
    assert model.card.format_version == 2 and actual == pytest.approx(expected, rel=1e-3)
    if name == "version-2":
        assert (model.card.tile, model.card.iou, list(model.card.unsure)) == (64, 0.5, CLASSES)


def test_new_thresholds_change_nothing_else_but_drop_the_path(file):
    write_thresholds(file.parent, {"hole": np.float32(0.5)}, recall=0.95)
    (weights, card), (old_weights, old) = read_model(file), read_model(VERSION_1)
    changes = {"thresholds": {"hole": 0.5}, "thresholds_recall": 0.95, "data": ""}
    assert old.data and card == msgspec.structs.replace(old, **changes)
    np.testing.assert_equal(weights, old_weights)
    assert list(file.parent.iterdir()) == [file]


def rewrite_card(file, **changes):
    weights, card = read_model(file)
    write_model(file, weights, msgspec.structs.replace(card, **changes))


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda f: rewrite_card(f, format_version=FORMAT_VERSION + 1, classes=7), "Update datatools"),
        (lambda f: rewrite_card(f, classes=7), "is corrupt"),
        (lambda f: rewrite_card(f, classes=["one"]), "do not fit"),
        (
            lambda f: rewrite_card(f, architecture=read_model(f)[1].architecture | {"activation": "exit()"}),
            "not allowed",
        ),
        (lambda f: f.write_bytes(f.read_bytes()[:-100]), "truncated or corrupt"),
        (lambda f: f.write_bytes(b""), "truncated or corrupt"),
        (lambda f: safetensors.numpy.save_file({"a": np.zeros(1)}, f), "not written by datatools"),
    ],
)
def test_invalid_file_error_names_the_cause(corrupt, cause, file):
    corrupt(file)
    with pytest.raises(DatatoolsError, match=rf"model\.safetensors.*{cause}"):
        models.load(file)


@pytest.mark.slow
def test_fine_tuning_through_ultralytics_starts_from_the_loaded_weights(file, tmp_path):
    detector, starts = models.load(file), []
    detector.add_callback(
        "on_train_start", lambda trainer: starts.append({k: v.clone() for k, v in trainer.model.state_dict().items()})
    )
    data = write_yolo(tmp_path / "data") / "data.yaml"
    detector.train(data=str(data), epochs=1, batch=4, device="cpu", plots=False, project=tmp_path)
    np.testing.assert_equal({k: v.numpy() for k, v in starts[0].items()}, read_model(file)[0])
