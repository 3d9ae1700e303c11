import shutil

import pytest
from detector_samples import FAST_SETTINGS, TINY_CONFIG, write_photos, write_yaml

import datatools
from datatools import models


@pytest.fixture(scope="session")
def testbed(tmp_path_factory):
    """A directory with labelled photos, their split and augmented dataset, and a trained run."""
    root = tmp_path_factory.mktemp("bench")
    write_photos(root / "photos", range(48))
    datatools.convert(root / "photos", root / "data")
    datatools.split(root / "data", ratio="2:1:1")
    config = write_yaml(root / "tiny.yaml", TINY_CONFIG)
    models.train(config, root / "data", out=root / "run", settings=FAST_SETTINGS | {"epochs": 30})
    datatools.augment(root / "data")
    return root


@pytest.fixture
def run(testbed, tmp_path):
    """A copy, since `eval` writes thresholds into it."""
    return shutil.copytree(testbed / "run", tmp_path / "run")


@pytest.fixture
def data(testbed, tmp_path):
    return shutil.copytree(testbed / "data", tmp_path / "data")
