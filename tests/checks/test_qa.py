import json
import shutil

import cv2
import numpy as np
import pytest
from qa_samples import (
    NAMES,
    ROWS,
    add_gaussian_noise,
    add_photo,
    make_clean_dataset,
    make_concrete,
    save_image,
    write_yaml,
)
from typer.testing import CliRunner

import datatools
from datatools import Dataset, UsageError, qa
from datatools.cli.app import app
from datatools.core.objects import Objects
from datatools.io import images
from datatools.io.file_index import get_stem
from datatools.models.demonstration.synthetic import draw_slabs


@pytest.fixture
def root(tmp_path):
    return make_clean_dataset(tmp_path / "data")


def summarize_findings(result):
    """Return (kind, *file stems) for each finding, sorted."""
    return sorted((f.kind, *sorted({get_stem(file) for file in f.files})) for f in result.findings)


def test_clean_dataset_has_no_findings_and_is_not_modified(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mtimes = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    result = qa()
    assert (result.findings, result.images, result.boxes) == ([], 22, 88)
    assert result.report == tmp_path / "qa.html"
    assert "ready to use" in result.report.read_text(encoding="utf-8")
    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == mtimes


def test_one_defect_of_each_kind_is_reported_without_false_positives(root):
    write_yaml(root, (*NAMES, "dampness", "dampens", "rust"))
    extra_rows = {
        "unreadable-row": "0 .5 .5 .1 oops",
        "class-out-of-range": "9 .5 .5 .2 .2",
        "empty-box": "0 .5 .5 0 .2",
        "repeated-box": "0 .2 .2 .16 .2",
        "near-identical-boxes": "0 .202 .2 .16 .2",
        "conflicting-classes": "1 .2 .2 .16 .2",
        "out-of-frame": "0 .98 .5 .3 .2",
        "tiny-box": "0 .5 .5 .008 .01",
        "thin-box": "0 .5 .5 .4 .005",
        "size-outlier": "1 .5 .5 .9 .9",
    }
    for seed, (kind, row) in enumerate(extra_rows.items()):
        add_photo(root, "train", kind, make_concrete(seed + 100), ROWS + row)
    slanted = "0 .4 .4 .41 .4 .6 .6 .59 .6"
    add_photo(root, "train", "sparse-polygon", make_concrete(120), slanted)
    images_by_kind = {
        "blank-image": np.full((192, 256), 128, np.uint8),
        "dark-image": make_concrete(121) // 8,
        "bright-image": cv2.add(make_concrete(122), 115),
        "blurred-image": cv2.GaussianBlur(cv2.equalizeHist(make_concrete(123)), (0, 0), 3),
        "odd-size": make_concrete(124, 64, 48),
        "unreadable-image": make_concrete(125),
        "label-without-image": make_concrete(126),
        "missing-label-file": make_concrete(127),
    }
    for kind, pixels in images_by_kind.items():
        add_photo(root, "train", kind, pixels)
    truncated = root / "images/train/unreadable-image.jpg"
    truncated.write_bytes(truncated.read_bytes()[:4000])
    (root / "images/train/label-without-image.jpg").unlink()
    (root / "labels/train/missing-label-file.txt").unlink()
    add_photo(root, "train", "again", add_gaussian_noise(make_concrete((0, 0)), 5))
    add_photo(root, "train", "relabelled", make_concrete((0, 1)) * 0.8, ROWS.replace("1 .7 .7", "0 .7 .7"))
    add_photo(root, "test", "leaked", cv2.resize(make_concrete((0, 2)), (320, 240)))
    add_photo(root, "train", "retaken", cv2.circle(make_concrete((0, 3)), (128, 96), 8, 30, -1))
    for split, name, rows in (("train", "damp", "2 3"), ("val", "wet", "2 3"), ("test", "moist", "2")):
        rows = "".join(f"{row} .{3 * int(row) - 3} .5 .2 .2\n" for row in rows.split())
        add_photo(root, split, name, make_concrete(130 + len(name)), rows)

    assert summarize_findings(qa(root, report=None)) == sorted(
        [
            *((kind, kind) for kind in (*extra_rows, *images_by_kind, "sparse-polygon")),
            ("copies", "again", "train0"),
            ("copies", "relabelled", "train1"),
            ("copies-disagree", "relabelled", "train1"),
            ("copies", "leaked", "train2"),
            ("leak", "leaked", "train2"),
            ("look-alikes", "retaken", "train3"),
            ("similar-class-names", "damp", "wet"),
            ("class-missing",),  # dampens in test
            *[("class-rare",)] * 3,  # dampness in val and test, dampens in val
            ("unused-class",),
        ]
    )


def test_train_and_val_in_one_directory_is_an_error(root):
    write_yaml(root, val="images/train")
    for kind in ("split-misdirected", "train-is-val"):
        first = qa(root, report=None).findings[0]
        assert (first.kind, first.severity) == (kind, "error")
        shutil.rmtree(root / "images/val", ignore_errors=True)


def test_box_sizes_are_checked_at_the_training_size(root):
    add_photo(root, "train", "small", make_concrete(100), "0 .5 .5 .02 .02")
    assert ("tiny-box", "small") in summarize_findings(qa(root, report=None, imgsz=320))
    assert ("tiny-box", "small") not in summarize_findings(qa(root, report=None, imgsz=640))


def test_low_contrast_concrete_is_neither_blank_nor_blurred(root):
    add_photo(root, "train", "faint", cv2.convertScaleAbs(make_concrete(100), alpha=0.3, beta=110))
    assert qa(root, report=None).findings == []


def test_duplicate_labels_are_compared_after_flip_and_crop(root):
    add_photo(root, "train", "whole", make_concrete(100), "0 .3 .4 .2 .2\n1 .93 .5 .14 .2")
    mirrored_left_part = np.fliplr(make_concrete(100)[:, :205])
    add_photo(root, "train", "part", mirrored_left_part, "0 .625 .4 .25 .2")
    assert summarize_findings(qa(root, report=None)) == [("copies", "part", "whole")]
    add_photo(root, "train", "part", mirrored_left_part, "0 .3 .4 .2 .2")
    assert ("copies-disagree", "part", "whole") in summarize_findings(qa(root, report=None))


def test_split_removes_leakage_and_variants_are_not_duplicates(root, tmp_path):
    for index in range(6):
        add_photo(root, "val", f"crop{index}", make_concrete((0, index))[8:, 10:])
    output_directory = tmp_path / "out"
    datatools.convert(root, output_directory)
    datatools.augment(output_directory, factor=3)
    leaks = [f.files for f in qa(output_directory, report=None).findings if f.kind == "leak"]
    assert list(map(len, leaks)) == [6] * 6
    datatools.split(output_directory)
    findings = qa(output_directory, report=None).findings
    assert not [f for f in findings if f.kind in ("leak", "dark-image")]
    assert [len(f.files) for f in findings if f.kind == "copies"] == [2] * 6


def test_corrupt_variant_is_reported(root, tmp_path):
    output_directory = tmp_path / "out"
    datatools.convert(root, output_directory)
    datatools.augment(output_directory, factor=2)
    with datatools.open_dataset(output_directory) as opened:
        variant = next(sample for sample in opened.dataset.samples if sample.variant)
    variant.image.write_bytes(variant.image.read_bytes()[:3000] + b"\xff\xd9")
    assert summarize_findings(qa(output_directory, report=tmp_path / "qa.html")) == [("unreadable-image", variant.name)]


def test_labelme_directory_is_checked_before_conversion(tmp_path):
    slabs = tmp_path / "slabs"
    draw_slabs(slabs, 12)
    assert qa(slabs, report=None).findings == []
    save_image(slabs / "forgotten.jpg", make_concrete(0))
    result = qa(slabs, report=tmp_path / "qa.html")
    assert summarize_findings(result) == [("unlabelled-image", "forgotten")]
    assert 'aria-label="forgotten.jpg"' in result.report.read_text(encoding="utf-8")


def test_a_second_run_decodes_no_photo(root, tmp_path, monkeypatch):
    add_photo(root, "val", "leaked", np.fliplr(make_concrete((0, 2))))
    first = qa(root, report=tmp_path / "first.html")
    monkeypatch.setattr(images, "decode_image", lambda *_, **__: pytest.fail("decoded again"))
    second = qa(root, report=tmp_path / "second.html")
    assert second.findings == first.findings
    assert second.report.read_bytes() == first.report.read_bytes()


def test_report_is_written_for_a_dataset_without_usable_images(root, tmp_path):
    for label in root.rglob("*.txt"):
        label.write_text("nonsense", encoding="utf-8")
    result = qa(root, report=tmp_path / "qa.html")
    assert {finding.kind for finding in result.findings} == {"no-boxes", "unreadable-row"}
    assert result.report.exists()


def test_report_path_must_be_html(root):
    with pytest.raises(UsageError, match="HTML"):
        qa(root, report=root / "data.yaml")


def test_findings_are_returned_when_the_report_cannot_be_written(root):
    add_photo(root, "train", "dark", make_concrete(100) // 8)
    result = qa(root, report=root / "data.yaml" / "qa.html")
    assert (result.report, result.errors) == (None, 1)
    assert summarize_findings(result) == [("dark-image", "dark"), ("report-not-written",)]


def make_oracle_detector(scores):
    """Return a detector that predicts the clean labels, with the class ids reversed."""
    boxes = np.array([row.split() for row in ROWS.splitlines()], float)
    xyxy = np.hstack([boxes[:, 1:3] - boxes[:, 3:] / 2, boxes[:, 1:3] + boxes[:, 3:] / 2])
    labels = {"xyxy": xyxy * (256, 192, 256, 192), "class_ids": 1 - boxes[:, 0].astype(int)}
    return lambda samples: Dataset(
        NAMES[::-1],
        tuple(s.with_objects(Objects.from_boxes(**labels, scores=[scores.get(s.name, 0.8)] * 4)) for s in samples),
    )


def test_a_model_ranks_missing_and_wrong_labels(root, tmp_path):
    without_first = ROWS.partition("\n")[2]
    labels = {"a": without_first, "b": without_first, "unsure": without_first}
    labels |= {"wrong": "1" + ROWS[1:], "spurious": ROWS + "0 .5 .48 .15 .15"}
    for seed, (name, rows) in enumerate(labels.items()):
        add_photo(root, "train", name, make_concrete(100 + seed), rows)
    detector = make_oracle_detector({"a": 0.7, "b": 0.95, "unsure": 0.35})
    result = qa(root, report=tmp_path / "qa.html", detector=detector)
    assert [(f.kind, get_stem(f.files[0])) for f in result.findings] == [
        ("likely-wrong-class", "wrong"),
        ("likely-missing-label", "b"),
        ("likely-missing-label", "a"),
        ("likely-spurious-label", "spurious"),
    ]


def test_classes_unknown_to_the_model_are_skipped_or_rejected(root):
    write_yaml(root, ("crack", "rust"))
    assert summarize_findings(qa(root, report=None, detector=make_oracle_detector({}))) == [("class-not-in-model",)]
    write_yaml(root, ("hole", "rust"))
    with pytest.raises(UsageError, match="not the dataset's"):
        qa(root, report=None, detector=make_oracle_detector({}))


def test_fail_on_sets_the_exit_code(root, tmp_path):
    def run_qa(*options):
        arguments = ["qa", "--data", str(root), "--report", str(tmp_path / "qa.html"), *options]
        return CliRunner().invoke(app, arguments)

    assert run_qa("--fail-on", "warning").exit_code == 0
    add_photo(root, "train", "dark", make_concrete(100) // 8)
    assert (run_qa().exit_code, run_qa("--fail-on", "warning").exit_code) == (0, 1)
    assert run_qa("--fail-on", "never").exit_code == 2
    for kind, suffix in (("images", "jpg"), ("labels", "txt")):
        shutil.copy(root / kind / f"train/train0.{suffix}", root / kind / f"val/twin.{suffix}")
    result = run_qa("--json")
    leak = json.loads(result.stdout)["findings"][0]
    assert (result.exit_code, leak["kind"], leak["severity"]) == (1, "leak", "error")
    assert leak["files"] == ["images/train/train0.jpg", "images/val/twin.jpg"]


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_degenerate_images_and_boxes_do_not_crash(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(80):
        height, width = rng.choice([10, 11, 17, 64, 700], 2)
        pixels = make_concrete(index // 2, width, height)
        if index % 4 == 1:
            pixels = np.where(np.indices(pixels.shape)[index % 8 // 4] % 2, 0, 255)
        if index % 3 == 1:
            bar = height * 3 // 8
            pixels[:bar] = pixels[-bar:] = 0
        rows = "".join("0 {} {} {} {}\n".format(*rng.choice([0, 0.003, 0.5, 1], 4)) for _ in range(6))
        add_photo(tmp_path, "train", f"odd{index}", pixels, rows)
    write_yaml(tmp_path)
    result = qa(tmp_path, report=tmp_path / "qa.html")
    assert result.images > 60
    assert "odd-size" in {finding.kind for finding in result.findings}
