import io
import json
import os
import subprocess
import zipfile
from pathlib import Path

import datasets
import py7zr
import pytest
from fault_recovery import assert_recovers_from_faults
from format_samples import YOLO_ROW, make_image_bytes, read_dataset
from labelme_samples import CLI_COMMAND
from loopback_hub import Repo, build_hub_environment, serve_mock_hub

import datatools
from datatools.hub import ned_dataset

pytestmark = pytest.mark.slow

DEFECT_CLASSES = ("exposed_reinforcement", "rust_stain", "crack", "spalling", "efflorescence", "delamination")


def make_defect_files(prefix=""):
    files = {}
    for number, split in enumerate(("train", "train", "val", "test")):
        files[f"{prefix}images/{split}/images_{number}.jpg"] = make_image_bytes(number)
        files[f"{prefix}labels/{split}/images_{number}.txt"] = f"{number + 1}{YOLO_ROW[1:]}".encode()
    return files


def make_7z(files):
    stream = io.BytesIO()
    with py7zr.SevenZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(data, name)
    return stream.getvalue()


@pytest.mark.parametrize("prefix", ["", "Building defects/"])
@pytest.mark.parametrize(
    ("yaml", "names"),
    [(None, DEFECT_CLASSES), ("nc: 6", DEFECT_CLASSES), ("names: [a, b, c, d, e, f]", tuple("abcdef"))],
)
def test_pull_defect_dataset(hub, prefix, yaml, names):
    files = make_defect_files(prefix) | {f"{prefix}labels/train.cache": b"", f"{prefix}images/val/images_2.npy": b""}
    if yaml:
        path_entries = "path: /root/data\ntrain: images/train\nval: images/val\ndownload: touch ran"
        files[f"{prefix}data.yaml"] = f"{path_entries}\n{yaml}".encode()
    repo = hub.repos[ned_dataset.REPO_ID] = Repo({"set.7z": make_7z(files), "README.md": b"Hi", "x.py": b""})

    pulled = datatools.pull("defects")

    photos, actual_names, _ = read_dataset("defects")
    assert actual_names == names
    assert [photos[f"images_{n}"][0] for n in range(4)] == ["train", "train", "val", "test"]
    assert photos["images_3"][1] == [(names[4], 25, 20, 75, 60)]
    assert ned_dataset.CountComparison("efflorescence boxes", 1, 4239) in pulled.beside_paper
    assert [f.kind for f in pulled.findings if f.severity != "note"] == ["differs-from-paper"]
    with datatools.open_dataset("defects") as opened:
        assert opened.settings.pulled == {ned_dataset.REPO_ID: repo.commit}
    assert "download" not in Path("defects/data.yaml").read_text("utf-8")
    assert not [p for p in Path("defects").rglob("*") if p.suffix in (".cache", ".npy")]
    assert not any(path.endswith("x.py") for _, path, *_ in hub.requests)


def test_counts_near_the_papers_pass():
    assert not ned_dataset.check_counts([ned_dataset.CountComparison("val photos", 735, 736)])


def test_cli_skips_an_invalid_row_and_uses_the_cache(hub, tmp_path):
    files = make_defect_files() | {"labels/train/images_0.txt": b"9 .5 .5 .1 .1"}
    hub.repos[ned_dataset.REPO_ID] = Repo({"set.7z": make_7z(files)})
    command = [*CLI_COMMAND, "pull", "defects"]
    env = build_hub_environment(hub, tmp_path / "hf")
    stdout = subprocess.run(command, env=env, capture_output=True, check=True, text=True).stdout
    assert "warning: labels/train/images_0.txt" in stdout and "10,983" in stdout
    assert datatools.pull("defects").changes.unchanged == 3
    assert sum(method == "GET" and path.endswith(".7z") for method, path, *_ in hub.requests) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_interrupted_pull_leaves_no_partial_dataset(hub, tmp_path, monkeypatch, fault):
    hub.repos["a/set"] = Repo({"set.7z": make_7z(make_defect_files())})
    datatools.pull("a/set")  # warm the cache, so that every run below starts alike
    for name, value in {**build_hub_environment(hub, tmp_path / "hf"), "TMPDIR": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "start").mkdir()
    assert_recovers_from_faults(tmp_path, fault, ("pull", "a/set", "out"))


def make_zip(files):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


def select_files(prefix, keep_prefix=False):
    files = {name: data for name, data in make_defect_files().items() if name.startswith(prefix)}
    return files if keep_prefix else {name.removeprefix(prefix): data for name, data in files.items()}


@pytest.mark.parametrize(
    "files",
    [
        make_defect_files(),
        {"images.zip": make_zip(select_files("images/")), "labels.zip": make_zip(select_files("labels/", True))},
        {"images.zip": make_zip(select_files("images/")), **select_files("labels/", True)},
        {"all.zip": make_zip(make_defect_files("set/")), **make_defect_files()},
    ],
    ids=["loose", "two archives", "half loose", "loose and packed"],
)
def test_pull_accepts_files_and_archives(hub, files):
    hub.repos["a/set"] = Repo(files)
    assert not [f for f in datatools.pull("a/set").findings if f.severity != "note"]
    photos = read_dataset("set")[0]
    assert len(photos) == 4 and photos["images_2"] == ("val", [("3", 25, 20, 75, 60)])
    assert not any(path.is_symlink() for path in Path("set").rglob("*"))


def test_labels_cannot_reference_a_local_image(hub, tmp_path):
    (tmp_path / "mine.jpg").write_bytes(make_image_bytes())
    document = {"shapes": [], "imagePath": str(tmp_path / "mine.jpg")}
    hub.repos["a/set"] = Repo({"a.json": json.dumps(document).encode()})
    assert datatools.pull("a/set").images == 0


@pytest.mark.parametrize(
    ("http_error", "cause"),
    [
        (("/revision/", 404, "RepoNotFound"), "no such repository"),
        (("/revision/", 404, "RevisionNotFound"), "no such revision"),
        (("/revision/", 401, ""), "hf auth login"),
        (("/revision/", 429, ""), "rate"),
        (("/revision/", 503, ""), "HTTP 503"),
        (("/revision/", 200, ""), "invalid Hub response"),
        (("/tree/", 429, ""), "rate"),
        (("/resolve/", 403, "GatedRepo"), "gated"),
        (("/resolve/", 429, ""), "rate"),
    ],
)
def test_http_error_fails_fast_even_with_a_warm_cache(hub, http_error, cause):
    hub.repos["a/set"] = Repo({"set.zip": make_zip(make_defect_files())})
    datatools.pull("a/set", "first")
    hub.injected_error, hub.requests = http_error, []
    with pytest.raises(datatools.DatatoolsError, match=cause):
        datatools.pull("a/set")
    assert sum(http_error[0] in path for _, path, *_ in hub.requests) == 1
    assert not Path("set").exists()


def test_no_network(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(datatools.DatatoolsError, match=r"cannot reach 127\.0\.0\.1"):
        datatools.pull("defects")
    assert not Path("defects").exists()


def test_corrupt_archive_leaves_no_output(hub):
    hub.repos["a/set"] = Repo({"set.7z": make_7z(make_defect_files())[:-99]})
    with pytest.raises(datatools.DatatoolsError, match=r"set\.7z: is corrupt"):
        datatools.pull("a/set")
    assert not Path("set").exists()


def make_parquet(bbox, as_records=False):
    """Encode one row with `datasets`; `objects` is a list of dicts or a dict of lists."""
    fields = {"bbox": datasets.List(datasets.Value("float32")), "category": datasets.ClassLabel(names=["a", "b"])}
    objects = datasets.List(fields) if as_records else {k: datasets.List(v) for k, v in fields.items()}
    row = {
        "image": {"bytes": make_image_bytes(), "path": None},
        "objects": [{"bbox": bbox, "category": 1}] if as_records else {"bbox": [bbox], "category": [1]},
    }
    features = datasets.Features({"image": datasets.Image(), "objects": objects})
    stream = io.BytesIO()
    datasets.Dataset.from_list([row], features).to_parquet(stream)
    return stream.getvalue()


@pytest.mark.parametrize("as_records", [False, True])
@pytest.mark.parametrize("bbox", [[70, 50, 20, 20], [70, 50, 90, 70], [0.7, 0.625, 0.9, 0.875]])
def test_unambiguous_box_format_is_inferred(hub, bbox, as_records):
    hub.repos["a/set"] = Repo({"data/validation-00000-of-00001.parquet": make_parquet(bbox, as_records)})
    datatools.pull("a/set")
    photos, names, _ = read_dataset("set")
    assert list(photos.values()) == [("val", [("b", 70, 50, 90, 70)])] and names == ("a", "b")


def test_ambiguous_box_format_requires_the_option(hub):
    hub.repos["a/set"] = Repo({"data/train-0.parquet": make_parquet([10, 10, 30, 30])})
    with pytest.raises(datatools.DatatoolsError, match="--box-format"):
        datatools.pull("a/set")
    assert not Path("set").exists()
    datatools.pull("a/set", box_format="xyxy")
    assert list(read_dataset("set")[0].values()) == [("all", [("b", 10, 10, 30, 30)])]


CARD = b"""---
configs:
- {config_name: mini, data_files: mini/*}
- config_name: full
  default: true
  data_files: [{split: train, path: a/**}, {split: test, path: b/**}]
dataset_info:
- config_name: full
  features:
  - {name: objects, struct: [{name: categories, list: {class_label: {names: {'0': x, '1': y}}}}]}
---
"""


def test_an_imagefolder_and_its_card(hub):
    files = {"README.md": CARD}
    for number, directory in enumerate(("a", "b", "mini")):
        row = {"file_name": f"{directory}.jpg", "objects": {"bbox": [[70, 50, 20, 20]], "categories": [1]}}
        files |= {
            f"{directory}/{directory}.jpg": make_image_bytes(number),
            f"{directory}/metadata.jsonl": json.dumps(row).encode(),
        }
    hub.repos["a/set"] = Repo(files)
    datatools.pull("a/set")
    boxes = [("y", 70, 50, 90, 70)]
    assert read_dataset("set")[0] == {"a": ("train", boxes), "b": ("test", boxes)}


def make_imagefolder(*directories):
    files = {}
    for number, directory in enumerate(directories):
        row = {"file_name": f"{number}.jpg", "objects": [{"bbox": [70, 50, 20, 20], "label": "x"}]}
        files[f"{directory}/{number}.jpg"] = make_image_bytes(number)
        files[f"{directory}/metadata.jsonl"] = json.dumps(row).encode()
    return files


def pull_splits(hub, files):
    hub.repos["a/set"] = Repo(files)
    kinds = {finding.kind for finding in datatools.pull("a/set").findings}
    return {name: split for name, (split, _) in read_dataset("set")[0].items()}, kinds


def test_evaluation_splits_are_never_mapped_to_train(hub):
    splits, kinds = pull_splits(hub, make_imagefolder("train", "dev", "eval", "evaluation", "hard"))
    assert splits == {"0": "train", "1": "val", "2": "test", "3": "test"}
    assert "unknown-split" in kinds


@pytest.mark.parametrize(
    "extra_config", ["", ", data_files: [{split: train, path: train/*}, {split: dev, path: val/*}]"]
)
def test_card_data_dir_selects_the_files(hub, extra_config):
    card = f"---\nconfigs:\n- {{config_name: default, data_dir: ./big/{extra_config}}}\n---\n"
    files = make_imagefolder("big/train", "big/val", "small/train") | {"README.md": card.encode()}
    assert pull_splits(hub, files)[0] == {"0": "train", "1": "val"}


def test_subset_archive_does_not_duplicate_photos(hub):
    def make_archive(*numbers):
        files = {f"{n}.jpg": make_image_bytes(n) for n in numbers} | {f"{n}.txt": YOLO_ROW for n in numbers}
        return make_zip(files | {"README.txt": f"{len(numbers)} photos", "XYZ.md": ""})

    gbk_archive = make_archive(0).replace(b"XYZ.", "集a.".encode("gbk"))
    files = {"train.zip": gbk_archive, "valid.zip": make_archive(1, 2), "valid-mini.zip": make_archive(1)}
    splits, kinds = pull_splits(hub, files)
    assert splits == {"0": "train", "1": "val", "2": "val"}
    assert {"repeated-archive", "garbled-names"} <= kinds


@pytest.mark.parametrize(
    ("status", "cause"), [(403, "HF_HUB_DISABLE_XET"), (404, "404"), (429, "rate"), (503, "server error")]
)
def test_xet_storage_error_is_reported(hub, tmp_path, status, cause):
    hub.repos["a/set"] = Repo({"set.zip": make_zip(make_defect_files())})
    hub.xet, hub.injected_error = True, ("/storage/", status, "")
    settings = {"HF_HUB_DISABLE_XET": "0", "HF_XET_CLIENT_RETRY_BASE_DELAY": "1ms"}
    env = build_hub_environment(hub, tmp_path / "hf") | settings
    process = subprocess.run([*CLI_COMMAND, "pull", "a/set"], env=env, capture_output=True, text=True)
    assert "file storage" in process.stderr and cause in process.stderr


def test_error_names_the_failing_host(hub):
    hub.repos["a/set"] = Repo(make_defect_files())
    with serve_mock_hub() as other:
        hub.next_page, other.injected_error = f"{other.url}/page2", ("/", 403, "")
        with pytest.raises(datatools.DatatoolsError, match=f":{other.server_port}, which returned"):
            datatools.pull("a/set")


def test_huge_timeout_does_not_overflow(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT", 10**10)
    hub.repos["me/set"] = Repo(make_defect_files())
    assert datatools.pull("me/set", "out").images == 4
