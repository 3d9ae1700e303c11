"""Ultralytics' data.yaml: class names and the image paths of each split."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from datatools.core.errors import DatatoolsError, FileError
from datatools.formats.splits import parse_split_name
from datatools.io.file_index import FileIndex, get_base_name, get_stem
from datatools.io.yaml_files import read_yaml

MAX_CLASSES = 100_000

_NULL_VALUES = ("", "~", "null", "None")
_STANDARD_STEMS = ("data", "dataset")


@dataclass(frozen=True)
class DataYaml:
    file: str
    names: tuple[str, ...]
    path: str
    split_paths: dict[str, list[str]]  # split -> directories and list files
    has_keypoints: bool


def parse_class_names(config: Any, path: object, *, allow_duplicates: bool = False) -> tuple[str, ...]:
    """Return the class names in id order, or (). `config` is YAML with its scalars as strings."""
    if not isinstance(config, dict):
        raise FileError(path, "is not a list of keys such as `names:` and `train:`. Correct it.")
    keys = _to_lowercase_keys(config)
    names, raw_count = keys.get("names", ""), keys.get("nc", "")
    class_count = None if raw_count in _NULL_VALUES else _parse_integer(raw_count, path, "nc")
    if names in _NULL_VALUES:
        return tuple(map(str, range(class_count or 0)))
    if isinstance(names, dict):
        by_id = {_parse_integer(key, path, "the class id"): name for key, name in names.items()}
        if sorted(by_id) != list(range(len(names))):
            reason = f"must number its names 0 to {len(names) - 1}, without gaps. Correct it."
            raise FileError(path, reason)
        names = [by_id[index] for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise FileError(path, "must list its classes like this: names: [crack, rust]")
    if class_count is not None and class_count != len(names):
        raise FileError(path, f"has nc: {class_count} but {len(names)} names. Correct one of them.")
    return clean_class_names(names, path) if allow_duplicates else require_unique_names(names, path)


def clean_class_names(raw_names: list[str], path: object) -> tuple[str, ...]:
    names = tuple(name.strip() for name in raw_names)
    if "" in names:
        raise FileError(path, f"has no name for class {names.index('')}. Give it one.")
    return names


def require_unique_names(raw_names: list[str], path: object) -> tuple[str, ...]:
    names = clean_class_names(raw_names, path)
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise FileError(path, f"names two classes '{duplicates[0]}'. Give each its own name.")
    return names


def find_data_yaml(tree: FileIndex, entry: str | None) -> DataYaml | None:
    """Parse `entry` if it is given, else the outermost dataset YAML file in `tree`."""
    if entry is not None:
        return _parse_data_yaml(entry, read_yaml(tree.root / entry, as_text=True), tree)
    candidates = []
    for file in tree.list_by_suffix(".yaml", ".yml"):
        try:
            config = read_yaml(tree.root / file, as_text=True)
        except FileError:
            if is_standard_yaml_name(file):
                raise
            continue
        keys = _to_lowercase_keys(config) if isinstance(config, dict) else {}
        if is_standard_yaml_name(file) or "names" in keys or {"train", "nc"} <= keys.keys():
            candidates.append(((file.count("/"), not is_standard_yaml_name(file)), file, config))
    best_rank = min((rank for rank, _, _ in candidates), default=None)
    best = [_parse_data_yaml(file, config, tree) for rank, file, config in candidates if rank == best_rank]
    if len(best) > 1:
        files = ", ".join(data.file for data in best[:5])
        raise DatatoolsError(
            f"{tree.root} describes several datasets ({files}). Pass one of these files instead of the directory."
        )
    return best[0] if best else None


def is_standard_yaml_name(file: str) -> bool:
    return get_stem(file).lower() in _STANDARD_STEMS and get_base_name(file).lower().endswith(("yaml", "yml"))


def _parse_data_yaml(file: str, config: Any, tree: FileIndex) -> DataYaml:
    path = tree.root / file
    names = parse_class_names(config, path, allow_duplicates=True)
    keys = _to_lowercase_keys(config)
    split_paths = {}
    for key in ("train", "validation", "valid", "val", "test", "path"):
        value = keys.get(key, "")
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(item, str) and "\0" not in item for item in values):
            raise FileError(path, f"must give `{key}:` a path, or a list of paths. Correct it.")
        if paths := [item for item in values if item not in _NULL_VALUES]:
            split_paths[key if key == "path" else parse_split_name(key)] = paths
    return DataYaml(file, names, split_paths.pop("path", [""])[0], split_paths, "kpt_shape" in keys)


def _to_lowercase_keys(config: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in config.items()}


def _parse_integer(value: object, path: object, field_name: str) -> int:
    if isinstance(value, str) and value.isdecimal() and len(value) < 9 and int(value) < MAX_CLASSES:
        return int(value)
    reason = f"has {str(value)[:40]!r} as {field_name}, not a whole number under {MAX_CLASSES:,}."
    raise FileError(path, f"{reason} Correct it.")
