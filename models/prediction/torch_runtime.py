"""Runs a model file in torch. A CUDA GPU uses CUDA graphs, and fp16 if that is accurate enough."""

import copy
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from datatools.core.errors import UsageError
from datatools.models.environment.cuda_graphs import GraphRunner
from datatools.models.nets.model_file import ModelCard, read_card
from datatools.models.prediction.batching import DynamicBatcher
from datatools.models.prediction.preprocessing import Size
from datatools.models.prediction.tolerance import compare_outputs, create_test_input

TensorFunction = Callable[[Tensor], Tensor]


def load_deployable(path: Path, size: Size) -> Any:
    """Return the network with its norms fused. It outputs what a `Forward` does."""
    if read_card(path).task == "segment":
        from datatools.models.nets.unet import load_unet  # slow to import

        return nn.Sequential(load_unet(path), nn.Sigmoid()).eval().requires_grad_(False)
    from datatools.models.ultralytics_compat.yolo import load_network

    network, _ = load_network(path)
    stride = int(network.stride.max())
    if any(side % stride for side in size):
        raise UsageError(f"{path} takes sizes that are multiples of {stride}. Give one as --imgsz.")
    return network.prepare_for_inference()


def start_torch(path: Path, card: ModelCard, size: Size, device: torch.device) -> DynamicBatcher:
    network = load_deployable(path, size).to(device)
    if device.type != "cuda":
        return DynamicBatcher(network, device)
    network.to(memory_format=torch.channels_last)
    return DynamicBatcher(accelerate_network(network, card, size, device), device)


def accelerate_network(network: Any, card: ModelCard, size: Size, device: torch.device) -> TensorFunction:
    """Use fp16 if it is within the limits that `export --half` has to meet."""
    run_fp32 = partial(_run_network, network, torch.float32)
    run_fp16 = partial(_run_network, copy.deepcopy(network).half(), torch.float16)
    image = torch.from_numpy(create_test_input(size)).to(device, memory_format=torch.channels_last)
    with torch.inference_mode():
        error = (run_fp16(image) - run_fp32(image)).abs().cpu().numpy()
    _, is_accurate = compare_outputs([np.asarray(error)], card.task, half=True)

    def run_selected(images: Tensor) -> Tensor:
        return run_fp16(images) if is_accurate else run_fp32(images)

    log_fallback = partial(logging.getLogger(__name__).warning, "note: No CUDA graphs: %s.")
    runner = GraphRunner(device, log_fallback)

    def run_batch(images: Tensor) -> Tensor:
        output = runner.run(run_selected, images)
        # A real photo may overflow fp16 where the test image did not.
        return output if output.isfinite().all() else run_fp32(images)

    return run_batch


def _run_network(network: Any, dtype: torch.dtype, images: Tensor) -> Tensor:
    if isinstance(network, nn.Sequential):
        return network[0](images.to(dtype)).float().sigmoid()
    return network.decode_logits(network.compute_logits(images.to(dtype)))
