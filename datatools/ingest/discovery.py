"""Locate the dataset of a command, with or without --data."""

import os
from pathlib import Path

from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.shell_quoting import quote_argument
from datatools.io.files import StrPath
from datatools.store.history import HISTORY_DIRECTORY
from datatools.store.manifest import is_dataset


def locate_dataset(data: StrPath | None) -> Path:
    """Return `data`, else the working directory if it is a dataset, else the only one under it."""
    if data is not None:
        if not os.path.exists(data):
            raise UsageError(f"{data} does not exist. Pass a dataset directory to --data.")
        return Path(data).resolve()
    candidates = find_local_datasets()
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise UsageError(
            "No dataset is in or directly under this directory. Name one with --data DIR, or create"
            " one: datatools convert labelme/ out/"
        )
    choices = "".join(f"\n  --data {quote_argument(path.name)}" for path in candidates)
    raise UsageError(f"There are {len(candidates)} datasets here. Add one of these:{choices}")


def find_local_datasets() -> list[Path]:
    """Return the working directory if it is a dataset, else the datasets directly under it."""
    working_directory = Path.cwd()
    return (
        [working_directory]
        if _is_dataset_like(working_directory)
        else sorted(filter(_is_dataset_like, working_directory.iterdir()))
    )


def _is_dataset_like(directory: Path) -> bool:
    return is_dataset(directory) or os.path.isfile(directory / "data.yaml")


def locate_native_dataset(data: StrPath | None, *, allow_undone: bool = False) -> Path:
    """Locate a dataset that datatools wrote. `allow_undone` accepts one with only a history."""
    path = locate_dataset(data)
    root = path.parent if path.name == "data.yaml" else path
    if not (is_dataset(root) or (allow_undone and os.path.isdir(root / HISTORY_DIRECTORY))):
        raise DatatoolsError(
            f"datatools did not write {root}, so it will not modify it. Make a copy to work on:"
            f" datatools convert {quote_argument(str(data or root))} out/"
        )
    return root
