import csv
import json
import shutil

import pytest
from detector_samples import FAST_SETTINGS, TINY_CONFIG, write_photos, write_yaml
from labelme_samples import get_label_path, index_findings, read_splits
from msgspec.structs import replace
from typer.testing import CliRunner

from datatools import DatatoolsError, UsageError, models
from datatools.cli.app import app
from datatools.models.nets import papers
from datatools.models.nets.model_file import read_model, write_model
from datatools.models.training import run_directory

pytestmark = pytest.mark.slow

SHORT_SETTINGS = FAST_SETTINGS | {"epochs": 1, "batch": 8, "imgsz": 64}


@pytest.fixture
def configs(testbed, tmp_path):
    wide = TINY_CONFIG | {"head": [[-1, 1, "Conv", [32, 3]], TINY_CONFIG["head"][1]]}
    return [testbed / "tiny.yaml", write_yaml(tmp_path / "wide.yaml", wide)]


def get_run_mtimes(output_directory):
    return {file.parent: file.stat().st_mtime_ns for file in output_directory.glob("*/metrics.json")}


def test_table_combines_models_and_external_results(testbed, run, configs, tmp_path):
    external, output_directory = tmp_path / "rcnn.json", tmp_path / "out"
    expected = models.eval(run, testbed / "data", save_predictions=external).overall.map50.value
    options = {"seeds": 2, "settings": SHORT_SETTINGS, "out": output_directory}
    result = models.compare([*configs, external], testbed / "data", **options)
    tiny, wide, rcnn = result.rows
    scores = [models.eval(file, testbed / "data").overall.map50.value for file in tiny.files]
    assert tiny.metrics["map50"].mean == pytest.approx(sum(scores) / 2)
    assert tiny.metrics["map50"].sd == pytest.approx(abs(scores[0] - scores[1]) / 2**0.5)
    assert wide.costs.params > tiny.costs.params and wide.costs.gflops > tiny.costs.gflops
    delta = rcnn.differences["map50"]
    assert delta.low < delta.value == pytest.approx(expected - tiny.metrics["map50"].mean)

    records = list(csv.DictReader(result.csv.read_text(encoding="utf-8-sig").splitlines()))
    assert [record["model"] for record in records] == ["tiny", "wide", "rcnn"]
    assert float(records[2]["map50_diff"]) == pytest.approx(delta.value, abs=1e-5)
    assert f"| {delta:+.3f} |" in result.markdown.read_text(encoding="utf-8")


def test_resumes_and_reuses_only_matching_runs(data, configs, tmp_path, monkeypatch):
    output_directory = tmp_path / "out"

    def run_compare(names=configs, **changes):
        return models.compare(names, data, settings=SHORT_SETTINGS | changes, out=output_directory)

    def interrupt_wide_run(run, *rest, finish=run_directory.write_run_outputs):
        if run.name.startswith("wide"):
            raise KeyboardInterrupt
        finish(run, *rest)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(run_directory, "write_run_outputs", interrupt_wide_run)
        run_compare()
    first_mtimes = get_run_mtimes(output_directory)
    run_compare()
    assert len(first_mtimes) == 1 and first_mtimes.items() < get_run_mtimes(output_directory).items()
    run_compare(configs[:1], lr0=0.02)
    assert len(get_run_mtimes(output_directory)) == 3
    name = next(name for name, split in read_splits(data).items() if split == "train")
    get_label_path(data, name).write_bytes(b"0 0.5 0.5 0.2 0.2\n")
    run_compare(configs[:1])
    assert len(get_run_mtimes(output_directory)) == 4


def test_table_includes_published_metrics(testbed, configs, tmp_path, monkeypatch):
    paper = papers.PAPERS["mbav"]
    rows = dict(zip(map(str, configs), (paper.rows["yolov8n"], paper.rows["mbav"]), strict=True))
    monkeypatch.setitem(papers.PAPERS, "mbav", papers.Paper(paper.title, 5, paper.ratio, rows))
    arguments = ["compare", "--paper", "mbav", "--data", testbed / "data", "--out", tmp_path / "out"]
    arguments += [f"--set={key}={value}" for key, value in SHORT_SETTINGS.items()]
    lines = CliRunner().invoke(app, list(map(str, arguments))).stdout.splitlines()
    published = next(line for line in lines if line.startswith("wide, published")).split()
    assert published[2:7] == ["0.952", "0.827", "0.885", "0.909", "+0.026"]
    assert {models.read_card(run).recipe for run in get_run_mtimes(tmp_path / "out")} == {"mbav"}


def test_invalid_entries_fail_before_training(testbed, configs, tmp_path):
    output_directory = tmp_path / "out"
    with pytest.raises(UsageError, match="mbaf"):
        models.compare([*configs, "mbaf"], testbed / "data", out=output_directory)
    (tmp_path / "empty.json").write_text(json.dumps([]), encoding="utf-8")
    with pytest.raises(DatatoolsError, match="empty"):
        models.compare([*configs, tmp_path / "empty.json"], testbed / "data", out=output_directory)
    assert not output_directory.exists()


def test_finished_runs_are_not_retrained(testbed, run, tmp_path):
    result = models.compare([run], testbed / "data", out=tmp_path / "out")
    expected = models.eval(run, testbed / "data").overall
    assert result.rows[0].metrics["f1"].mean == expected.f1.value
    assert not get_run_mtimes(tmp_path / "out")


@pytest.fixture(scope="module")
def weak_run(testbed, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("runs") / "weak"
    return models.train(testbed / "tiny.yaml", testbed / "data", out=output_directory, settings=SHORT_SETTINGS).run


def test_reports_conclusions_class_deltas_and_html(testbed, run, weak_run, tmp_path):
    run_copy = shutil.copytree(run, tmp_path / "twin")
    result = models.compare([run, weak_run, run_copy], testbed / "data", out=tmp_path / "out")
    assert [row.verdict for row in result.rows] == [None, "worse", "cannot tell"]
    assert result.conclusions[0].startswith("weak is worse than run: mAP50-95 -0.")
    assert result.conclusions[1].startswith("Cannot tell on 12 scenes whether twin")
    baseline, candidate = (models.eval(model, testbed / "data").classes for model in (run, weak_run))
    page = result.report.read_text(encoding="utf-8")
    for name, class_row in result.rows[1].classes.items():
        delta = class_row.differences["map50"]
        assert delta.value == pytest.approx(candidate[name].map50.value - baseline[name].map50.value)
        assert f"[{delta.low:+.3f}, {delta.high:+.3f}]" in page
    assert list(result.rows[1].classes) == ["bolt", "nut"] and result.conclusions[0] in page
    arguments = ["compare", weak_run, run, "--data", testbed / "data", "--out", tmp_path / "out"]
    lines = CliRunner().invoke(app, list(map(str, arguments))).stdout.splitlines()
    assert lines[-1].startswith("run is better than weak") and any("nut " in line for line in lines)


def test_two_photos_are_inconclusive(run, weak_run, tmp_path):
    result = models.compare([weak_run, run], write_photos(tmp_path / "new", [100, 101]), out=tmp_path)
    delta = result.rows[1].differences["map50_95"]
    assert delta.value and delta.low is None and result.rows[1].verdict == "cannot tell"
    assert "Too few scenes" in result.conditions and "It takes 10" in result.conclusions[0]


def test_models_are_compared_on_common_classes(testbed, run, tmp_path):
    other = shutil.copytree(run, tmp_path / "other")
    weights, card = read_model(other)
    write_model(other / "model.safetensors", weights, replace(card, classes=["screw", "nut"]))
    result = models.compare([run, other], testbed / "data", out=tmp_path / "out")
    assert "leaves out 'bolt', 'screw'" in index_findings(result)["classes-differ"].message
    assert not models.read_card(run).thresholds
    nut = models.eval(run, testbed / "data").classes["nut"]
    assert result.labels == {"nut": 12}
    assert [row.metrics["map50_95"].mean for row in result.rows] == [nut.map50_95.value] * 2
    write_model(other / "model.safetensors", weights, replace(card, classes=["screw", "pin"]))
    with pytest.raises(DatatoolsError, match="none of their classes in common"):
        models.compare([run, other], testbed / "data", out=tmp_path / "out")
