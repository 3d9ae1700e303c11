"""Imports and offline mode, which need a fresh process to test."""

import json
import os
import subprocess
import sys

import pytest
from tiny_models import ALL_BLOCKS_CONFIG, FAST_SETTINGS, write_config, write_yolo

from datatools.models.environment.offline import SWITCHES

# An audit hook that blocks each network call and prints it, since Ultralytics swallows errors.
AUDIT_HOOK = """
import sys
import time

def watch(event, arguments):
    call = event.startswith(("socket.connect", "socket.getaddr", "socket.gethostby", "socket.send"))
    program = event in ("subprocess.Popen", "os.system") and any(
        word in str(arguments[:2]) for word in ("'pip'", "pip install", "curl")
    )
    if call or program:
        print("NETWORK", event, arguments[:2])
        raise OSError("no network")

sys.addaudithook(watch)
"""


def run_python(code, directory, environment=None):
    process = subprocess.run(
        [sys.executable, "-c", code], cwd=directory, env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_package_and_the_model_file_load_without_torch(tmp_path):
    code = "import sys, datatools.models.nets.model_file; print('torch' in sys.modules)"
    assert run_python(code, tmp_path).strip() == "False"


def test_missing_extra_errors_name_the_install_command(tmp_path):
    code = """
import sys
sys.modules["ultralytics"] = None
from datatools import DatatoolsError, models
for name in models.__all__:
    try:
        getattr(models, name)
    except DatatoolsError as error:
        print(name, error)
"""
    lines = run_python(code, tmp_path).splitlines()
    assert {"train", "load", "models", "export"} <= {line.split()[0] for line in lines}
    assert all('pip install ".[train]"' in line for line in lines)


@pytest.mark.slow
def test_training_and_using_a_model_touch_neither_the_network_nor_the_users_settings(tmp_path):
    write_yolo(tmp_path / "data")
    write_config(tmp_path / "net.yaml", ALL_BLOCKS_CONFIG)
    settings = tmp_path / "home/Ultralytics/settings.json"
    settings.parent.mkdir(parents=True)
    settings.write_text('{"sync": true}', encoding="utf-8")
    # Ultralytics turns its analytics off by itself when it sees PYTEST_CURRENT_TEST.
    environment = {k: v for k, v in os.environ.items() if k not in SWITCHES and "PYTEST" not in k}
    environment |= {"YOLO_CONFIG_DIR": str(tmp_path / "home"), "ULTRALYTICS_API_KEY": "made-up"}
    environment |= {"DATATOOLS_CACHE": str(tmp_path / "cache")}
    code = f"""{AUDIT_HOOK}
from datatools import models
run = models.train("net.yaml", "data", settings={FAST_SETTINGS | {"plots": True}}).run
detector = models.load(run)
detector.predict("data/images/val/val0.jpg")[0].plot(pil=True)
detector.train(data="data/data.yaml", epochs=1, plots=False, project={str(tmp_path)!r})
"""
    assert "NETWORK" not in run_python(code, tmp_path, environment)
    assert list(settings.parent.iterdir()) == [settings]
    assert json.loads(settings.read_bytes()) == {"sync": True}
