"""A trained U-Net in eval, predict, export, compare and qa."""

import json
import shutil

import cv2
import numpy as np
import pytest
from typer.testing import CliRunner
from unet_samples import CRACK, FAST_SETTINGS, RUST, rasterize_objects, render_wall, write_photos

import datatools
from datatools import DatatoolsError, UsageError, models
from datatools.cli.app import app
from datatools.core.dataset import Sample
from datatools.models.evaluation.segmentation.evaluator import count_pixels
from datatools.models.evaluation.segmentation.metrics import compute_pixel_metrics
from datatools.models.prediction import load_detector

pytestmark = pytest.mark.slow


def test_eval_matches_predict_and_saves_val_thresholds(unet, wall_dataset):
    result = models.eval(unet, wall_dataset)
    f1 = result.overall.f1
    assert f1.low < f1.value <= f1.high and f1.value > 0.9
    assert result.thresholds_from == "val" and models.read_card(unet).thresholds == result.thresholds
    model = load_detector(unet)
    with datatools.open_dataset(wall_dataset) as opened:
        test = opened.dataset.subset("test").samples
        pairs = zip(test, model(test).samples, strict=True)
        ious = compute_pixel_metrics(sum(count_pixels(truth, predicted, 2) for truth, predicted in pairs))["iou"]
    assert [scores.iou.value for scores in result.classes.values()] == pytest.approx(ious)


def test_classes_are_matched_by_name(unet, wall_dataset, tmp_path):
    (tmp_path / "order.txt").write_bytes(b"rust\ncrack\n")
    datatools.convert(wall_dataset, tmp_path / "swapped", classes=tmp_path / "order.txt")
    original, swapped = (models.eval(unet, data, keep=False) for data in (wall_dataset, tmp_path / "swapped"))
    assert list(swapped.classes) == ["rust", "crack"] and swapped.thresholds == original.thresholds
    assert swapped.classes["crack"].iou.value == original.classes["crack"].iou.value


def test_the_page_and_qa_show_a_missing_label(unet_training, tmp_path):
    unet, photos = unet_training.run, write_photos(tmp_path / "photos", range(200, 204))
    document = json.loads((photos / "p201.json").read_bytes())
    del document["shapes"][1]
    (photos / "p201.json").write_bytes(json.dumps(document).encode())
    datatools.convert(photos, data := tmp_path / "data")
    result = CliRunner().invoke(app, ["eval", str(unet), "--data", str(data), "--no-keep"])
    assert result.exit_code == 0 and "IoU" in result.output
    page = (unet / "eval-test.html").read_bytes().decode()
    assert "pixels · p201" in page.partition("<h2>False alarms")[2] and str(tmp_path) not in page
    checked = datatools.qa(data, report=tmp_path / "qa.html", detector=load_detector(unet))
    label_errors = [f for f in checked.findings if f.kind.startswith("likely-")]
    assert [(f.kind, "p201" in f.files[0]) for f in label_errors] == [("likely-missing-label", True)]


def test_eval_refuses_boxes(unet, tmp_path):
    (tmp_path / "names.txt").write_bytes(b"crack\nrust\n")
    boxes = write_photos(tmp_path / "boxes", range(100, 103), boxes=True)
    datatools.convert(boxes, tmp_path / "data", classes=tmp_path / "names.txt")
    with pytest.raises(DatatoolsError, match="boxes alone"):
        models.eval(unet, tmp_path / "data")


def test_instances_span_windows_and_keep_holes(unet, tmp_path):
    pixels = np.tile(render_wall(0), (7, 10, 1))
    cv2.line(pixels, (20, 30), (1250, 640), CRACK, 2)
    cv2.circle(pixels, (440, 500), 40, RUST, 20)
    (tmp_path / "photos").mkdir()
    cv2.imwrite(str(tmp_path / "photos/large.png"), pixels)
    assert models.predict(unet, tmp_path / "photos", tmp_path / "out").counts == {"crack": 1, "rust": 1}
    predicted, _ = load_detector(unet).predict_image(Sample("large", 1280, 672), pixels)
    crack, rust = (rasterize_objects(predicted.objects, 1280, 672)[n] for n in np.argsort(predicted.class_ids))
    assert crack.any(axis=0)[25:1245].all() and rust[500, 480] and not rust[500, 440]
    datatools.convert(tmp_path / "out", tmp_path / "data", trust_guesses=True)
    with datatools.open_dataset(tmp_path / "data") as opened:
        assert opened.dataset.names == ("crack", "rust")
        counts = count_pixels(opened.dataset.samples[0], predicted, 2)
    assert compute_pixel_metrics(counts)["iou"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("kind", "dynamic"), [("onnx", None), ("openvino", None), ("torchscript", None), ("onnx", False)]
)
def test_an_export_scores_as_its_source(unet, wall_dataset, kind, dynamic):
    expected = models.eval(unet, wall_dataset, split="val").overall.iou.value
    export = models.export(unet, kind, dynamic=dynamic, imgsz="128x96")
    assert export.difference.scores < 1e-3
    scored = models.eval(export.file, wall_dataset, split="val")
    assert scored.overall.iou.value == pytest.approx(expected, abs=0.002)


def test_ultralytics_rejects_a_unet(unet):
    from ultralytics import YOLO

    with pytest.raises(UsageError, match="U-Net"):
        models.load(unet)
    with pytest.raises(NotImplementedError):
        YOLO(models.export(unet).file).predict(render_wall(0))


def test_compare_ranks_u_nets_by_pixels_and_does_not_mix_kinds(unet, wall_dataset, backbone, tmp_path):
    weak_run = tmp_path / "poor"
    models.train("unet", wall_dataset, backbone=backbone, out=weak_run, settings=FAST_SETTINGS | {"lr0": 1e-5})
    result = models.compare([unet, weak_run], wall_dataset, out=tmp_path / "table")
    assert result.rows[1].verdict == "worse" and "F1" in result.conclusions[0]
    assert list(result.rows[0].metrics) == ["precision", "recall", "f1", "iou"]
    assert "IoU" in result.markdown.read_text("utf-8")
    shutil.rmtree(tmp_path / "table")
    with pytest.raises(UsageError, match="U-Nets with U-Nets"):
        models.compare([unet, "mbav"], wall_dataset, out=tmp_path / "table")
    assert not (tmp_path / "table").exists()
