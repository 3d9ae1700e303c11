"""The staging directory, in which workers write new files before the commit."""

import os
import uuid
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from datatools.core.dataset import SPLITS, UNSPLIT
from datatools.io.journal import Move

_SPLIT_DIRECTORIES = [f"{kind}/{split}" for kind in ("images", "labels") for split in (*SPLITS, UNSPLIT)]


@dataclass(frozen=True)
class StagingArea:
    """Mirrors the dataset's layout, so that a new directory is committed by a single rename."""

    root: Path
    directory: str  # relative to `root`

    @cached_property
    def _base(self) -> str:
        return f"{self.root}{os.sep}"

    def create_directories(self) -> "StagingArea":
        for directory in _SPLIT_DIRECTORIES:
            os.makedirs(self.root / self.directory / directory)
        return self

    def write_file(self, target_path: str, data: bytes) -> str:
        """Return the absolute path written. A wrong `target_path` only costs an extra rename."""
        path = f"{self._base}{self.directory}/{target_path}"
        try:
            with open(path, "xb") as file:
                file.write(data)
        except (FileExistsError, FileNotFoundError):
            if "/" not in target_path:
                raise
            return self.write_file(uuid.uuid4().hex + os.path.splitext(target_path)[1], data)
        return path

    def contains_path(self, path: str) -> bool:
        return self.to_relative_path(path).startswith(self.directory)

    def to_relative_path(self, path: str) -> str:
        return path.removeprefix(self._base)

    def merge_directory_moves(self, moves: list[Move]) -> list[Move]:
        """Replace the moves into each new, fully staged directory with one directory rename."""
        base = self._base
        grouped: dict[str, list[Move]] = defaultdict(list)
        for move in moves:
            grouped[move[1].rpartition("/")[0]].append(move)
        for directory in grouped.keys() & _SPLIT_DIRECTORIES:
            staged = f"{self.directory}/{directory}"
            if (
                not os.path.lexists(base + directory)
                and all(origin == f"{self.directory}/{target}" for origin, target in grouped[directory])
                and len(os.listdir(base + staged)) == len(grouped[directory])
            ):
                grouped[directory] = [(staged, directory)]
        return [move for group in grouped.values() for move in group]
