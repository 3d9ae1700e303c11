import shutil

import pytest
from unet_samples import FAST_SETTINGS, write_photos

import datatools
from datatools import models


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    import safetensors.torch  # Every test run loads this module, and these are slow to import.
    import timm
    import torch

    torch.manual_seed(0)
    file = tmp_path_factory.mktemp("backbone") / "test_efficientnet.safetensors"
    safetensors.torch.save_file(timm.create_model("test_efficientnet").state_dict(), file)
    return file


@pytest.fixture(scope="session")
def wall_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("walls")
    datatools.convert(write_photos(root / "photos", range(28)), root / "data")
    datatools.split(root / "data", ratio="3:1:3")
    return root / "data"


@pytest.fixture(scope="session")
def unet_training(wall_dataset, backbone):
    settings = FAST_SETTINGS | {"epochs": 12, "val": False}
    return models.train("unet", wall_dataset, backbone=backbone, out=wall_dataset.parent / "run", settings=settings)


@pytest.fixture
def unet(unet_training, tmp_path):
    """A copy, since `eval` writes thresholds into it."""
    return shutil.copytree(unet_training.run, tmp_path / "run")
