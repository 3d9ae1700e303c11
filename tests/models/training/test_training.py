import json
import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from labelme_samples import index_findings
from tiny_models import (
    ALL_BLOCKS_CONFIG,
    CLASSES,
    FAST_SETTINGS,
    PLAIN_CONFIG,
    perturb_parameters,
    write_config,
    write_yolo,
)
from training_hooks import call_before_each_update
from typer.testing import CliRunner
from ultralytics.nn.tasks import DetectionModel

import datatools
from datatools import models
from datatools.cli.app import app
from datatools.core.errors import DatatoolsError, UsageError
from datatools.io.files import hash_bytes
from datatools.models.config.recipes import get_default_recipe
from datatools.models.nets.model_file import read_model
from datatools.models.training import memory_check
from datatools.models.training.detection_validation import DetectionValidator
from datatools.models.training.run_config import compute_run_key
from datatools.models.training.run_directory import read_run_card
from datatools.models.training.step import TrainStep

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_config(tmp_path / "plain.yaml", PLAIN_CONFIG)


@pytest.fixture
def data(tmp_path):
    return write_yolo(tmp_path / "data")


def run_training(data, model="plain.yaml", recipe="fast", settings=(), **options):
    return models.train(model, data, recipe=recipe, settings=FAST_SETTINGS | dict(settings), device="cpu", **options)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_a_run_learns_and_leaves_a_model_with_its_card(data, tmp_path):
    result = run_training(data, epochs=40, settings={"plots": True, "val": False, "nbs": 2, "batch": 2})
    assert result.metrics.map50 > 0.5
    assert list(result.classes) == CLASSES
    assert result.run.resolve() == tmp_path / "runs/plain"
    assert sorted(path.name for path in result.run.iterdir()) == [
        "metrics.json", "model.safetensors", "results.csv", "results.png", "run.json", "split.json",
    ]  # fmt: skip
    card = models.read_card(result.run)
    assert (card.classes, card.imgsz, card.statistics.boxes) == (CLASSES, 64, [8, 8])
    for split, digests in (("train", card.trained_on), ("val", card.validated_on)):
        assert set(digests) == {hash_bytes(p.read_bytes()) for p in data.glob(f"images/{split}/*")}
    assert len(card.signatures) == 12
    [predicted] = models.load(result.run).predict(data / "images/val/val0.jpg", conf=0.001)
    assert predicted.names == dict(enumerate(CLASSES))
    assert len(predicted.boxes)


@pytest.mark.parametrize("model", ["mbav", "ned"])
def test_the_papers_networks_learn(model, tmp_path):
    data = write_yolo(tmp_path / "discs", [("train", 24), ("val", 8)])
    settings = FAST_SETTINGS | {"epochs": 10, "val": False, "mosaic": 0, "imgsz": 96}
    assert models.train(model, data, recipe="fast", settings=settings).metrics.map50 > 0.6


def test_tiled_run_is_validated_on_whole_photos(data):
    before = sorted(data.rglob("*"))
    settings = {"tile": 64, "epochs": 20, "val": False, "mosaic": 0}
    result = run_training(data, settings=settings)
    card = models.read_card(result.run)
    assert (card.tile, len(card.trained_on)) == (64, 8) and card.statistics.images > 8
    scored = models.eval(result.run, data, split="val")
    assert scored.overall.map50.value == pytest.approx(result.metrics.map50, abs=0.01)
    assert result.metrics.map50 > 0.3 and sorted(data.rglob("*")) == before


def test_the_command_prints_json_alone_and_numbers_its_runs(data):
    command = "train plain.yaml --epochs 1 --imgsz 70 --device cpu --json"
    command += " --set plots=False --set lr0=1e-3"
    for run in ("plain", "plain-2"):
        result = CliRunner().invoke(app, command.split())
        assert result.exit_code == 0, result.output
        assert json.loads(result.stdout)["run"].endswith(run)
    assert "on the CPU" in result.stderr
    settings = models.read_card(f"runs/{run}").settings
    assert (settings["lr0"], settings["imgsz"]) == (0.001, 96)


@pytest.mark.parametrize(("model", "epochs", "batch", "rate"), [("mbav", 300, 16, 0.001), ("ned", 500, 8, 0.01)])
def test_the_papers_settings_reach_the_optimizer(model, epochs, batch, rate, data, monkeypatch):
    steps = []

    def record_step(step):
        steps.append((step, step.optimizer.learning_rates))
        if len(steps) == 5:
            raise KeyboardInterrupt

    call_before_each_update(monkeypatch, record_step)
    config = write_config(data.parent / f"{model}.yaml", PLAIN_CONFIG)
    with pytest.raises(KeyboardInterrupt):
        models.train(config, data, imgsz=64, device="cpu", out="run")
    step, rates = steps[-1]
    settings, groups = read_run_card(Path("run")).settings, step.optimizer.groups
    assert (settings["epochs"], settings["batch"]) == (epochs, batch)
    assert step.plan.batches_per_update == 64 // batch
    assert {(g.algorithm, g.lr, g.momentum) for g in groups} == {("SGD", rate, 0.937)}
    assert {group.weight_decay for group in groups} == {0, 0.0005}
    assert rates == pytest.approx([rate] * 3, rel=0.1)
    if model == "mbav":
        assert {rate for _, rates in steps for rate in rates} == {0.001}


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": name} for name in ("auto", "MuSGD", "Adam", "RAdam")),
        *({key: 0.5} for key in ("mixup", "cutmix", "multi_scale", "cls_pw", "turns", "flipud")),
        *({key: 5} for key in ("degrees", "shear")),
        {"perspective": 0.001},
        {"cos_lr": True},
        {"nbs": 8},
        {"amp": "bf16"},
    ],
    ids=str,
)
def test_a_setting_changes_the_result(settings, data):
    (data / "labels/train/train0.txt").write_bytes(b"0 0.5 0.5 0.3 0.3")  # unequal classes
    common = {"epochs": 3, "close_mosaic": 0, "val": False, "amp": False}
    default, changed = (read_model(run_training(data, settings=s).run)[0] for s in (common, common | settings))
    assert all(np.isfinite(array).all() for array in changed.values())
    assert (default["model.1.conv.weight"] != changed["model.1.conv.weight"]).any()


def test_frozen_layers_keep_their_weights_and_statistics(data):
    start = run_training(data)
    before, after = (
        read_model(r.run)[0] for r in (start, run_training(data, weights=start.run, settings={"freeze": 2}))
    )
    changed = {name.split(".")[1] for name in before if (before[name] != after[name]).any()}
    assert changed == {"2", "3", "4"}
    with pytest.raises(UsageError, match="freeze=5"):
        run_training(data, settings={"freeze": 5})


def test_patience_stops_a_run_that_no_longer_improves(data, monkeypatch):
    validate, fitnesses = DetectionValidator.validate, iter([0.1, 0.3, 0.2, 0.2, 0.9])
    monkeypatch.setattr(DetectionValidator, "validate", lambda self: replace(validate(self), fitness=next(fitnesses)))
    result = run_training(data, epochs=9, settings={"patience": 2})
    assert (result.best_epoch, result.epochs) == (2, 4)


def test_each_ablation_row_takes_its_papers_recipe():
    names = ("mbav-b", "ned-odconv", "yolov8n")
    assert [get_default_recipe(name) for name in names] == ["mbav", "ned", "ultralytics"]


def test_a_short_run_of_a_papers_recipe_points_to_fast(data):
    assert "--recipe fast" in index_findings(run_training(data, recipe="mbav"))["short-run"].message


def test_the_norms_fit_the_data_from_the_first_batch(data):
    network = models.load(run_training(data, batch=8).run).model
    assert network.model[0].bn.running_var.max() < 0.2  # They start at 1.


def test_external_dataset_is_unchanged_and_its_caches_ignored(data):
    clean = read_model(run_training(data).run)[0]
    for image in data.glob("images/*/*.jpg"):
        np.save(image.with_suffix(".npy"), np.zeros((64, 96, 3), np.uint8))
    (data / "labels/train.cache").write_bytes(b"stale")
    before = read_files(data)
    np.testing.assert_equal(read_model(run_training(data).run)[0], clean)
    assert read_files(data) == before


@pytest.mark.parametrize(("model", "sizes"), [("plain", [14, 4, 2]), ("ned", [16, 2, 2])])
def test_our_unsplit_dataset_is_split_and_val_holds_no_variants(model, sizes, tmp_path):
    source = write_yolo(tmp_path / "source", [("train", 20)])
    write_config(source / "data.yaml", {"train": "images/train", "val": "images/train", "names": CLASSES})
    datatools.convert(source, "ours")
    datatools.augment("ours", factor=2)
    result = run_training("ours", write_config(tmp_path / f"{model}.yaml", PLAIN_CONFIG))
    assert "has now been split" in index_findings(result)["split"].message
    on_disk = [len(list(tmp_path.glob(f"ours/images/{s}/*"))) for s in ("train", "val", "test")]
    assert on_disk == [2 * size for size in sizes]
    card = models.read_card(result.run)
    assert [len(card.trained_on), len(card.validated_on)] == sizes[:2]
    assert card.statistics.images == 2 * sizes[0]


def test_the_dataset_cannot_change_under_a_run(data, monkeypatch):
    datatools.convert(data, "ours")
    errors = []

    def try_augment(_):
        with pytest.raises(DatatoolsError) as refusal:
            datatools.augment("ours")
        errors.append(refusal)

    call_before_each_update(monkeypatch, try_augment)
    run_training("ours", batch=8, settings={"nbs": 8})
    assert errors


@pytest.mark.parametrize("val", ["images/train", "images/copy"])
def test_a_run_never_validates_on_its_training_images(val, tmp_path):
    data = write_yolo(tmp_path / "data", [("train", 10)])
    if val == "images/copy":
        for kind in ("images", "labels"):
            shutil.copytree(data / kind / "train", data / kind / "copy")
    write_config(data / "data.yaml", {"train": "images/train", "val": val, "names": CLASSES})
    before = read_files(data)
    result = run_training(data)
    card = models.read_card(result.run)
    assert card.split_by_run and card.validated_on
    assert not set(card.trained_on) & set(card.validated_on)
    assert list(json.loads((result.run / "split.json").read_bytes())) == ["train", "val", "test"]
    assert read_files(data) == before


def test_val_duplicate_of_a_train_photo_is_excluded(data):
    shutil.copy(data / "images/train/train0.jpg", data / "images/val/val0.jpg")
    result = run_training(data)
    assert index_findings(result)["val-in-train"].files == ("images/val/val0.jpg",)
    assert len(models.read_card(result.run).validated_on) == 3


@pytest.mark.parametrize("split", ["train", "val"])
def test_a_split_without_labels_is_refused_before_a_run_exists(split, data, tmp_path):
    for file in data.glob(f"labels/{split}/*"):
        file.write_bytes(b"")
    with pytest.raises(DatatoolsError, match=f"{split} split has no labels"):
        run_training(data)
    assert not (tmp_path / "runs").exists()


def test_label_statistics_shape_the_run(data, monkeypatch):
    tiny_boxes = [f"0 {x / 21} {y / 21} 0.02 0.02\n" for x in range(1, 21) for y in range(1, 21)]
    (data / "labels/train/train0.txt").write_text("".join(tiny_boxes), encoding="utf-8")
    records = []
    call_before_each_update(monkeypatch, lambda t: records.append(t.network.model[-1].cv3[0][-1].bias.tolist()))
    result = run_training(data)
    warning = index_findings(result)["boxes-too-small"]
    assert "400 of 414 boxes" in warning.message
    assert warning.files == ("images/train/train0.jpg",)
    common, rare = records[0]
    assert models.read_card(result.run).max_det == 600
    assert rare == pytest.approx(math.log(1 / 63), abs=1e-4)  # one box an image, in 64 cells
    assert common > rare + 1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"settings": {"lr": 0.1}}, "unknown field `lr`.*lr0"),
        ({"settings": {"cache": "disk"}}, "cache"),
        ({"model": "yolov8n-p6", "imgsz": 96}, "multiple of 64"),
        ({"epochs": 0}, "epochs"),
        ({"recipe": "quick"}, "no recipe quick.*fast"),
        ({"weights": "yolov8n.pt"}, "no yolov8n.pt"),
        ({"out": "data"}, "not an empty folder"),
        ({"resume": "data"}, "no run.json"),
        ({"device": "99"}, "no device 99"),
        ({"model": None}, "Name a model"),
    ],
)
def test_usage_error_names_its_cause(options, cause, data):
    with pytest.raises(UsageError, match=cause):
        models.train(**{"model": "plain.yaml", "data": data} | options)


def test_a_run_key_follows_labels_and_settings_but_not_the_path(data, tmp_path):
    key = compute_run_key("plain.yaml", data)
    assert compute_run_key("plain.yaml", shutil.copytree(data, tmp_path / "moved")) == key
    assert compute_run_key("plain.yaml", data, settings={"seed": 1}) != key
    (data / "labels/val/val0.txt").write_text("1 0.5 0.5 0.2 0.2\n", encoding="utf-8")
    assert compute_run_key("plain.yaml", data) != key


def test_weights_start_from_our_model_or_a_stock_checkpoint(data, tmp_path, monkeypatch):
    stock = perturb_parameters(DetectionModel(PLAIN_CONFIG | {"nc": 2}, verbose=False)).half()
    torch.save({"model": stock}, tmp_path / "o'brien.pt")
    starts = []
    call_before_each_update(monkeypatch, lambda t: starts.append(t.network.model[0].conv.weight.clone()))
    first = run_training(data, weights="o'brien.pt")
    torch.testing.assert_close(starts[0], stock.model[0].conv.weight.float())
    starts.clear()
    assert "(100%)" in index_findings(run_training(data, weights=first.run))["weights"].message
    torch.testing.assert_close(starts[0], models.load(first.run).model.model[0].conv.weight)


def test_card_inherits_the_training_history_of_initial_weights(data):
    first = run_training(data)
    write_config(data / "data.yaml", {"train": "images/val", "val": "images/train", "names": CLASSES})
    second = run_training(data, weights=first.model_file)
    card = models.read_card(second.run)
    assert (len(card.trained_on), len(card.validated_on), len(card.signatures)) == (12, 12, 24)
    assert len(index_findings(second)["val-in-train"].files) == 8


class Payload:
    def __reduce__(self):
        return print, ("the checkpoint ran",)


def test_a_checkpoint_that_holds_code_is_refused(data, capsys):
    torch.save({"model": Payload()}, "odd.pt")
    with pytest.raises(DatatoolsError, match=r"odd\.pt"):
        run_training(data, weights="odd.pt")
    assert "the checkpoint ran" not in capsys.readouterr().out


def test_out_of_memory_halves_the_batch_and_keeps_finished_epochs(data, monkeypatch):
    compute_gradients, batch_sizes = TrainStep.compute_gradients, []

    def compute_with_little_memory(step, canvases, *rest):
        if step.update_count >= 2 and len(canvases) > 1:
            raise torch.OutOfMemoryError("CUDA out of memory")
        batch_sizes.append(len(canvases))
        return compute_gradients(step, canvases, *rest)

    monkeypatch.setattr(TrainStep, "compute_gradients", compute_with_little_memory)
    result = run_training(data, epochs=2)
    assert batch_sizes == [4] * 2 + [1] * 8 and "lowered to 1" in index_findings(result)["batch-lowered"].message
    assert models.read_card(result.run).settings["batch"] == 1


def test_persistent_out_of_memory_names_the_remedy_and_resumes(data, monkeypatch):
    with monkeypatch.context() as patch:
        call_before_each_update(patch, lambda _: torch.empty(2**60, dtype=torch.uint8))
        with pytest.raises(DatatoolsError, match=r"memory at --batch 2.*--resume run --batch 1"):
            run_training(data, epochs=2, batch=16, out="run")
    assert models.train(resume="run", batch=1, device="cpu").epochs == 2


def test_a_batch_that_cannot_fit_is_refused_at_once(data, monkeypatch):
    monkeypatch.setattr(memory_check, "get_available_memory", lambda: 10**9)
    with pytest.raises(DatatoolsError, match=r"needs about .* GB.*Use --batch [1-3], or a lower --imgsz"):
        run_training(data, "mbav", batch=8, imgsz=640, settings={"amp": False})


def test_divergence_stops_the_run_with_advice(data, monkeypatch):
    call_before_each_update(monkeypatch, lambda step: step.flat_gradients.fill_(math.nan))
    with pytest.raises(DatatoolsError, match=r"diverged in epoch 1.*lr0"):
        run_training(data)


def test_fp16_trains_with_a_scaled_loss(data, tmp_path, monkeypatch):
    records = []
    call_before_each_update(monkeypatch, lambda t: records.append((t.dtype, bool(t.scaler.scale > 1))))
    run_training(data, write_config(tmp_path / "all.yaml", ALL_BLOCKS_CONFIG), settings={"amp": "fp16"})
    assert set(records) == {(torch.float16, True)}


def test_dataset_findings_are_logged_before_training(data, capsys):
    for name in ("train0", "train1"):
        (data / f"labels/train/{name}.txt").write_bytes(b"9 .5 .5 .2 .2")
    run_training(data)
    before_training = capsys.readouterr().err.partition("Training plain")[0]
    assert "error: labels/train/train0.txt and 1 more: line 1 has class id 9" in before_training


@pytest.mark.parametrize("file", ["images/train/train3.jpg", "images/val/val1.jpg"])
def test_partly_corrupt_jpeg_is_rejected(file, data, tmp_path):
    jpeg = (data / file).read_bytes()
    half = len(jpeg) // 2
    garbage = np.random.default_rng(0).integers(0, 255, len(jpeg) - half - 2, np.uint8)
    (data / file).write_bytes(jpeg[:half] + garbage.tobytes() + jpeg[-2:])
    with pytest.raises(DatatoolsError, match=f"{file}: its pixels are damaged"):
        run_training(data)
    assert not (tmp_path / "runs").exists()


def test_card_records_the_dataset_commit(data):
    assert models.read_card(run_training(data).run).commit is None
    datatools.convert(data, "ours")
    first = run_training("ours").run
    datatools.augment("ours", factor=2)
    assert [models.read_card(run).commit for run in (first, run_training("ours").run)] == [1, 2]
