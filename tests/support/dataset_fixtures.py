import pytest
from labelme_samples import write_labelled_photos

import datatools


@pytest.fixture
def source(tmp_path):
    return tmp_path / "labelme"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def dataset(source, output_directory):
    """A converted dataset of twenty photos."""
    datatools.convert(write_labelled_photos(source, 20), output_directory)
    return output_directory


@pytest.fixture
def augmented_dataset(dataset):
    datatools.augment(dataset, factor=3)
    datatools.split(dataset)
    return dataset
