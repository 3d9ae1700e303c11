"""model.safetensors: a network's weights and its model card. The file contains no code."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

import msgspec
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.shell_quoting import quote_argument
from datatools.io.files import StrPath, read_bytes, write_atomically
from datatools.models.nets.architecture import Architecture

FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"
RUN_FILE = "run.json"
_CARD_KEY = "datatools"


class LabelStatistics(msgspec.Struct, frozen=True):
    """Statistics of the training images, variants included."""

    images: int
    boxes: list[int]  # of each class
    densest: int  # the maximum number of boxes in one image, in any split
    too_small: int  # boxes that are too thin to learn well at this image size
    small_areas: list[float] = []  # for each class, the 10th percentile of box area in pixels


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    """Everything about a model but its weights. Photos are given by their `Sample.digest`."""

    format_version: int = FORMAT_VERSION
    name: str
    architecture: Architecture
    task: Literal["detect", "segment"] = "detect"
    classes: list[str]
    imgsz: int
    tile: int | None = None  # the side of the training tiles, in pixels of the original photo
    max_det: int
    iou: float = 0.7  # the IoU threshold of NMS
    recipe: str
    settings: dict[str, Any]
    statistics: LabelStatistics
    data: str  # the dataset's path relative to the run directory; empty in a model file
    commit: int | None = None  # the dataset's last change, as `history` numbers it
    data_digest: str  # of the images, labels and splits that training saw
    weights: str | None = None  # the file that training started from
    backbone: str | None = None  # where the pretrained backbone came from
    trained_on: list[str]
    validated_on: list[str]
    own_val: int | None = None  # how many of those, from the start, this run itself validated on
    scenes: dict[str, int] = {}  # scene id of every photo, if the dataset's split recorded them
    signatures: list[bytes] = []  # of `trained_on + validated_on`, to detect their duplicates
    split_by_run: bool = False  # the dataset had no val split; its other photos are the test split
    ratio: str | None = None  # for that split, if not the paper's
    thresholds: dict[str, float] = {}  # confidence for each class name
    thresholds_recall: float | None = None  # the recall they were chosen for, if not for best F1
    unsure: dict[str, tuple[float, float]] = {}  # uncertainty band for each class name

    def strip_paths(self) -> "ModelCard":
        """Return a copy without directory paths, which is safe to share."""
        recipe, weights = (PureWindowsPath(path or "").name for path in (self.recipe, self.weights))
        backbone = self.backbone and PureWindowsPath(self.backbone).name
        changes = {"data": "", "recipe": recipe, "weights": weights or None, "backbone": backbone}
        return msgspec.structs.replace(self, **changes)

    def replace_thresholds(
        self,
        thresholds: Mapping[str, float],
        recall: float | None = None,
        bands: Mapping[str, tuple[float, float]] | None = None,
    ) -> "ModelCard":
        """Return a copy with these thresholds. The old bands are dropped with the old ones."""
        return msgspec.structs.replace(
            self,
            thresholds={name: float(value) for name, value in thresholds.items()},
            thresholds_recall=recall,
            unsure={name: (float(a), float(b)) for name, (a, b) in (bands or {}).items()},
        )

    def is_own_val(self, digests: Collection[str]) -> bool:
        """Return whether `digests` and this run's val photos overlap by over half of each."""
        validated = set(self.validated_on[: self.own_val])
        return 2 * len(validated.intersection(digests)) > max(len(validated), len(digests))

    def get_signatures(self, digests: list[str]) -> dict[str, bytes]:
        """Return the signature for each of `digests`, or b"" if none is stored."""
        signatures = dict(zip(self.trained_on + self.validated_on, self.signatures, strict=False))
        return {digest: signatures.get(digest, b"") for digest in digests}


class _Version(msgspec.Struct):
    format_version: int


def format_resume_command(run: Path) -> str:
    return f"datatools train --resume {quote_argument(run.as_posix())}"


def find_model_file(path: StrPath) -> Path:
    """Return `path` if it is a file, or the model file in that run directory."""
    path = Path(path)
    file = path / MODEL_FILE if path.is_dir() else path
    if file.is_file():
        return file
    if (path / RUN_FILE).is_file():
        raise DatatoolsError(f"The run {path} is not finished: {format_resume_command(path)}")
    raise UsageError(f"There is no {file}. Name a run directory of `datatools train` or its model.")


def decode_card(text: str | bytes, source: Path) -> ModelCard:
    try:
        version = msgspec.json.decode(text, type=_Version).format_version
        if version > FORMAT_VERSION:
            raise DatatoolsError(
                f"{source} has format version {version}, and this datatools reads up to "
                f"{FORMAT_VERSION}. Update datatools."
            )
        return msgspec.json.decode(text, type=ModelCard)
    except (msgspec.DecodeError, RecursionError) as error:
        raise DatatoolsError(f"{source} is corrupt ({error}). Restore it from a backup.") from error


def find_run_dataset(run: Path) -> Path | None:
    """Return the dataset that `run` was trained on, if it still exists."""
    if not (run / RUN_FILE).is_file():
        return None
    path = (run / decode_card(read_bytes(run / RUN_FILE), run / RUN_FILE).data).resolve()
    return path if path.exists() and path != run.resolve() else None


def read_card(path: StrPath) -> ModelCard:
    """The card of a model file or a finished run, without reading the weights."""
    with _open_model_file(path) as (_, card):
        return card


def read_model(path: StrPath) -> tuple[dict[str, NDArray[Any]], ModelCard]:
    with _open_model_file(path) as (file, card):
        names = file.keys()
        # Copies, because Windows cannot replace a file that is still mapped.
        return {name: file.get_tensor(name).copy() for name in names}, card


def write_model(file: Path, weights: Mapping[str, NDArray[Any]], card: ModelCard) -> None:
    arrays = {name: array.copy(order="C") for name, array in weights.items()}
    metadata = {_CARD_KEY: msgspec.json.encode(card.strip_paths()).decode()}
    write_atomically(file, safetensors.numpy.save(arrays, metadata))


def write_thresholds(
    path: StrPath,
    thresholds: Mapping[str, float],
    recall: float | None = None,
    bands: Mapping[str, tuple[float, float]] | None = None,
) -> None:
    """Replace the confidence thresholds atomically."""
    weights, card = read_model(path)
    write_model(find_model_file(path), weights, card.replace_thresholds(thresholds, recall, bands))


@contextmanager
def _open_model_file(path: StrPath) -> Iterator[tuple[Any, ModelCard]]:
    file = find_model_file(path)
    remedy = f"Use the {MODEL_FILE} of a finished `datatools train`."
    try:
        with safe_open(file, "np") as handle:
            text = (handle.metadata() or {}).get(_CARD_KEY)
            if text is None:
                raise DatatoolsError(f"{file} was not written by datatools. {remedy}")
            yield handle, decode_card(text, file)
    except (SafetensorError, TypeError) as error:
        raise DatatoolsError(f"{file} is truncated or corrupt ({error}). {remedy}") from error
