"""Writes a network in each format. OpenVINO and TensorRT start from the ONNX graph."""

import warnings
from pathlib import Path

import torch

from datatools.models.prediction.export_metadata import (
    OPENVINO_GRAPH,
    TORCHSCRIPT_METADATA,
    ExportMetadata,
    require_package,
    write_export_metadata,
)
from datatools.models.prediction.torch_runtime import load_deployable
from datatools.models.ultralytics_compat.export import check_fp16_engine_support, onnx2engine, torch2onnx

REQUIRED_PACKAGES = {
    "onnx": ("onnx", "onnxslim", "onnxruntime"),
    "openvino": ("onnx", "openvino"),
    "torchscript": (),
    "engine": ("tensorrt", "onnx", "onnxslim"),
}
_OPSET = 18  # The deformable blocks use GridSample, which needs opset 16 or later.


def build_export(source: Path, export_format: str, metadata: ExportMetadata, target: Path) -> None:
    """`target` must be in a temporary directory: intermediate files are written next to it."""
    if export_format == "engine" and metadata.half:
        check_fp16_engine_support()
    network = load_deployable(source, metadata.size)
    if metadata.card.task == "detect":
        network.model[-1].dynamic = metadata.dynamic
    example = torch.zeros(1, 3, *metadata.size[::-1])
    network(example)  # creates the head's anchors, which a static graph stores as constants
    with warnings.catch_warnings(action="ignore"):  # The parity check covers tracer warnings.
        if export_format == "torchscript":
            traced = torch.jit.trace(network, example, check_trace=False)
            torch.jit.save(traced, target, {TORCHSCRIPT_METADATA: "{}"})
        else:
            graph = target if export_format == "onnx" else target.with_name("graph.onnx")
            # OpenVINO simplifies a graph by itself.
            _write_onnx(network, example, metadata, graph, slim=export_format != "openvino")
    if export_format == "openvino":
        write_openvino(graph, target)
    elif export_format == "engine":
        onnx2engine(
            str(graph),
            target,
            quantize=16 if metadata.half else None,
            dynamic=metadata.dynamic,
            shape=(1, 3, *metadata.size[::-1]),
            metadata=metadata.to_properties(),
        )
    write_export_metadata(target, metadata)


def write_openvino(graph: Path, target: Path) -> None:
    openvino = require_package("openvino")
    target.mkdir(exist_ok=True)
    model = openvino.Core().read_model(graph)
    openvino.save_model(model, target / OPENVINO_GRAPH, compress_to_fp16=False)


def _write_onnx(
    network: torch.nn.Module, example: torch.Tensor, metadata: ExportMetadata, file: Path, slim: bool
) -> None:
    is_unet = metadata.card.task == "segment"
    # Ultralytics runs a graph with a dynamic batch axis at 640, regardless of its metadata.
    batch = {0: "batch"} if is_unet or not metadata.pinned else {}
    sides = {2: "height", 3: "width"}
    axes = {"images": batch | sides, "output0": batch | (sides if is_unet else {2: "anchors"})}
    torch2onnx(network, example, str(file), _OPSET, dynamic=axes if metadata.dynamic else None)
    onnx = require_package("onnx")
    model = require_package("onnxslim").slim(onnx.load(file)) if slim else onnx.load(file)
    if not batch:
        model.graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    model.ir_version = min(model.ir_version, 10)  # Older runtimes reject later versions.
    onnx.save(model, file)
