import subprocess
import sys

import pytest
from labelme_samples import write_labelled_photos

pytestmark = pytest.mark.slow


def test_help_loads_no_heavy_library():
    code = "import sys, datatools.cli.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], encoding="utf-8").split()
    assert "typer" in loaded
    assert not {"numpy", "cv2", "torch", "rich.console", "yaml"} & set(loaded)


def test_exactly_one_opencv_is_installed():
    from importlib.metadata import packages_distributions

    assert set(packages_distributions()["cv2"]) == {"opencv-python-headless"}


def test_converting_valid_photos_loads_neither_numpy_nor_opencv(tmp_path):
    write_labelled_photos(tmp_path / "labelme", 3)
    code = "import sys, datatools; datatools.convert('labelme', 'out'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert "PIL" in loaded
    assert not {"numpy", "cv2", "torch"} & set(loaded)


GLOBAL_STATE_SCRIPT = """
import ctypes, gc, os
import PIL.Image

def get_state():
    return dict(os.environ), PIL.Image.MAX_IMAGE_PIXELS, gc.get_threshold()

symbols, getitem = [], ctypes.CDLL.__getitem__
ctypes.CDLL.__getitem__ = lambda lib, name: (symbols.append(name), getitem(lib, name))[1]
import cv2  # which sets variables of its own
initial_state = get_state()
import datatools
for name in datatools.__all__:
    getattr(datatools, name)
datatools.convert("labelme", "out")
datatools.augment("out")
assert get_state() == initial_state and "mallopt" not in symbols
"""


def test_the_library_changes_nothing_process_wide(tmp_path):
    write_labelled_photos(tmp_path / "labelme", 3)
    process = subprocess.run([sys.executable, "-c", GLOBAL_STATE_SCRIPT], cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stderr.decode()
