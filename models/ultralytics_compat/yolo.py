"""Opens a trained model as an Ultralytics model object."""

from typing import Any

import torch
from typing_extensions import override
from ultralytics import YOLO
from ultralytics.utils import DEFAULT_CFG_DICT

from datatools.core.errors import DatatoolsError, UsageError
from datatools.io.files import StrPath
from datatools.models.environment.devices import set_cpu_threads
from datatools.models.nets.detection import Network
from datatools.models.nets.model_file import ModelCard, find_model_file, read_model
from datatools.models.ultralytics_compat.trainer import NetworkTrainer


class TrainedYolo(YOLO):
    """A `YOLO` read from model.safetensors. Its `model` is the network, and `card` describes it."""

    card: ModelCard
    model: Any
    overrides: dict[str, Any]
    ckpt_path: Any
    model_name: Any

    def __init__(self, file: StrPath) -> None:
        super().__init__(str(file), task="detect")
        # Ultralytics leaves a core idle whenever it picks the CPU: half of a small machine.
        for event in ("on_predict_start", "on_val_start"):
            self.add_callback(event, lambda _: set_cpu_threads())

    @override
    def _load(self, weights: str, task: str | None = None) -> None:
        network, self.card = load_network(weights)
        self.overrides = {"model": weights, "task": task}
        self.overrides |= {key: getattr(self.card, key) for key in ("imgsz", "iou", "max_det")}
        self.model = network
        self.model.args = DEFAULT_CFG_DICT | self.overrides
        self.model.task, self.model.pt_path = task, weights
        self.model_name = self.ckpt_path = weights
        self.ckpt = {"model": network}  # If empty, `train` would start from random weights.

    @property
    @override
    def task_map(self) -> dict[str, dict[str, Any]]:
        return {"detect": super().task_map["detect"] | {"trainer": NetworkTrainer}}


def load(path: StrPath) -> TrainedYolo:
    """Load a run directory or a model.safetensors, ready to predict, export or fine-tune."""
    return TrainedYolo(find_model_file(path).resolve())


def load_network(path: StrPath) -> tuple[Network, ModelCard]:
    """Return the unfused network, in evaluation mode on the CPU, and its card."""
    weights, card = read_model(path)
    if card.task == "segment":
        raise UsageError(
            f"{path} is a U-Net, which Ultralytics cannot run and no detector can start from. "
            "In Python, open it with datatools.models.prediction.load_detector."
        )
    network = Network(card.architecture, card.classes, path)
    try:
        network.load_state_dict({name: torch.from_numpy(w) for name, w in weights.items()})
    except RuntimeError as error:
        raise DatatoolsError(f"The weights in {path} do not fit its model config. Restore it from a backup.") from error
    network.model[-1].max_det = card.max_det
    return network.eval(), card
