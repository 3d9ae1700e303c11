"""Text and HTML representations of results, datasets and samples."""

import copy
import pickle
import runpy
from pathlib import Path
from typing import get_type_hints
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from labelme_samples import BOLT, NUT, make_shape, read_class_names, write_labelled_photo, write_labelled_photos
from repository_paths import ROOT

import datatools
from datatools import models
from datatools.commands.augment import AugmentResult
from datatools.core.display import Displayable
from datatools.core.findings import Finding
from datatools.models.training.run_directory import Trained

REFERENCE = runpy.run_path(str(ROOT / "docs/generate_commands.py"))
MARKUP = "<b onload='x'>&é"


@pytest.fixture
def dataset(tmp_path):
    write_labelled_photos(tmp_path / "source", 3)
    write_labelled_photo(tmp_path / "source/z.jpg", [make_shape(MARKUP, [[5, 5], [40, 9], [20, 30]])])
    datatools.convert(tmp_path / "source", tmp_path / "out", classes=["nut", "bolt", MARKUP])
    datatools.augment(tmp_path / "out", factor=2)
    with datatools.open_dataset(tmp_path / "out") as opened:
        return opened.dataset


def parse_html_repr(value):
    return ElementTree.fromstring(f"<div>{value._repr_html_()}</div>")


def test_result_repr_has_bounded_length():
    findings = [Finding(f"k{n % 40}", "warning", ("a.jpg",) * 99, MARKUP) for n in range(5000)]
    result = AugmentResult(Path("out"), 1, 0, 1, 0, [*findings, Finding("bad", "error", (), "No.")])
    assert "[1 error, 5,000 warnings]" in repr(result) and len(repr(result)) < 200
    text = "".join(parse_html_repr(result).itertext())
    assert text.index("bad") < text.index(MARKUP) and "and 31 more" in text and len(text) < 1000


def test_a_dataset_is_a_sequence_of_its_images(dataset):
    assert len(dataset) == 8 and len(dataset.photos()) == 4
    assert [image.name for image in dataset][:2] == ["p000", "p000_exposure1"]
    assert dataset[-2].name == dataset["z"].name == "z" and "z" in dataset and dataset[0] in dataset
    assert len(dataset[2:5]) == 3 and dataset[np.int64(2)].name == "p001"
    assert "photos={'all': 4}" in repr(dataset) and "'bolt': 3" in repr(dataset)
    assert repr(dataset[0]) == "NotebookSample(name='p000', width=96, height=64, split='all', objects=1)"
    assert MARKUP in "".join(parse_html_repr(dataset).itertext())
    assert pickle.loads(pickle.dumps(copy.copy(dataset[0]))).names == dataset.names


def test_objects_convert_to_a_dataframe(dataset):
    table = pd.DataFrame(dataset.photos().objects())
    rows = table[table.image == "p001"][["class", "x1", "y1", "x2", "y2"]]
    assert list(rows.itertuples(index=False, name=None)) == [BOLT, NUT]
    assert len(table) == 6 and table.score.isna().all()
    assert list(pd.DataFrame(dataset.subset("val").objects())) == list(table)


def test_sample_html_shows_image_and_labels(dataset):
    drawing = parse_html_repr(dataset.photos()["z"])
    assert drawing.find(".//image").get("href").startswith("data:image/jpeg;base64,")
    assert drawing.find(".//text").text == MARKUP
    corners = drawing.find(".//path").get("d").strip("MZ").split()
    assert set(corners) == {"37.5,37.5", "300.0,67.5", "150.0,225.0"}


def test_classes_are_given_as_a_list(dataset, tmp_path):
    assert read_class_names(tmp_path / "out") == ["nut", "bolt", MARKUP]
    for invalid in ([], ["nut", "nut "], {"nut", "bolt"}):
        with pytest.raises(datatools.UsageError, match="each class once"):
            datatools.convert(tmp_path / "source", tmp_path / "other", classes=invalid)


@pytest.mark.parametrize("command", REFERENCE["list_command_names"]())
def test_every_command_returns_a_displayable_result(command):
    function = getattr(datatools if command in datatools.__all__ else models, command)
    namespace = {**function.__globals__, "Trained": Trained}  # `train` imports it lazily
    assert issubclass(get_type_hints(function, namespace)["return"], Displayable)
