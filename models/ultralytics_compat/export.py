"""Ultralytics' helpers for ONNX and TensorRT, which are not part of its public interface."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ultralytics.utils.export.engine import onnx2engine, torch2onnx

from datatools.core.errors import DatatoolsError

__all__ = ["check_fp16_engine_support", "onnx2engine", "open_engine", "torch2onnx"]


def check_fp16_engine_support() -> None:
    """From version 11, TensorRT needs `modelopt` to select the fp16 layers."""
    if int(import_module("tensorrt").__version__.split(".")[0]) >= 11 and not find_spec("modelopt"):
        raise DatatoolsError(
            "With TensorRT 11, --half needs NVIDIA's Model Optimizer. Install it with "
            '`pip install "nvidia-modelopt[onnx]>=0.44"`, or leave out --half.'
        )


def open_engine(path: Path, device: Any) -> Any:
    from ultralytics.nn.backends.tensorrt import TensorRTBackend

    return TensorRTBackend(path, device)
