"""Undo a dataset's last commit. The files that it added are kept until the history is cleared."""

import os
from collections.abc import Collection
from pathlib import Path

from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.io import journal
from datatools.io.files import read_bytes, read_json
from datatools.store import history
from datatools.store.label_files import hash_rows
from datatools.store.loader import load_dataset
from datatools.store.transaction import read_photos


def undo_last_commit(
    root: Path, force: bool, photo_ids: Collection[int] | None = None
) -> tuple[history.Commit, list[Finding]]:
    """The caller must hold the write lock. `photo_ids` are the photos of the commit, if known."""
    number = history.find_head_commit(root)
    if number is None or not (root / history.get_effects_path(number)).exists():
        cause = ", as its old states were cleared" if number else ""
        raise DatatoolsError(f"{root} has no change to undo{cause}.")
    effects = read_json(root / history.get_effects_path(number), history.CommitEffects)
    restore_moves = [(history.get_backup_path(number, index), file) for index, file in enumerate(effects.kept)]
    if not all(os.path.lexists(root / file) for file, _ in restore_moves):
        raise DatatoolsError(f"Files of change {number} are missing from {root / history.HISTORY_DIRECTORY}.")
    edited = [] if force else _find_endangered_edits(root, effects, photo_ids)
    if edited:
        raise DatatoolsError(
            f"{pluralize(len(edited), 'file')} of change {number} changed externally since, such as"
            f" {edited[0]}. Undoing the change would discard those edits. To undo it anyway, run:"
            " datatools undo --force"
        )
    undone_directory = history.get_undone_directory(number)
    moves = [
        *((file, f"{undone_directory}/{file}") for file in effects.added),
        *((target, origin) for origin, target in reversed(effects.moved)),
    ]
    moves = [move for move in moves if os.path.lexists(root / move[0])]
    # With `force`, files at the paths being restored are moved into the history first.
    vacated = {origin for origin, _ in moves}
    restored = (target for _, target in (*moves, *restore_moves) if not target.startswith(undone_directory))
    colliding = [f for f in restored if force and f not in vacated and os.path.lexists(root / f)]
    moves = [*((file, f"{undone_directory}/{file}") for file in colliding), *moves, *restore_moves]
    moves.append((history.get_effects_path(number), f"{undone_directory}/effects.json"))
    moves.append((history.get_commit_path(number), history.get_commit_path(number, undone=True)))
    journal.apply_moves(root, moves)
    message = f"The removed files, including any edits, are in {undone_directory}."
    findings = [Finding("files-kept", "note", (), message)] if force else []
    return history.read_commit(root, number, undone=True), findings


def _find_endangered_edits(root: Path, effects: history.CommitEffects, photo_ids: Collection[int] | None) -> list[str]:
    """Return the externally edited files that the undo would lose. Moved files keep their edits."""
    state, photos = load_dataset(root) if photo_ids is None else read_photos(root, photo_ids)
    for _ in photos:
        pass
    at_risk = {file for file in state.edited_files if effects.renumbered and file.endswith(".txt")}
    at_risk |= state.edited_files.intersection(effects.added)
    at_risk.update(target for _, target in effects.moved if not os.path.lexists(root / target))
    for file in effects.indexes.keys() - ({"data.yaml"} - set(effects.added)):
        if (root / file).exists() and hash_rows(read_bytes(root / file)) != effects.indexes[file]:
            at_risk.add(file)
    return sorted(at_risk)
