"""`--weights`: one of our models, or an Ultralytics checkpoint read without running its code."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any

from torch import nn
from ultralytics.nn.tasks import DetectionModel, torch_safe_load

from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.models.nets.detection import Network
from datatools.models.nets.weight_transfer import transfer_weights
from datatools.models.ultralytics_compat.yolo import load_network


def is_pickled(weights: Path) -> bool:
    return weights.suffix.lower() == ".pt"


def load_initial_weights(weights: Path, network: Network) -> Finding:
    source = _read_pickled(weights) if is_pickled(weights) else load_network(weights)[0]
    copied_count = transfer_weights(source, network)
    if copied_count < sum(parameter.numel() for parameter in network.parameters()) / 100:
        raise DatatoolsError(
            f"Under 1% of {weights} fits this network. Give weights of the same scale, "
            "such as yolov8n.pt for the papers' models, or leave out --weights."
        )
    return report_transfer(weights, copied_count, network)


def report_transfer(weights: Path, copied_count: int, network: nn.Module) -> Finding:
    total = sum(parameter.numel() for parameter in network.parameters())
    message = f"Carried over {copied_count:,} of {total:,} parameters ({copied_count / total:.0%})."
    return Finding("weights", "note", (weights.as_posix(),), message)


def _read_pickled(file: Path) -> Any:
    remedy = "Give an official checkpoint such as yolov8n.pt, or a model.safetensors."
    try:
        # Ultralytics edits the paths that it is given, and downloads what it then cannot find.
        with tempfile.TemporaryDirectory() as scratch:
            shutil.copyfile(file, Path(scratch, "start.pt"))
            with contextlib.chdir(scratch):
                checkpoint, _ = torch_safe_load("start.pt", safe_only=True)
    except Exception as error:  # Damaged pickles raise all kinds.
        message = f"{file} is damaged, or holds more than Ultralytics' own layers. {remedy}"
        raise DatatoolsError(message) from error
    network = checkpoint.get("ema") or checkpoint.get("model")
    if not isinstance(network, DetectionModel) or network.is_fused():
        raise DatatoolsError(f"{file} holds no detector that can be trained further. {remedy}")
    return network.float()
