"""Keeps Ultralytics and the runtimes off the network, and the user's Ultralytics settings intact.

Each reads its switches once, at import. Child processes, such as the workers of a run on
several GPUs, inherit them.
"""

import json
import os
import tempfile
from importlib.util import find_spec
from pathlib import Path

from datatools.io.files import write_atomically
from datatools.runtime import cache
from datatools.runtime.pools import count_cores

SWITCHES = {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "1",
    "YOLO_VERBOSE": "false",
}
_REPORTERS = ("sync", "clearml", "comet", "dvc", "mlflow", "raytune", "wandb")
_FONTS = ("Arial.ttf", "Arial.Unicode.ttf")


def switch_off_network() -> None:
    os.environ.update(SWITCHES)
    os.environ.pop("ULTRALYTICS_API_KEY", None)
    try:
        directory = _write_config(cache.get_cache_directory().absolute())
    except OSError:  # A read-only home, as containers often have.
        directory = _write_config(Path(tempfile.mkdtemp(prefix="datatools-")))
    os.environ["YOLO_CONFIG_DIR"] = str(directory)
    # Left unset, Ultralytics sets it to 1, and we could not tell that from the user's value.
    os.environ.setdefault("OMP_NUM_THREADS", str(count_physical_cores()))


def count_physical_cores() -> int:
    """Count those that this process may use. Two threads on one core only slow a convolution."""
    import psutil  # It comes with the train extra.

    return min(count_cores(), psutil.cpu_count(logical=False) or count_cores())


def find_package_directory(package: str) -> Path:
    """Locate an installed package without importing it."""
    spec = find_spec(package)
    assert spec and spec.origin
    return Path(spec.origin).parent


def _write_config(directory: Path) -> Path:
    """Write settings with all reporting off, and a font in place of the downloaded ones."""
    private = directory / "Ultralytics"
    if not (private / "settings.json").exists():
        settings = json.dumps(dict.fromkeys(_REPORTERS, False))
        write_atomically(private / "settings.json", settings.encode())
    for name in _FONTS:
        if not (private / name).exists():
            font = find_package_directory("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"
            write_atomically(private / name, font.read_bytes())
    return directory
