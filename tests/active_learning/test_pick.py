"""`pick`, on pools with known surface types and quality defects."""

import json
import shutil

import cv2
import numpy as np
import pytest
from labelme_samples import read_splits, run_cli, snapshot_files, summarize_findings, write_labelme

import datatools
from datatools.core.dataset import Dataset
from datatools.core.objects import Objects


def make_surface(kind, seed):
    """Return a grainy, streaked or blotchy texture. No two seeds overlap."""
    rng = np.random.default_rng([seed, len(kind)])
    sigma_x, sigma_y = {"grain": (1, 1), "streak": (12, 1), "blotchy": (6, 6)}[kind]
    pattern = cv2.GaussianBlur(rng.normal(size=(160, 160)), (0, 0), sigmaX=sigma_x, sigmaY=sigma_y)
    return (120 + 35 * pattern / pattern.std() + rng.normal(0, 6, (160, 160))).clip(0, 255)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.uint8(pixels))


def fill_pool(directory, start=0, **kinds):
    for kind, number in kinds.items():
        for seed in range(start, start + number):
            save_image(directory / f"{kind}-{'abcdefghijklmnopqrstuvwxyz'[seed]}.jpg", make_surface(kind, seed))
    return directory


def build_dataset(directory, out):
    for path in list(directory.glob("*.jpg")):
        write_labelme(path.with_suffix(".json"), [("crack", 9, 9, 60, 60)], (160, 160))
    datatools.convert(directory, out)
    return out


def list_picked_kinds(result):
    return sorted(pick.file.split("-")[0] for pick in result.picks)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class FakeDetector:
    """Predicts one confident box per photo, and three near-threshold boxes for those in `hard`."""

    names, thresholds = ("crack",), (0.3,)

    def __init__(self, hard):
        self.hard = hard

    def __call__(self, samples):
        return Dataset(self.names, tuple(self.predict_image(sample, None)[0] for sample in samples))

    def read_pixels(self, sample):
        return None

    def predict_image(self, photo, pixels):
        scores = [0.95, *[0.31] * 3 * (photo.name in self.hard)]
        boxes = [(10 + 30 * n, 10, 30 + 30 * n, 40) for n in range(len(scores))]
        return photo.with_objects(Objects.from_boxes(boxes, [0] * len(boxes), scores=scores)), False


def test_rare_surfaces_are_picked_and_source_is_unchanged(tmp_path):
    before = snapshot_files(pool := fill_pool(tmp_path / "pool", grain=16, streak=2, blotchy=1))
    result = datatools.pick("pool", "next", count=3)
    assert list_picked_kinds(result) == ["blotchy", "grain", "streak"]
    reasons = {pick.reason for pick in result.picks}
    assert reasons == {"stands for 16 photos", "stands for 2 photos", "unlike any other picked one"}
    written = snapshot_files(tmp_path / "next")
    assert written.pop("picked.csv").count(b"\n") == 4
    assert written == {pick.file: before[pick.file] for pick in result.picks}
    assert snapshot_files(pool) == before


def test_rare_colour_is_picked(tmp_path):
    fill_pool(tmp_path / "pool", grain=12)
    save_image(tmp_path / "pool/rust-a.jpg", make_surface("grain", 20)[..., None].clip(0, 190) * (0.6, 0.9, 1.3))
    assert "rust" in list_picked_kinds(datatools.pick("pool", "next", count=3))


def test_surface_missing_from_dataset_is_picked_first(tmp_path):
    build_dataset(fill_pool(tmp_path / "old", start=12, grain=8), tmp_path / "out")
    fill_pool(tmp_path / "pool", grain=10, streak=2)
    result = datatools.pick("pool", "next", count=1)
    assert list_picked_kinds(result) == ["streak"] and result.data == tmp_path / "out"


def test_duplicates_bad_images_and_held_out_scenes_are_skipped(tmp_path):
    out = build_dataset(fill_pool(tmp_path / "old", start=12, grain=10), tmp_path / "out")
    datatools.split(out)
    by_split = {split: name for name, split in read_splits(out).items()}
    pool = fill_pool(tmp_path / "pool", grain=4)
    shutil.copy(pool / "grain-a.jpg", pool / "twin.jpg")
    save_image(pool / "smaller.png", cv2.resize(make_surface("grain", 1), (120, 120)))
    save_image(pool / "soft.jpg", cv2.GaussianBlur(make_surface("grain", 5), (0, 0), 3))
    save_image(pool / "cap.jpg", np.zeros((160, 160)))
    save_image(pool / "again.jpg", cv2.imread(f"old/{by_split['train']}.jpg") * 0.9)
    adjacent = make_surface("grain", 6)
    adjacent[:, :110] = cv2.imread(f"old/{by_split['test']}.jpg", 0)[:, 50:]
    save_image(pool / "beside.jpg", adjacent)
    (pool / "broken.jpg").write_bytes(b"no picture")
    result = datatools.pick(pool, "next", count=30)
    picked = {pick.file.replace("twin", "grain-a") for pick in result.picks}
    assert len(result.picks) == 4 and picked == {f"grain-{letter}.jpg" for letter in "abcd"}
    assert {
        ("blurred-image", "soft.jpg"),
        ("in-dataset", "again.jpg"),
        ("held-out-scene", "beside.jpg"),
        ("unreadable-image", "broken.jpg"),
        ("too-few-photos", None),
    } <= summarize_findings(result)


def test_uncertain_photos_are_picked_and_prelabelled(tmp_path):
    fill_pool(tmp_path / "pool/site", grain=10)
    result = datatools.pick("pool", "next", count=2, detector=FakeDetector({"grain-c", "grain-h"}))
    assert {pick.file for pick in result.picks} == {"site/grain-c.jpg", "site/grain-h.jpg"}
    assert all(c.guesses == 4 and "unsure of 3 objects" in c.reason for c in result.picks)
    assert datatools.convert("next", "held").images == 0
    path = tmp_path / "next/site/grain-c.json"
    path.write_bytes(json.dumps(json.loads(path.read_bytes()) | {"flags": {"checked": True}}).encode())
    assert datatools.convert("next", "out").images == 1


@pytest.mark.parametrize("out", ["pool/next", "used", "out/images/next"])
def test_output_directory_must_be_separate_and_empty(tmp_path, out):
    fill_pool(tmp_path / "pool", grain=1)
    build_dataset(fill_pool(tmp_path / "used", streak=1), tmp_path / "out")
    before = snapshot_files(tmp_path)
    with pytest.raises(datatools.UsageError, match="Choose a"):
        datatools.pick("pool", out)
    assert snapshot_files(tmp_path) == before


@pytest.mark.slow
def test_pick_cli(tmp_path):
    fill_pool(tmp_path / "pool", grain=1)
    process = run_cli("pick", "pool", "next", "--count", 1, cwd=tmp_path)
    assert process.returncode == 0 and "grain-a.jpg: unlike any other picked one" in process.stdout
