import csv
import json
import pickle

import numpy as np
import pytest
from detector_samples import generate_objects, make_sample, render_photo, write_photos
from labelme_samples import index_findings, make_image, read_boxes, snapshot_files
from PIL import Image
from typer.testing import CliRunner

import datatools
from datatools import UsageError, models
from datatools.cli.app import app
from datatools.core.boxes import compute_box_iou
from datatools.io.csv_writer import write_csv
from datatools.models.prediction.preprocessing import trim_input_size
from datatools.report.drawing import draw_predictions

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def model(testbed, tmp_path_factory):
    file = tmp_path_factory.mktemp("tuned") / "model.safetensors"
    file.write_bytes((testbed / "run/model.safetensors").read_bytes())
    models.eval(file, testbed / "data")
    return file


def read_csv(path):
    return list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))


def compute_recall(predicted, expected):
    hits = [
        any(f[0] == name and compute_box_iou(np.array([f[1:]]), np.array([box], float)) > 0.5 for f in predicted)
        for name, *box in expected
    ]
    return np.mean(hits)


def test_prelabels_round_trip_through_convert(model, tmp_path):
    source, output_directory = tmp_path / "photos", tmp_path / "out"
    files = {100: "a/x.jpg", 101: "previews/x.jpg", 102: "y.jpg", 103: "y.png", 104: "裂缝 1.JPG"}
    for number, file in files.items():
        (source / file).parent.mkdir(parents=True, exist_ok=True)
        render_photo(number).save(source / file)
    exif = Image.Exif()
    exif[0x0112] = 6
    render_photo(105).transpose(Image.Transpose.ROTATE_90).save(source / "turned.jpg", exif=exif)
    files[105] = "turned.jpg"
    before = snapshot_files(source)

    result = models.predict(model, source, output_directory)
    assert snapshot_files(source) == before
    assert result.thresholds == models.read_card(model).thresholds
    assert len({p.preview for p in result.photos if p.preview.is_file()}) == 6
    assert json.loads((output_directory / "a/x.json").read_bytes())["imagePath"] == "../../photos/a/x.jpg"
    rows = [[p.file, *map(str, p.counts.values())] for p in result.photos]
    assert read_csv(result.counts_file) == [["photo", "bolt", "nut"], *rows]

    for file in output_directory.rglob("*.json"):  # as ticking the flag in labelme does
        labels = json.loads(file.read_bytes())
        assert labels["flags"] == {"checked": False}
        file.write_text(json.dumps(labels | {"flags": {"checked": True}}), encoding="utf-8")
    converted = datatools.convert(output_directory, tmp_path / "data")
    assert not [finding for finding in converted.findings if finding.severity != "note"]
    boxes = read_boxes(tmp_path / "data").values()
    assert len(boxes) == 6 and sum(map(len, boxes)) == sum(result.counts.values())
    assert all(any(compute_recall(predicted, generate_objects(n)) == 1 for predicted in boxes) for n in files)


def test_keeps_labels_and_skips_empty_and_corrupt_images(model, tmp_path):
    source = write_photos(tmp_path / "photos", [100, 101], labelled=False)
    make_image("empty").save(source / "empty.jpg")
    (source / "bad.jpg").write_bytes((source / "p100.jpg").read_bytes()[:900])
    (source / "p101.json").write_bytes(b"corrected")
    for _ in range(2):  # The second run has the first run's previews in its source.
        result = models.predict(model, source, source)
        assert [p.file for p in result.photos] == ["empty.jpg", "p100.jpg", "p101.jpg"]
    assert sorted(path.name for path in source.glob("*.json")) == ["p100.json", "p101.json"]
    assert (source / "p101.json").read_bytes() == b"corrected"
    assert index_findings(result)["nothing-found"].files == ("empty.jpg",)
    assert index_findings(result)["unreadable-image"].files == ("bad.jpg",)
    invocation = CliRunner().invoke(app, ["predict", str(model), str(source), str(source)])
    assert invocation.exit_code == 1 and "bad.jpg" in invocation.stdout


def test_does_not_overwrite_user_files(testbed, model, tmp_path):
    (tmp_path / "counts.csv").write_bytes(b"mine")
    with pytest.raises(UsageError, match="counts"):
        models.predict(model, testbed / "photos", tmp_path)
    with pytest.raises(UsageError, match="within a dataset"):
        models.predict(model, testbed / "photos", testbed / "data/images")
    assert snapshot_files(tmp_path) == {"counts.csv": b"mine"}


def test_tiles_find_what_downscaling_loses(model, tmp_path):
    mosaic, expected = Image.new("RGB", (96 * 8, 64 * 6)), []
    for index in range(48):
        left, top = 96 * (index % 8), 64 * (index // 8)
        mosaic.paste(render_photo(100 + index), (left, top))
        shift = np.array([left, top, left, top])
        expected += [(name, *(box + shift)) for name, *box in generate_objects(100 + index)]
    mosaic.save(tmp_path / "sheet.png")
    plain = models.predict(model, tmp_path / "sheet.png", tmp_path / "plain", conf=0.5)
    assert sum(plain.counts.values()) < 20 and "far-larger" in index_findings(plain)
    tiled = models.predict(model, tmp_path / "sheet.png", tmp_path / "tiled", conf=0.5, tile=True)
    shapes = json.loads(tiled.photos[0].label_file.read_bytes())["shapes"]
    predicted = [(shape["label"], *np.ravel(shape["points"])) for shape in shapes]
    assert compute_recall(predicted, expected) > 0.85 and len(predicted) < 1.2 * len(expected)


@pytest.mark.parametrize(
    ("shape", "input_size"), [((576, 1024), (640, 384)), ((4000, 3000), (512, 640)), ((1, 900), (640, 64))]
)
def test_letterbox_padding_is_trimmed(shape, input_size):
    assert trim_input_size((640, 640), shape[::-1]) == input_size


def test_boxes_are_in_the_pixels_of_a_large_photo(model, tmp_path):
    render_photo(100).resize((96 * 40, 64 * 40)).save(tmp_path / "large.jpg")
    result = models.predict(model, tmp_path / "large.jpg", tmp_path / "out")
    shapes = json.loads(result.photos[0].label_file.read_bytes())["shapes"]
    predicted = [(shape["label"], *np.ravel(shape["points"]) / 40) for shape in shapes]
    assert compute_recall(predicted, generate_objects(100)) == 1


def test_a_pickle_is_never_opened(testbed, tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "touched").touch, ()

    for name in ("best.pt", "m.safetensors", "m.torchscript", "m.onnx", "m.engine"):
        (tmp_path / name).write_bytes(pickle.dumps(Touch()))
        with pytest.raises(datatools.DatatoolsError, match=name):
            models.predict(tmp_path / name, testbed / "photos", tmp_path / "out")
    assert not (tmp_path / "touched").exists() and not (tmp_path / "out").exists()


def test_csv_escapes_formula_like_names(tmp_path):
    risky, plain = ["=1+1", "@a", "-b.jpg", "007", "3-4", "1E5"], ["12", "裂缝", "1.jpg", "a,b"]
    write_csv(tmp_path / "t.csv", [risky, plain, [-0.5]])
    assert read_csv(tmp_path / "t.csv") == [[f"'{name}" for name in risky], plain, ["-0.5"]]


def test_class_names_in_other_scripts_are_drawn():
    pixels, predicted = (np.zeros((640, 640, 3), np.uint8), make_sample([[10, 30, 60, 60]], [0], [0.5]))
    drawings = [draw_predictions(pixels, predicted, [name]).tobytes() for name in ("скол", "скоп", "class 0")]
    assert len(set(drawings)) == 3 and not pixels.any()
