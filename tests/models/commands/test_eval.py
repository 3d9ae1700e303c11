import json
import re
import shutil
from itertools import product

import cv2
import pytest
from detector_samples import FAST_SETTINGS, compute_coco_maps, generate_objects, render_photo, write_photos
from labelme_samples import index_findings, read_splits, snapshot_files, write_labelme
from qa_samples import make_concrete
from typer.testing import CliRunner

import datatools
from datatools import DatatoolsError, UsageError, models
from datatools.cli.app import app

pytestmark = pytest.mark.slow


def read_split_photos(data, split):
    with datatools.open_dataset(data) as opened:
        return opened.dataset.photos().subset(split).samples


def test_scores_test_photos_and_variants_separately(testbed, run):
    before = snapshot_files(testbed / "data")
    result = models.eval(run, testbed / "data")
    assert (result.split, result.overall.images, result.overall.labels) == ("test", 12, 24)
    assert result.overall.map50.value > 0.8
    score = result.overall.map50_95
    assert score.low < score.value < score.high
    assert set(result.variants) == {"exposure", "dark", "noise", "sharp"}
    assert result.with_seen is None
    assert models.read_card(run).thresholds == result.thresholds
    page = result.report.read_text(encoding="utf-8")
    assert f"[{score.low:.3f}, {score.high:.3f}]" in page and "<svg" in page
    assert snapshot_files(testbed / "data") == before
    assert models.eval(run, testbed / "data", with_variants=True).overall.images == 60


def test_real_predictions_score_as_in_pycocotools(testbed, run, tmp_path):
    saved = tmp_path / "results.json"
    actual = models.eval(run, testbed / "data", with_variants=True, save_predictions=saved).overall
    datatools.convert(testbed / "data", tmp_path / "coco", to="coco")
    truth = tmp_path / "coco/annotations/instances_test.json"
    expected = compute_coco_maps(truth, str(saved))
    assert (actual.map50.value, actual.map50_95.value) == pytest.approx(expected, abs=0.001)
    reloaded = models.eval(data=testbed / "data", predictions=saved, with_variants=True).overall
    assert reloaded.map50_95 == actual.map50_95


def test_thresholds_for_a_recall_survive_a_plain_eval(testbed, run):
    chosen = models.eval(run, testbed / "data", split="val", recall=0.5)
    assert all(0.5 <= scores.recall.value < 0.7 for scores in chosen.classes.values())
    assert "scored-on-val" in index_findings(chosen)
    plain = models.eval(run, testbed / "data")
    assert not plain.thresholds_kept
    assert models.read_card(run).thresholds == chosen.thresholds != plain.thresholds
    models.eval(run, testbed / "data", keep=True)
    assert models.read_card(run).thresholds == plain.thresholds


def test_leaked_photos_are_excluded_after_a_new_split(testbed, run, data):
    datatools.split(data, ratio="1:1:2", seed=7)
    old, test = read_splits(testbed / "data"), read_split_photos(data, "test")
    leaked = {s.file for s in test if old[s.name] != "test"}
    result = models.eval(run, data)
    assert leaked and set(index_findings(result)["seen-in-training"].files) == leaked
    assert (result.overall.images, result.with_seen.images) == (len(test) - len(leaked), len(test))


def test_duplicate_is_detected_without_the_training_dataset(testbed, run, tmp_path):
    new = write_photos(tmp_path / "new", range(100, 104))
    (run / "run.json").unlink()  # It holds the dataset's path.
    number = int(read_split_photos(testbed / "data", "train")[0].name[1:])
    render_photo(number).point(lambda value: value * 0.9).save(new / "copy.jpg", quality=85)
    write_labelme(new / "copy.json", generate_objects(number))
    result = models.eval(run, new)
    assert index_findings(result)["seen-in-training"].files == ("copy.jpg",)
    assert (result.overall.images, result.thresholds_from) == (4, "default")
    assert not models.read_card(run).thresholds


def test_refuses_to_score_only_training_photos(testbed, run, tmp_path):
    numbers = [int(s.name[1:]) for s in read_split_photos(testbed / "data", "train")]
    with pytest.raises(DatatoolsError, match="no val photos"):
        models.eval(run, write_photos(tmp_path / "old", numbers))


def test_finds_the_split_that_a_run_made_itself(testbed, tmp_path):
    settings = FAST_SETTINGS | {"epochs": 1}
    trained = models.train(testbed / "tiny.yaml", testbed / "photos", out=tmp_path / "run", settings=settings)
    test = json.loads((trained.run / "split.json").read_bytes())["test"]
    result = models.eval(trained.run, testbed / "photos")
    assert (result.split, result.overall.images, result.with_seen) == ("test", len(test), None)


def test_missing_test_split_scores_val_with_a_warning(run, data):
    for kind in ("images", "labels"):
        shutil.rmtree(data / kind / "test")
    result = models.eval(run, data)
    assert result.split == "val"
    assert "optimistic" in index_findings(result)["scored-on-val"].message


def test_classes_are_matched_by_name(run, tmp_path):
    new = write_photos(tmp_path / "new", range(100, 106))
    (tmp_path / "order.txt").write_text("nut\nbolt\n", encoding="utf-8")
    datatools.convert(new, tmp_path / "turned", classes=tmp_path / "order.txt")
    assert models.eval(run, tmp_path / "turned").classes == models.eval(run, new).classes
    write_labelme(new / "p100.json", [("crack", 5, 5, 30, 30)])
    with pytest.raises(DatatoolsError, match="Only the dataset has 'crack'"):
        models.eval(run, new)


def test_report_escapes_class_names(tmp_path):
    name = "<img src=x onerror=alert(1)>"
    write_photos(tmp_path / "new", [1])
    write_labelme(tmp_path / "new/p001.json", [(name, 5, 5, 30, 30)])
    results = [{"image_id": "p001", "category_id": 1, "bbox": [40, 5, 25, 25], "score": 0.9}]
    (tmp_path / "r.json").write_text(json.dumps(results), encoding="utf-8")
    result = models.eval(data=tmp_path / "new", predictions=tmp_path / "r.json")
    page = result.report.read_text(encoding="utf-8")
    assert name not in page and "&lt;img src=x" in page
    assert "not found" in page and "no label here" in page


def test_command_line(testbed, run):
    arguments = ["eval", str(run), "--data", str(testbed / "data")]
    printed = json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)
    assert f"{printed['overall']['map50']['value']:.3f} [" in CliRunner().invoke(app, arguments).stdout


@pytest.mark.parametrize("options", [{"recall": 95}, {"split": "train"}, {"imgsz": "100"}])
def test_invalid_options_raise_usage_error(testbed, run, options):
    with pytest.raises(UsageError):
        models.eval(run, testbed / "data", **options)


def test_data_defaults_to_the_training_dataset(testbed, tmp_path, monkeypatch):
    for name in ("data", "run"):  # run.json holds the relative path between them.
        shutil.copytree(testbed / name, tmp_path / "moved" / name)
    monkeypatch.chdir(tmp_path / "moved/run")
    assert models.eval(".").data == (tmp_path / "moved/data").resolve()
    (tmp_path / "moved/run/run.json").unlink()
    with pytest.raises(UsageError, match="--data"):
        models.eval(".")


def write_labelled_image(file, pixels, box):
    write_labelme(file, [("hole", *box)], pixels.shape[1::-1])
    cv2.imwrite(str(file.with_suffix(".jpg")), pixels)


def train_one_epoch(bench, data, output_directory):
    return models.train(bench / "tiny.yaml", data, out=output_directory, settings=FAST_SETTINGS | {"epochs": 1}).run


@pytest.mark.parametrize("photo_count", [20, 100])
def test_fixed_camera_photos_are_scored_but_duplicates_are_not(testbed, tmp_path, photo_count):
    background, new = cv2.resize(make_concrete(0), (512, 384)), tmp_path / "next-week"
    for number in range(photo_count + 12):
        x, y = 30 + 40 * (number % 12), 30 + 36 * (number // 12)
        file = (tmp_path / "labelme" if number < photo_count else new) / f"{number}.json"
        write_labelled_image(file, cv2.circle(background.copy(), (x, y), 5, 60, -1), (x - 9, y - 9, x + 9, y + 9))
    datatools.convert(tmp_path / "labelme", data := tmp_path / "data")
    run = train_one_epoch(testbed, data, tmp_path / "run")
    assert models.eval(run, data).with_seen is None
    trained = cv2.imread(read_split_photos(data, "train")[0].path)
    write_labelled_image(new / "copy.json", cv2.convertScaleAbs(trained, alpha=0.8), (5, 5, 30, 30))
    for _ in ("with the training photos on the disk", "and without"):
        result = models.eval(run, new)
        assert (result.overall.images, result.overall.scenes) == (12, 12)
        assert index_findings(result)["seen-in-training"].files == ("copy.jpg",)
        shutil.rmtree(data, ignore_errors=True)


def test_another_view_of_a_training_scene_is_not_scored(testbed, tmp_path):
    walls = [make_concrete(number, 320, 192) for number in range(15)]
    for number, wall in enumerate(walls[:12]):
        write_labelled_image(tmp_path / f"labelme/wall {number}.json", wall[:, :224], (5, 5, 60, 60))
    datatools.convert(tmp_path / "labelme", data := tmp_path / "data")
    run, new = train_one_epoch(testbed, data, tmp_path / "run"), tmp_path / "new"
    for split in ("train", "val"):
        wall = walls[int(read_split_photos(data, split)[0].name.split()[1])]
        write_labelled_image(new / f"beside {split}.json", wall[:, 96:], (5, 5, 60, 60))
    for name, wall in zip("abc", walls[12:], strict=True):
        write_labelled_image(new / f"{name}.json", wall[:, 96:], (5, 5, 60, 60))
    for _ in ("with the training photos on the disk", "and without"):
        result = models.eval(run, new)
        assert index_findings(result)["seen-in-training"].files == ("beside train.jpg",)
        assert result.overall.images == 4
        shutil.rmtree(data, ignore_errors=True)


def test_duplicate_photos_do_not_narrow_the_intervals(run, tmp_path):
    new = write_photos(tmp_path / "new", range(100, 112))
    original = models.eval(run, new).overall
    for number, quality in product(range(100, 112), (96, 97, 98)):
        render_photo(number).save(new / f"{quality}-{number}.jpg", quality=quality)
        write_labelme(new / f"{quality}-{number}.json", generate_objects(number))
    fourfold = models.eval(run, new).overall
    assert (fourfold.images, fourfold.scenes) == (48, 12)
    widths = [scores.map50_95.high - scores.map50_95.low for scores in (original, fourfold)]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)


def test_too_few_scenes_give_a_note_instead_of_an_interval(run, tmp_path):
    arguments = ["eval", str(run), "--data", str(write_photos(tmp_path / "new", range(100, 105)))]
    printed = CliRunner().invoke(app, arguments).stdout
    for text in (printed, (run / "eval-test.html").read_text(encoding="utf-8")):
        assert "Too few scenes for an interval: 5" in text and not re.search(r"\[\d\.", text)
    assert json.loads(CliRunner().invoke(app, [*arguments, "--json"]).stdout)["overall"]["f1"]["low"] is None


def test_other_data_does_not_overwrite_saved_thresholds(testbed, run, tmp_path):
    saved = models.eval(run, testbed / "data").thresholds
    datatools.convert(write_photos(tmp_path / "new", range(100, 120)), other := tmp_path / "other")
    datatools.split(other)
    for recall in (None, 0.5):
        result = models.eval(run, other, recall=recall)
        assert result.thresholds != saved == models.read_card(run).thresholds
        assert "--keep" in index_findings(result)["thresholds-not-kept"].message
    assert models.eval(run, other, keep=True).thresholds == models.read_card(run).thresholds


def test_training_reports_what_eval_gives_on_val(testbed, run):
    trained, scored = models.train(resume=run), models.eval(run, testbed / "data", split="val")
    for actual, reference in ((trained.metrics, scored.overall), (trained.classes["nut"], scored.classes["nut"])):
        expected = {key: getattr(reference, key).value for key in vars(actual)}
        assert vars(actual) == pytest.approx(expected, abs=1e-3)


def test_unchecked_prelabels_are_not_ground_truth(run, tmp_path):
    photos = write_photos(tmp_path / "photos", range(100, 104))
    write_photos(photos, range(104, 107), labelled=False)
    models.predict(run, photos, photos, conf=0.1, previews=False)
    datatools.convert(photos, tmp_path / "data", trust_guesses=True)
    result = models.eval(run, tmp_path / "data")
    assert (result.overall.images, len(index_findings(result)["guesses-not-scored"].files)) == (4, 3)
    assert models.eval(run, photos).overall.images == 4
