"""Train, score, run and export detectors.

These functions need the `train` extra; the `export` extra suffices to run ONNX or OpenVINO exports.

Importing this package loads neither torch nor Ultralytics. It does set the environment variables
that keep Ultralytics offline, because Ultralytics reads them on import.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from datatools.core.errors import build_missing_extra_error
from datatools.models.environment.offline import SWITCHES, switch_off_network

_MODULE_OF = {
    "compare": "commands.compare.command",
    "demo": "demonstration.command",
    "eval": "commands.eval.command",
    "export": "commands.export.command",
    "load": "ultralytics_compat.yolo",
    "load_finder": "prediction.predictor",
    "models": "commands.list_models",
    "predict": "commands.predict.command",
    "read_card": "nets.model_file",
    "train": "commands.train",
}
__all__ = list(_MODULE_OF)
_TORCH_FREE_NAMES = ("eval", "load_finder", "predict", "read_card")
_HAS_TRAIN_EXTRA = all(map(find_spec, ("torch", "ultralytics")))

if _HAS_TRAIN_EXTRA:
    switch_off_network()
else:
    os.environ.update(SWITCHES)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not _HAS_TRAIN_EXTRA and name not in _TORCH_FREE_NAMES:
        raise build_missing_extra_error("train", f"`{name}`")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
