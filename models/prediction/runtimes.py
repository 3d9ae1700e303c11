"""Starts a network in the runtime of its format.

A `Forward` maps (1, 3, height, width) to (1, 4 + classes, anchors), or for a U-Net to
probabilities (1, classes, height, width). Any thread may call it. ONNX Runtime and OpenVINO give
each call one core: one image per core is faster than all cores on one image.
"""

import threading
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from datatools.core.errors import FileError, UsageError, build_missing_extra_error
from datatools.models.prediction.export_metadata import (
    OPENVINO_GRAPH,
    ExportMetadata,
    detect_export_format,
    require_package,
)
from datatools.models.prediction.preprocessing import Size, Tensor
from datatools.runtime.pools import count_cores

Forward = Callable[[Tensor], Tensor]
Device = str | int | None

_WARMUP_SIDE_PX = 128  # a multiple of every stride


def start_runtime(path: Path, metadata: ExportMetadata, size: Size, device: Device) -> Forward:
    export_format = detect_export_format(path)
    if export_format not in ("onnx", "openvino") and not find_spec("torch"):
        raise build_missing_extra_error("train", f"{path} is not an ONNX or OpenVINO export, so running it")
    if export_format is None:
        return _start_torch(path, metadata, size, device)
    if export_format in ("onnx", "openvino") and device not in (None, "cpu"):
        raise UsageError(f"datatools runs {export_format} files on the CPU. Omit --device {device}.")
    factories: dict[str, Callable[[], Forward]] = {
        "onnx": lambda: _start_onnx(path),
        "openvino": lambda: _start_openvino(path, metadata.half),
        "torchscript": lambda: _start_torchscript(path, device),
        "engine": lambda: _start_tensorrt(path, device),
    }
    try:
        forward = factories[export_format]()
        # OpenVINO's bindings hang if two threads make their first call at once.
        width, height = (_WARMUP_SIDE_PX,) * 2 if metadata.dynamic else size
        forward(np.zeros((1, 3, height, width), np.float32))
    except Exception as error:
        # ONNX Runtime's errors share no base class.
        if not isinstance(error, RuntimeError) and "onnxruntime" not in type(error).__module__:
            raise
        cause = " ".join(str(error).split())[-200:]
        raise FileError(path, f"cannot be run here ({cause}). Export it again.") from error
    return forward


def _start_onnx(path: Path) -> Forward:
    runtime = require_package("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda tensor: session.run(None, {"images": tensor})[0]


def _start_openvino(path: Path, half: bool) -> Forward:
    core = require_package("openvino").Core()
    model = core.read_model(path / OPENVINO_GRAPH)
    settings = {
        "NUM_STREAMS": count_cores(),
        "INFERENCE_NUM_THREADS": count_cores(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
        "EXECUTION_MODE_HINT": "PERFORMANCE" if half else "ACCURACY",
    }
    compiled = core.compile_model(model, "CPU", settings)
    thread_state = threading.local()

    def forward(tensor: Tensor) -> Tensor:
        if not hasattr(thread_state, "request"):
            thread_state.request = compiled.create_infer_request()
        return thread_state.request.infer(tensor, share_inputs=True)[0]

    return forward


def _start_torch(path: Path, metadata: ExportMetadata, size: Size, device: Device) -> Forward:
    from datatools.models.environment.devices import select_devices
    from datatools.models.prediction.torch_runtime import start_torch

    return start_torch(path, metadata.card, size, select_devices(device)[0])


def _start_torchscript(path: Path, device: Device) -> Forward:
    import torch

    from datatools.models.environment.devices import select_devices
    from datatools.models.prediction.batching import DynamicBatcher

    selected = select_devices(device)[0]
    with warnings.catch_warnings(action="ignore"):  # torch.jit is deprecated
        return DynamicBatcher(torch.jit.load(path, selected), selected, max_batch_size=1)


def _start_tensorrt(path: Path, device: Device) -> Forward:
    require_package("tensorrt")
    from datatools.models.environment.devices import select_devices
    from datatools.models.prediction.batching import DynamicBatcher
    from datatools.models.ultralytics_compat.export import open_engine

    selected = select_devices(0 if device is None else device)[0]
    engine = open_engine(path, selected)

    def run_engine(images: Any) -> Any:
        return engine((images.half() if engine.fp16 else images).contiguous())[0]

    return DynamicBatcher(run_engine, selected, max_batch_size=1)
