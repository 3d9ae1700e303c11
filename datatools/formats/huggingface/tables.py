"""The files of a Hugging Face dataset: its card, and its rows in Parquet or metadata.jsonl.

`datasets` interprets the features. Its `load_dataset` is not used: it follows a card's `data_files`
to any path or URL, and caches a second copy of every image.
"""

import posixpath
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec
from huggingface_hub import DatasetCardData

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError, build_missing_extra_error
from datatools.formats.path_resolver import join_path
from datatools.formats.splits import find_directory_split, find_split_in_name
from datatools.io.file_index import FileIndex, get_stem
from datatools.io.files import MAX_FILE_BYTES, read_text
from datatools.io.yaml_files import parse_yaml

try:
    import datasets
    import pyarrow.parquet
except ImportError as error:
    raise build_missing_extra_error("parquet", "A Parquet or imagefolder dataset") from error

MAX_ROWS = 5_000_000
MAX_GROUP_BYTES = 4 << 30

CARD_FILE = "README.md"
CLASS_COLUMNS = ("category", "categories", "label", "labels", "category_id")
PUSH_METADATA_KEY = b"datatools"  # in the schema's metadata
_FRONT_MATTER = re.compile(r"---\r?\n(.*?)\n---", re.DOTALL)


@dataclass(frozen=True)
class Table:
    rows: list[Any]  # without the images' bytes
    positions: list[tuple[int, int]]  # (row group, index in it) per row, if images are embedded
    names: tuple[str, ...] = ()
    push_metadata: bytes | None = None


@dataclass(frozen=True)
class DatasetCard:
    names: tuple[str, ...] = ()
    patterns: tuple[tuple[str, str], ...] = ()  # split and file pattern, of the default config
    data_directory: str = "."  # the default config's data_dir

    def assign_splits(self, files: list[str]) -> dict[str, str]:
        """Map the default config's files to splits. Other configs often duplicate its images."""
        declared_splits = {
            file: find_split_in_name(split)
            for split, pattern in self.patterns
            for file in files
            if fnmatchcase(file, pattern.replace("**/", "*"))
        }
        data_files = [file for file in files if file.startswith(f"{self.data_directory}/")]
        return declared_splits or {file: _infer_split(file) for file in data_files or files}


def _infer_split(file: str) -> str:
    return split if (split := find_split_in_name(get_stem(file))) != UNSPLIT else find_directory_split(file)


@contextmanager
def _wrap_decode_errors(path: Path, format_name: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except Exception as error:  # these libraries raise arbitrary exceptions on malformed input
        cause = " ".join(str(error).split())[:200]
        raise FileError(path, f"is not valid {format_name} ({cause}). Download it again.") from error


def read_dataset_card(tree: FileIndex) -> DatasetCard:
    path = tree.root / CARD_FILE
    front_matter = _FRONT_MATTER.match(read_text(path)) if CARD_FILE in tree.files else None
    if not front_matter:
        return DatasetCard()
    with _wrap_decode_errors(path, "as a dataset card"):
        data = DatasetCardData(**(parse_yaml(front_matter[1], path) or {}))
        configs = datasets.utils.metadata.MetadataConfigs.from_dataset_card_data(data)
        name = configs.get_default_config_name() or next(iter(configs), "default")
        config = configs.get(name, {})
        directory = posixpath.normpath(config.get("data_dir") or ".")
        files = datasets.data_files.sanitize_patterns(config.get("data_files") or [])
        info = datasets.info.DatasetInfosDict.from_dataset_card_data(data).get(name)
        patterns = [(str(split), join_path(directory, p)) for split, ps in files.items() for p in ps]
        return DatasetCard(_get_class_names(info.features) if info else (), tuple(patterns), directory)


def _get_class_names(features: Any) -> tuple[str, ...]:
    objects = (features or {}).get("objects", {})
    objects = getattr(objects, "feature", objects)
    column = next((objects[k] for k in CLASS_COLUMNS if isinstance(objects, dict) and k in objects), None)
    return tuple(getattr(getattr(column, "feature", column), "names", None) or ())


def read_table(path: Path) -> Table:
    if path.suffix.lower() != ".parquet":
        text = read_text(path, MAX_FILE_BYTES)
        with _wrap_decode_errors(path, "JSON lines"):
            return Table(msgspec.json.Decoder().decode_lines(text), [])
    with _wrap_decode_errors(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        schema = file.schema_arrow
        groups = [file.metadata.row_group(group_index) for group_index in range(file.num_row_groups)]
        if file.metadata.num_rows > MAX_ROWS or any(g.total_byte_size > MAX_GROUP_BYTES for g in groups):
            limits = f"{MAX_ROWS:,} rows, or {MAX_GROUP_BYTES >> 30} GB in a row group"
            raise FileError(path, f"is over the limit of {limits}. Write it in smaller pieces.")
        columns = ["file_name", "width", "height", "objects", "origin", "variant", "image.path"]
        rows = file.read(columns).to_pylist()
        image_groups = enumerate(groups if "image" in schema.names else ())
        positions = [(group_index, row) for group_index, group in image_groups for row in range(group.num_rows)]
        names = _get_class_names(datasets.Features.from_arrow_schema(schema))
        return Table(rows, positions, names, (schema.metadata or {}).get(PUSH_METADATA_KEY))


class EmbeddedImageReader:
    """Reads embedded images by row. Parquet is read by row group, so the last two are cached."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._groups: dict[tuple[Path, int], Any] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return EmbeddedImageReader, ()

    def read_image(self, path: Path, group: int, row: int) -> bytes | None:
        with self._lock, _wrap_decode_errors(path, "Parquet"):
            if (path, group) not in self._groups:
                self._groups = dict(list(self._groups.items())[-1:])
                with pyarrow.parquet.ParquetFile(path) as file:
                    self._groups[path, group] = file.read_row_group(group, ["image"])["image"]
            image = self._groups[path, group][row].as_py()
        data = image.get("bytes") if isinstance(image, dict) else image
        return data if isinstance(data, bytes) else None
