import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from labelme_samples import BOLT, read_boxes, run_cli, write_labelled_photo, write_labelled_photos

pytestmark = pytest.mark.slow


def test_commands_locate_the_dataset_from_the_working_directory(tmp_path):
    write_labelled_photos(tmp_path / "labelme", 10)
    assert run_cli("convert", "labelme/", "out/", cwd=tmp_path).returncode == 0
    assert "50 images" in run_cli("augment", "--factor", 5, cwd=tmp_path).stdout
    assert run_cli("split", cwd=tmp_path / "out").returncode == 0
    counts = json.loads(run_cli("stats", "--json", cwd=tmp_path).stdout)
    assert [split["images"] for split in counts["splits"].values()] == [35, 10, 5]
    assert [sum(c["boxes"].values()) for c in counts["classes"]] == [50, 30]
    assert counts["classes"][1]["width"] == {"least": 30, "median": 30, "most": 30}
    assert counts["total"]["boxes_per_image"] == {"least": 1, "median": 2, "most": 2}

    run_cli("convert", "labelme", "second try", cwd=tmp_path)
    ambiguous = run_cli("stats", cwd=tmp_path)
    assert ambiguous.returncode == 2
    assert "--data out" in ambiguous.stderr and "--data 'second try'" in ambiguous.stderr


def test_version_and_untruncated_help_summaries(tmp_path):
    assert run_cli("--version", cwd=tmp_path).stdout.split() == ["datatools", version("datatools")]
    commands = run_cli("--help", cwd=tmp_path, COLUMNS="80").stdout.partition("Commands:")[2]
    assert "convert" in commands and "..." not in commands


@pytest.mark.parametrize(
    "arguments", [("stats",), ("convert", "nowhere", "out"), ("augment", "--factor", 0), ("split", "--folds", 1)]
)
def test_usage_error_exits_2_and_prints_json(tmp_path, arguments):
    process = run_cli(*arguments, "--json", cwd=tmp_path)
    assert process.returncode == 2
    assert json.loads(process.stdout)["findings"][0]["severity"] == "error"


def test_errors_exit_1_and_long_lists_are_truncated(tmp_path):
    write_labelled_photo(tmp_path / "labelme/sound.jpg", [("\x1b[2J[red]", *BOLT[1:])])
    for number in range(25):
        (tmp_path / f"labelme/{number}.json").write_bytes(b"{")
    process = run_cli("convert", "labelme", "out", cwd=tmp_path)
    assert process.returncode == 1
    assert "0.json, 1.json and 23 more: is not valid" in process.stdout
    assert "\\x1b[2J[red]" in process.stdout


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_commands_are_locale_independent(tmp_path, encoding):
    write_labelled_photo(tmp_path / "labelme/样品.jpg", [("螺栓", *BOLT[1:])])
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for arguments in (("convert", "labelme", "out"), ("augment",), ("stats",), ("qa",)):
        assert run_cli(*arguments, cwd=tmp_path, PYTHONIOENCODING=encoding, **locale).returncode == 0
    assert read_boxes(tmp_path / "out")["样品_dark2"] == [("螺栓", *BOLT[1:])]
    assert "螺栓" in (tmp_path / "qa.html").read_bytes().decode()


WITHOUT_EXTRAS_SCRIPT = """
import sys
for name in ("torch", "torchvision", "ultralytics", "safetensors", "albumentations", "datasets",
             "distributed", "onnx", "onnxruntime", "openvino", "psutil"):
    sys.modules[name] = None
def no_network(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(no_network)
from datatools.cli.app import main
main()
"""


def test_data_commands_need_no_extra_and_no_network(tmp_path):
    def run_without_extras(*arguments):
        command = [sys.executable, "-c", WITHOUT_EXTRAS_SCRIPT, *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    write_labelled_photos(tmp_path / "labelme", 10)
    for arguments in (("convert", "labelme", "out"), ("augment",), ("split",), ("stats",), ("qa",)):
        process = run_without_extras(*arguments)
        assert process.returncode == 0, process.stderr
    for arguments in (("train", "mbav"), ("models",), ("demo",), ("compare", "mbav", "ned")):
        process = run_without_extras(*arguments)
        assert (process.returncode, 'pip install ".[train]"' in process.stderr) == (1, True), process.stderr
