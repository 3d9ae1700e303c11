"""Files that are meant for sharing contain no local paths."""

import shutil
import sys
import zipfile
from pathlib import Path

import msgspec
import pytest
import safetensors.numpy
from detector_samples import FAST_SETTINGS, write_yaml
from labelme_samples import get_label_path, read_splits

from datatools import models
from datatools.models.nets.model_file import read_model

pytestmark = pytest.mark.slow

PRIVATE_NAME = "alices-own"


@pytest.fixture
def home(testbed, tmp_path):
    for name in ("data", "run"):
        shutil.copytree(testbed / name, tmp_path / PRIVATE_NAME / name)
    return tmp_path / PRIVATE_NAME


@pytest.fixture
def old_run(home):
    """A run whose card has the paths that release 0.2.0 wrote, and none of the later fields."""
    weights, card = read_model(home / "run")
    old = msgspec.to_builtins(card) | {"data": str(home / "data"), "weights": str(home / "a.pt")}
    old["recipe"] = rf"C:\Users\{PRIVATE_NAME}\recipe.yaml"
    for key in ("commit", "own_val", "scenes"):
        del old[key]
    metadata = {"datatools": msgspec.json.encode(old).decode()}
    safetensors.numpy.save_file(weights, home / "run/model.safetensors", metadata)
    return home / "run"


def assert_no_paths(*paths):
    private_paths = (PRIVATE_NAME, sys.prefix, "site-packages", str(Path(models.__file__).parents[1]))
    for file in (file for path in paths for file in (path.iterdir() if path.is_dir() else [path])):
        contents = {"": file.read_bytes()}
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                contents |= {name: archive.read(name) for name in archive.namelist()}
        leaks = [(name, f) for name, data in contents.items() for f in private_paths if f.encode() in data]
        assert not leaks, file


def test_new_model_file_has_no_paths(testbed, home):
    options = {"recipe": write_yaml(home / "recipe.yaml", {"epochs": 1}), "weights": home / "run"}
    config = shutil.copy(testbed / "tiny.yaml", home)
    result = models.train(config, home / "data", out=home / "new", settings=FAST_SETTINGS, **options)
    assert_no_paths(result.model_file)


@pytest.mark.parametrize("kind", ["onnx", "openvino", "torchscript"])
def test_exports_of_an_old_model_have_no_paths(old_run, kind):
    assert_no_paths(models.export(old_run, kind).file)


def test_retuned_old_model_and_reports_have_no_paths(old_run, home):
    name = next(name for name, split in read_splits(home / "data").items() if split == "test")
    get_label_path(home / "data", name).write_bytes(b"9 0.5 0.5 0.2 0.2\n")
    model = shutil.copy(old_run / "model.safetensors", home)
    scored = models.eval(model, home / "data", save_predictions=home / "saved.json")
    assert scored.thresholds_kept and any(f.severity == "error" for f in scored.findings)
    assert_no_paths(Path(model), scored.report, home / "saved.json")
    compared = models.compare([old_run, home / "saved.json"], home / "data", out=home / "out")
    assert_no_paths(compared.markdown, compared.csv, compared.report)
