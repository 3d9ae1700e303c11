"""Pretrained timm backbones: where their weights come from, and how they are built.

Only a new run needs the weights. A model file names the architecture and holds every weight.
timm and the Hub's client are imported lazily: they are slow, and most networks need neither.
"""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

from datatools.core.errors import DatatoolsError, UsageError
from datatools.io.files import StrPath, read_json

DEFAULT_BACKBONE = "timm/mobilenetv3_large_100.ra_in1k"
MAX_BACKBONE_PARAMETERS = 300_000_000
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"


class _Config(msgspec.Struct):
    architecture: str
    pretrained_cfg: dict[str, Any] = {}


@dataclass(frozen=True)
class Backbone:
    architecture: str  # timm's name for it
    weights: Path
    source: str  # a Hub repository or an absolute path, which `find_backbone` accepts
    mean: tuple[float, ...]  # RGB normalization of its pretraining, each from 0 to 1
    std: tuple[float, ...]

    def read_state_dict(self) -> dict[str, Tensor]:
        """Load and validate the weights, since timm leaves a layer random if they are missing."""
        import timm

        try:
            state = safetensors.torch.load_file(self.weights)
        except SafetensorError as error:
            message = f"{self.weights} is truncated or corrupt. Download it again."
            raise DatatoolsError(message) from error
        with torch.device("meta"):
            expected = timm.create_model(self.architecture, num_classes=0).state_dict()
        if any(name not in state or state[name].shape != w.shape for name, w in expected.items()):
            raise DatatoolsError(
                f"{self.weights} does not hold the weights of {self.architecture}. "
                f"Keep it beside the {_CONFIG} that it was published with."
            )
        return {name: state[name] for name in expected}

    def create_feature_extractor(self, **options: Any) -> Any:
        """Create timm's feature extractor with these weights."""
        import timm

        overlay = {"state_dict": self.read_state_dict(), "num_classes": 0}
        # timm would warn about the classifier's weights, which are not needed.
        logging.getLogger("timm.models._builder").setLevel(logging.ERROR)
        return timm.create_model(
            self.architecture,
            pretrained=True,
            pretrained_cfg_overlay=overlay,
            features_only=True,
            num_classes=0,
            **options,
        )


def check_backbone(architecture: object) -> str:
    """Reject names such as hf-hub:owner/name, with which a model file could trigger a download."""
    import timm

    name = str(architecture)
    if not re.fullmatch(r"\w+", name, re.ASCII) or not timm.is_model(name):
        raise DatatoolsError(f"timm {timm.__version__} has no network called {name!r}. Correct it, or update timm.")
    return name


def find_backbone(name: StrPath) -> Backbone:
    """`name` is a timm model name, a Hub repository, a downloaded directory, or a weights file."""
    import timm

    path = Path(name)
    if path.exists():
        source = str(path.resolve())
        file = path / _WEIGHTS if path.is_dir() else path
    elif path.suffix == ".safetensors" or path.is_absolute():
        raise UsageError(f"--backbone: there is no {name}. Correct the path.")
    else:
        source = _resolve_repository(str(name))
        file = _download_weights(source)
    if not file.is_file() or file.suffix != ".safetensors":
        raise UsageError(f"--backbone {name} must be a .safetensors file, or hold {_WEIGHTS}.")
    if file.stat().st_size > 4 * MAX_BACKBONE_PARAMETERS:
        raise UsageError(f"{name} has over {MAX_BACKBONE_PARAMETERS:,} parameters. Choose a smaller one.")
    if file.name == _WEIGHTS and file.with_name(_CONFIG).is_file():
        config = read_json(file.with_name(_CONFIG), _Config)
    elif timm.is_model(file.stem):
        timm_config = timm.get_pretrained_cfg(file.stem)
        config = _Config(file.stem.partition(".")[0], timm_config.to_dict() if timm_config else {})
    else:
        raise UsageError(
            f"Cannot identify the architecture of {file}. Name it as timm does, such as "
            f"resnet18.a1_in1k.safetensors, or keep {_WEIGHTS} beside its {_CONFIG}."
        )
    mean = config.pretrained_cfg.get("mean", timm.data.IMAGENET_DEFAULT_MEAN)
    std = config.pretrained_cfg.get("std", timm.data.IMAGENET_DEFAULT_STD)
    return Backbone(check_backbone(config.architecture), file, source, tuple(mean), tuple(std))


def _resolve_repository(name: str) -> str:
    import timm

    name = re.sub(r"^hf[-_]hub:", "", name)
    if "/" in name:
        return name
    with suppress(RuntimeError):  # an unknown tag
        if timm.is_model(name) and (timm_config := timm.get_pretrained_cfg(name)) and timm_config.hf_hub_id:
            return str(timm_config.hf_hub_id)
    raise UsageError(
        f"--backbone: timm has no pretrained {name}, and there is no such file. Use a name "
        f"from huggingface.co/timm, such as {DEFAULT_BACKBONE}."
    )


def _download_weights(repository: str) -> Path:
    """Return the weights file. A cached download is used without contacting the Hub."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    from datatools.hub.errors import translate_hub_errors

    def fetch_files(**options: Any) -> Path:
        hf_hub_download(repository, _CONFIG, **options)
        return Path(hf_hub_download(repository, _WEIGHTS, **options))

    try:
        with translate_hub_errors(repository):
            with suppress(LocalEntryNotFoundError):
                return fetch_files(local_files_only=True)
            return fetch_files()
    except UsageError:
        raise
    except DatatoolsError as error:
        raise DatatoolsError(
            f"{error} Or copy the backbone from another machine: run `hf download {repository} "
            f"{_CONFIG} {_WEIGHTS} --local-dir backbone` there, copy that directory, and pass "
            "--backbone backbone."
        ) from error
