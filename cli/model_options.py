"""Options shared by the commands that load a trained model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from datatools.models.prediction.detector import Detector

MODEL_HELP = "A run directory, its model.safetensors, or an export."

DeviceOption = Annotated[str | None, typer.Option(metavar="D", help="cpu or a GPU index. Default: a GPU if any.")]
InputSizeOption = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Input size, as 640 or 640x480. Default: as in training.")
]


def load_optional_detector(model_path: Path | None) -> Detector | None:
    if model_path is None:
        return None
    from datatools.models.prediction import load_detector

    return load_detector(model_path, fastest=True)
