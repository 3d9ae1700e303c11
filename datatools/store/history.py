"""The commit log, and backups of the files that each commit removed or overwrote."""

import os
from datetime import datetime
from pathlib import Path

import msgspec

from datatools.io.files import read_json
from datatools.io.journal import METADATA_DIRECTORY, Move

HISTORY_DIRECTORY = f"{METADATA_DIRECTORY}/history"


class Commit(msgspec.Struct, frozen=True):
    number: int
    time: datetime
    command: str
    summary: str


class CommitEffects(msgspec.Struct, frozen=True):
    """The file operations of a commit, from which it can be undone."""

    added: list[str]
    moved: list[Move]
    kept: list[str]  # removed or overwritten files; each backup is named by its index here
    indexes: dict[str, str]  # digests of the metadata files after the commit
    renumbered: bool  # existing class ids now refer to other classes


def get_commit_path(number: int, undone: bool = False) -> str:
    return f"{HISTORY_DIRECTORY}/{number:06}{'.undone' * undone}.json"


def get_commit_directory(number: int) -> str:
    return f"{HISTORY_DIRECTORY}/{number:06}"


def get_effects_path(number: int) -> str:
    return f"{get_commit_directory(number)}/effects.json"


def get_backup_path(number: int, index: int) -> str:
    return f"{get_commit_directory(number)}/kept/{index}"


def get_undone_directory(number: int) -> str:
    """Return the directory to which an undo moves the files that commit `number` added."""
    return f"{get_commit_directory(number)}/undone"


def list_commits(root: Path) -> dict[int, bool]:
    """Map each commit number, in order, to whether it was undone. Numbers are never reused."""
    files = os.listdir(root / HISTORY_DIRECTORY) if (root / HISTORY_DIRECTORY).is_dir() else []
    name_parts = (file[:-5].partition(".") for file in files if file.endswith(".json"))
    return dict(sorted((int(stem), bool(undone_suffix)) for stem, _, undone_suffix in name_parts if stem.isdecimal()))


def find_head_commit(root: Path) -> int | None:
    """Return the number of the latest commit that has not been undone."""
    return max((number for number, undone in list_commits(root).items() if not undone), default=None)


def read_commit(root: Path, number: int, undone: bool) -> Commit:
    return read_json(root / get_commit_path(number, undone), Commit)
