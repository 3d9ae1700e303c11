"""Run the commands and Python examples of each docs page, at a tiny size."""

import re
import runpy
import shlex
import shutil
from functools import partial

import pytest
import safetensors.torch
import timm
import torch
import yaml
from distributed import LocalCluster
from labelme_samples import snapshot_files
from loopback_hub import Repo
from repository_paths import ROOT
from typer.testing import CliRunner

import datatools
from datatools import models
from datatools.cli.app import app
from datatools.models.demonstration.synthetic import draw_slabs
from datatools.models.nets.registry import find_architecture

pytestmark = pytest.mark.slow

PAGES = sorted([ROOT / "README.md", ROOT / "data/README.md", *ROOT.glob("docs/*.md")])
REFERENCE = runpy.run_path(str(ROOT / "docs/generate_commands.py"))

TINY_BACKBONE = "test_efficientnet.safetensors"
FAST_SETTINGS = {"plots": False, "workers": 0}
FAST_OPTIONS = "--epochs 1 --imgsz 64 --batch 4 --device cpu --set plots=false --set workers=0"
EXTRA_OPTIONS = {"train": FAST_OPTIONS, "compare": f"{FAST_OPTIONS} --seeds 1", "demo": "--photos 10 --epochs 1"}
# After one epoch, a network is numerically unstable in 16 bits and fails the export parity check.
SUBSTITUTIONS = {
    r"slab_\d\d": r"slab_\d+",
    "/survey/": "",
    "crack.": "rebar.",
    "--revision v2": "",
    "640x384 --half": "96x64",
}


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_bytes().decode(), re.M | re.S)


def extract_commands(page):
    lines = "".join(extract_code_blocks(page, "sh")).replace("\\\n", " ").splitlines()
    steps = (step.strip().removeprefix(".venv/bin/") for line in lines for step in line.split("&&"))
    return [step for step in steps if step.startswith("datatools ")]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A directory with every file that the docs refer to."""
    from ultralytics.nn.tasks import DetectionModel

    directory = tmp_path_factory.mktemp("manual")
    draw_slabs(directory / "labelme", 12)
    draw_slabs(directory / "photos", 2, seed=1, labelled=False)
    shutil.copy(directory / "photos/slab_000.jpg", directory / "photo.jpg")
    shutil.copytree(ROOT / "docs/examples", directory / "docs/examples")
    names = datatools.convert(directory / "labelme", dataset_root := directory / "out").names
    (directory / "labels.txt").write_bytes("\n".join(names).encode())
    datatools.split(dataset_root)
    datatools.convert(dataset_root, directory / "elsewhere/yolo", to="yolo-seg")
    shutil.make_archive(directory / "roboflow-export", "zip", directory / "elsewhere/yolo")
    run = directory / "runs/mbav"
    models.train("mbav", dataset_root, epochs=1, imgsz=64, batch=4, out=run, settings=FAST_SETTINGS)
    models.eval(run, dataset_root, save_predictions=directory / "rcnn.json", keep=False)
    shutil.copytree(run, directory / "runs/mbav-2")
    (directory / "my-net.yaml").write_bytes(yaml.safe_dump(find_architecture("mbav-b")[1]).encode())
    torch.save({"model": DetectionModel("yolov8n.yaml", verbose=False)}, directory / "yolov8n.pt")
    safetensors.torch.save_model(timm.create_model("test_efficientnet"), directory / TINY_BACKBONE)
    return directory


@pytest.fixture
def working_directory(template_directory, tmp_path, hub, monkeypatch):
    monkeypatch.setattr("datatools.webui.command.ReviewServer.wait", lambda self: None)
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)  # `hub` made it the working directory
    files = snapshot_files(template_directory / "elsewhere/yolo")
    for name in ("owner/name", "xueaidezhouzhou/buildingsurfacedefectdetection"):
        hub.repos[name] = Repo(files)
    return tmp_path


@pytest.fixture
def scheduler():
    with LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster.scheduler_address


def substitute_placeholders(text, request):
    if "tcp://head:8786" in text:
        text = text.replace("tcp://head:8786", request.getfixturevalue("scheduler"))
    text = re.sub(r"--data (defects|neu-det|rebar)/?", "--data out", text)
    for example, replacement in SUBSTITUTIONS.items():
        text = text.replace(example, replacement)
    return text


@pytest.mark.parametrize("page", [page for page in PAGES if extract_commands(page)], ids=lambda p: p.name)
def test_commands_run(page, working_directory, request):
    if "datatools pull defects" in extract_commands(page):  # those pages start without another dataset
        (working_directory / "out").rename(working_directory / "elsewhere/out")
    for line in extract_commands(page):
        line = substitute_placeholders(line, request)
        _, name, *arguments = shlex.split(line, comments=True)
        if "--resume" not in arguments:
            arguments += EXTRA_OPTIONS.get(name, "").split()
        if name == "train" and {"auto", "unet", "--backbone"} & set(arguments):
            arguments += ["--backbone", TINY_BACKBONE]
        result = CliRunner().invoke(app, [name, *arguments], catch_exceptions=False)
        has_failed_parts = name == "inspect" and result.exit_code == 1 and "Report:" in result.output
        assert result.exit_code == 0 or has_failed_parts, f"{line}\n{result.output}"


@pytest.mark.parametrize("page", [p for p in PAGES if extract_code_blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, working_directory, request, monkeypatch):
    def train_tiny(train, *arguments, **options):
        if arguments[0] in ("auto", "unet"):
            options["backbone"] = TINY_BACKBONE
        return train(*arguments, **options | {"epochs": 1, "imgsz": 64, "settings": FAST_SETTINGS})

    monkeypatch.setattr(models, "train", partial(train_tiny, models.train), raising=False)
    original_snapshot = snapshot_files(working_directory)
    exec(substitute_placeholders("".join(extract_code_blocks(page, "python")), request), {"datatools": datatools})
    assert snapshot_files(working_directory) != original_snapshot


def test_every_command_has_an_example():
    documented = {line.split()[1] for page in PAGES for line in extract_commands(page)}
    assert documented == set(REFERENCE["list_command_names"]())


def test_reference_names_every_option():
    """Compare only option names, since Typer's layout changes between releases."""
    written, current = (
        re.findall(r"^## \w+|^  --[\w-]+", text, re.M)
        for text in (REFERENCE["PAGE_PATH"].read_bytes().decode(), REFERENCE["render_reference"]())
    )
    assert written == current, "run: python docs/generate_commands.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, _, anchor in (
        link.partition("#") for link in re.findall(r"\]\(((?!http)[^)]+)\)", page.read_bytes().decode())
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_bytes().decode(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
