"""Finds a model config by name: a built-in one, one of Ultralytics', or a user's YAML file."""

import re
from pathlib import Path
from typing import Literal

from datatools.core.errors import UsageError
from datatools.io.files import StrPath
from datatools.io.yaml_files import read_yaml
from datatools.models.environment.offline import find_package_directory
from datatools.models.nets.architecture import Architecture, check_architecture

AUTO = "auto"
CONFIG_DIRECTORY = Path(__file__).parent / "configs"
BUILTIN_MODELS = tuple(sorted(path.stem for path in (CONFIG_DIRECTORY / "networks").glob("*.yaml")))


def find_architecture(model: StrPath) -> tuple[str, Architecture]:
    """Return the model's short name and its validated config."""
    path = Path(model)
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    if is_yaml and path.is_file():
        return path.stem, _read_config(path, path.stem)
    name = (str(model).rpartition(".")[0] if is_yaml else str(model)).lower()
    name = "ned" if name == "yolo-ned" else name
    if name == AUTO:
        return name, find_architecture("yolov8n")[1]
    if name == "unet":
        return name, _read_config(CONFIG_DIRECTORY / "unet.yaml", name)
    if name in BUILTIN_MODELS:
        return name, _read_config(CONFIG_DIRECTORY / "networks" / f"{name}.yaml", name)
    stock = {p.stem: p for p in find_package_directory("ultralytics").glob("cfg/models/*/yolo*.yaml")}
    # yolov10n has a file of its own; yolov8n is a scale within yolov8.yaml.
    if file := stock.get(name) or stock.get(re.sub(r"(?<=\d)[nsmlx]", "", name, count=1)):
        return name, _read_config(file, name)
    if path.suffix.lower() in (".pt", ".safetensors"):
        raise UsageError(f"To start from {model}, name a network and add --weights {model}")
    raise UsageError(
        f"There is no model or YAML file called {model}. Use auto, unet, one of "
        f"{', '.join(BUILTIN_MODELS)}, "
        "an Ultralytics detector such as yolov8n, yolo11n or yolo26n, or a YAML file of your own."
    )


def get_task(architecture: Architecture) -> Literal["detect", "segment"]:
    return "segment" if "unet" in architecture else "detect"


def _read_config(path: Path, name: str) -> Architecture:
    content = read_yaml(path)
    if isinstance(content, dict) and get_task(content) == "segment":  # `UNet` validates this.
        return {key: content[key] for key in ("unet", "pretrained") if key in content}
    # As in Ultralytics, a name such as yolov8s-mine picks the scale.
    scale = re.search(r"yolov?\d+([nsmlx])", name)
    if scale and isinstance(content, dict):
        content = {"scale": scale[1]} | content
    return check_architecture(content, path)
