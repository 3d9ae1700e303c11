"""Reader for Parquet and imagefolder datasets that have an `objects` column."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from datatools.core.dataset import UNSPLIT
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.core.outlines import BoxFormat
from datatools.core.settings import Settings
from datatools.formats import box_formats
from datatools.formats.huggingface.rows import parse_hub_row
from datatools.formats.huggingface.tables import CARD_FILE, EmbeddedImageReader, read_dataset_card, read_table
from datatools.formats.path_resolver import PathResolver
from datatools.formats.source import Annotation, Problem, Source
from datatools.io.file_index import FileIndex, get_base_name


class PushMetadata(msgspec.Struct):
    """The metadata that `push` writes into each Parquet file."""

    box_format: BoxFormat
    settings: Settings = Settings()


@dataclass(frozen=True)
class _Row:
    annotation: Annotation  # each `Shape.box` still holds the four raw values
    position: tuple[int, int] | None


def read_huggingface(tree: FileIndex, files: list[str]) -> Source:
    card, resolver = read_dataset_card(tree), PathResolver(tree.list_images())
    splits = card.assign_splits(files)
    rows: list[_Row] = []
    names: dict[str, None] = {}
    metadata = None
    for file, split in splits.items():
        table = read_table(tree.root / file)
        if table.rows and not any(isinstance(row, dict) and "objects" in row for row in table.rows):
            raise FileError(file, "has no `objects` column, so no boxes. Choose a detection dataset.")
        classes = table.names or card.names
        names.update(dict.fromkeys(classes))
        metadata = _parse_push_metadata(file, table.push_metadata) or metadata
        # The Hub calls a dataset that was never split "train".
        split = UNSPLIT if set(splits.values()) == {"train"} else split
        for index, row in enumerate(table.rows):
            annotation = parse_hub_row(file, index, row, classes, split, resolver)
            rows.append(_Row(annotation, table.positions[index] if table.positions else None))

    boxes = [s.box for row in rows for s in row.annotation.shapes if not s.problem]
    box_format, is_normalized = (metadata.box_format, False) if metadata else box_formats.estimate_box_format(boxes)
    findings = []
    unknown_split_files = {row.annotation.file: None for row in rows if row.annotation.split == UNSPLIT}
    if unknown_split_files and any(row.annotation.split == "train" for row in rows):
        message = (
            "in a split that is not train, val or test, so left out: it may be meant to be held"
            " out. To use it, download the file and convert it."
        )
        findings.append(Finding("unknown-split", "warning", tuple(unknown_split_files), message))
        rows = [row for row in rows if row.annotation.split != UNSPLIT]
    if other_files := tuple(file for file in files if file not in splits):
        message = "not in the default configuration of the dataset's card, so not read."
        findings.append(Finding("other-configuration", "note", other_files, message))
    read_annotation = partial(_read_annotation, tree.root, EmbeddedImageReader(), box_format, is_normalized)
    readers = [partial(read_annotation, row) for row in rows]
    settings = metadata.settings if metadata else Settings()
    support_files = [*splits, CARD_FILE]
    return Source("huggingface", readers, tuple(names), findings, support_files, settings, bool(metadata))


def _parse_push_metadata(file: str, data: bytes | None) -> PushMetadata | None:
    try:
        return msgspec.json.decode(data, type=PushMetadata) if data else None
    except (ValueError, RecursionError) as error:
        raise FileError(file, f"has unknown settings ({error}). Upgrade datatools.") from error


def _read_annotation(
    root: Path, image_reader: EmbeddedImageReader, box_format: BoxFormat, is_normalized: bool, row: _Row
) -> Annotation:
    shapes = [msgspec.structs.replace(s, numbers=s.box) for s in row.annotation.shapes]
    annotation = msgspec.structs.replace(row.annotation, shapes=shapes, normalised=is_normalized)
    box_formats.apply_box_format(annotation, box_format)
    try:
        annotation.embedded = image_reader.read_image(root / annotation.file, *row.position) if row.position else None
    except FileError as error:
        annotation.problem = Problem("unreadable-file", error.reason)
    if not (annotation.problem or annotation.embedded or annotation.image):
        message = f"its image '{get_base_name(annotation.name or '')}' is missing. Add it."
        annotation.problem = Problem("missing-image", message)
    return annotation
