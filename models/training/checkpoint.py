"""The state of an unfinished run: one file of tensors and numbers, replaced atomically."""

import csv
import io
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import torch
from torch import Tensor

from datatools.core.errors import DatatoolsError
from datatools.io.files import write_atomically

CHECKPOINT_FILE = "checkpoint.pt"
RESULTS_FILE = "results.csv"


class BestEpoch(TypedDict):
    epoch: int
    fitness: float
    weights: dict[str, Tensor]
    scores: dict[str, Any]


class Checkpoint(TypedDict):
    """The keys are stored data."""

    epochs: int  # completed
    finished: bool
    seconds: float
    batch: int  # lower than the recipe's if memory ran out
    results: bytes  # results.csv
    best: BestEpoch
    weights: dict[str, Tensor]
    average: dict[str, Tensor]  # the EMA
    average_updates: int
    optimizer: dict[str, Any]
    scaler: dict[str, Any]
    pending_batches: NotRequired[int]  # accumulated since the last update
    pending_gradients: NotRequired[Tensor | None]


def write_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    write_atomically(run_directory / CHECKPOINT_FILE, buffer.getvalue())
    write_atomically(run_directory / RESULTS_FILE, checkpoint["results"])


def read_checkpoint(run_directory: Path) -> Checkpoint | None:
    file = run_directory / CHECKPOINT_FILE
    if not file.exists():
        return None
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (EOFError, LookupError, OSError, RuntimeError, pickle.UnpicklingError) as error:
        raise DatatoolsError(
            f"{file} is damaged. Delete it, and --resume will start the run from its first epoch."
        ) from error


def append_result_row(results_csv: bytes, row: Mapping[str, float]) -> bytes:
    """Return results.csv with one more row. A cell is empty if its epoch lacks that column."""
    reader = csv.DictReader(results_csv.decode().splitlines())
    rows = [*reader, {name: f"{value:.6g}" for name, value in row.items()}]
    columns = dict.fromkeys([*(reader.fieldnames or ()), *row])
    text = io.StringIO()
    # The learning rates stay last, even if the first rows have no validation columns.
    ordered = sorted(columns, key=lambda name: name.startswith("lr/"))
    writer = csv.DictWriter(text, ordered, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()
