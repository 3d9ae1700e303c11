"""The index files that a trainer reads: data.yaml and the fold files."""

from collections import defaultdict
from collections.abc import Sequence

from datatools.core.dataset import Sample
from datatools.core.settings import Settings
from datatools.io.yaml_files import dump_yaml
from datatools.store.layout import SPLIT_KEYS
from datatools.store.state import DatasetState

# `path` is never written because Ultralytics resolves it against the working directory.
_MANAGED_KEYS = ("path", *SPLIT_KEYS, "nc", "names")


def build_index_files(
    state: DatasetState, names: Sequence[str], photos: Sequence[Sample], settings: Settings
) -> dict[str, bytes]:
    classes = {"names": dict(enumerate(names))}
    files: dict[str, bytes] = {}
    for fold in _list_fold_numbers(settings):
        yaml_file, *list_files = _get_fold_paths(fold)
        lists = dict(zip(("train", "val"), list_files, strict=True))
        for split, lines in _build_fold_lines(photos, fold, settings).items():
            files[lists[split]] = "".join(lines).encode()
        files[yaml_file] = dump_yaml(lists | classes)

    directories = defaultdict(set)
    # A split whose image files are missing stays listed.
    for file, split in (
        *((photo.file, photo.split) for photo in photos if not photo.gone),
        *((file, state.layout.find_split(file)) for file in state.untracked_files),
    ):
        directories[split].add(file.rpartition("/")[0])
    for photo in photos:
        directories[photo.split].update(v.file.rpartition("/")[0] for v in photo.variants if v.path)
    user_entries = {key: value for key, value in state.config.items() if key not in _MANAGED_KEYS}
    config = state.layout.build_split_entries(directories) | classes | user_entries
    # Reuse the existing bytes if the content is equal, to preserve the user's comments.
    is_unchanged = config == state.config
    files["data.yaml"] = (state.root / "data.yaml").read_bytes() if is_unchanged else dump_yaml(config)
    return files


def list_existing_index_files(state: DatasetState) -> set[str]:
    folds = [file for fold in _list_fold_numbers(state.settings) for file in _get_fold_paths(fold)]
    return {file for file in ("data.yaml", *folds) if (state.root / file).exists()}


def _list_fold_numbers(settings: Settings) -> range:
    return range(1, len(settings.folds.shares) + 1) if settings.folds else range(0)


def _get_fold_paths(fold: int) -> tuple[str, str, str]:
    return f"fold{fold}.yaml", f"folds/{fold}-train.txt", f"folds/{fold}-val.txt"


def _build_fold_lines(photos: Sequence[Sample], fold: int, settings: Settings) -> dict[str, list[str]]:
    is_val_unaugmented = settings.augment is not None and settings.augment.only == "train"
    lines: dict[str, list[str]] = {"train": [], "val": []}
    for photo in photos:
        in_val = photo.fold == fold
        if not photo.usable or (in_val and photo.guessed):
            continue
        images = (photo, *(v for v in photo.variants if v.is_tile or not (in_val and is_val_unaugmented)))
        # Ultralytics resolves a line against the list's directory only if it starts with "./".
        lines["val" if in_val else "train"] += (f"./../{i.file}\n" for i in images if i.usable)
    return lines
