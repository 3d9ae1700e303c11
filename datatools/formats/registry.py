"""Registry of formats, with their signatures and lazily imported readers and writers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from datatools.core.dataset import Dataset
from datatools.core.findings import Finding
from datatools.formats.directory_splits import assign_directory_splits
from datatools.formats.source import Source
from datatools.io.file_index import FileIndex, get_base_name, get_stem, normalize_file_name

_TABLE_SUFFIXES = (".csv", ".tsv")

Writer = Callable[[Dataset, Path], list[Finding]]  # writes into an empty directory


class ReadRequest(NamedTuple):
    tree: FileIndex
    files: list[str]  # the files detected as this format
    entry: str | None  # the file that the user passed, if any


@dataclass(frozen=True)
class Format:
    name: str
    title: str
    read: Callable[[ReadRequest], Source]
    # A file matches if it has one of `suffixes` and the regex `signature` near its start or end.
    suffixes: tuple[str, ...] = ()
    signature: bytes = b""
    find_files: Callable[[FileIndex], list[str]] | None = None  # searches the files that match no signature
    entry_suffixes: tuple[str, ...] = ()  # suffixes of a file that describes a whole dataset
    companions: tuple[str, ...] = ()  # names of auxiliary files without labels
    is_fallback: bool = False  # tried only if other formats label few images
    shows_outlines: bool = False  # supports outlines, so a plain box is intentional
    supports_prelabels: bool = False  # unreviewed pre-labels can be exported
    writers: Mapping[str, Writer] = field(default_factory=dict)  # by the value of --to


def _import_lazily(module: str, function: str) -> Callable[..., Any]:
    return lambda *args: getattr(import_module(f"datatools.formats.{module}"), function)(*args)


def _find_yolo_label_files(tree: FileIndex) -> list[str]:
    text_files = tree.list_by_suffix(".txt")
    stems = {normalize_file_name(get_stem(image)) for image in tree.list_images()} if text_files else set()
    return [file for file in text_files if normalize_file_name(get_stem(file)) in stems]


def _find_hub_tables(tree: FileIndex) -> list[str]:
    jsonl_files = [file for file in tree.files if get_base_name(file) == "metadata.jsonl"]
    return jsonl_files + tree.list_by_suffix(".parquet")


# In priority order, for a directory that contains several formats.
_FORMATS = (
    Format(
        "labelme",
        "labelme JSON",
        lambda r: assign_directory_splits(_import_lazily("labelme.reader", "read_labelme")(r.tree), r.files),
        suffixes=(".json",),
        signature=rb'"imagePath"\s*:|"shapes"\s*:(?!\s*\[\s*\{\s*"type")',  # not CVAT's backup
        shows_outlines=True,
        supports_prelabels=True,
        writers={"labelme": _import_lazily("labelme.writer", "write_labelme")},
    ),
    Format(
        "dota",
        "DOTA",
        lambda r: _import_lazily("dota", "read_dota")(r.tree, r.files),
        suffixes=(".txt",),
        # With a numeric class, pixel coordinates distinguish a DOTA row from a YOLO polygon.
        signature=rb"(?m)^(\xef\xbb\xbf)?[ \t]*(imagesource:|(-?\d[\d.]*[ \t]+){8}[^\s\d#.+-]"
        rb"|(\d[\d.]*[ \t]+){2}(\d\d[\d.]*[ \t]+){4}(\d[\d.]*[ \t]+){2}\d+[ \t]+[01]\s*$)",
        shows_outlines=True,
    ),
    Format(
        "yolo",
        "YOLO",
        lambda r: _import_lazily("yolo.reader", "read_yolo")(r.tree, r.entry),
        find_files=_find_yolo_label_files,
        entry_suffixes=(".yaml", ".yml"),
        writers={
            "yolo-seg": _import_lazily("yolo.writer", "write_yolo_seg"),
            "yolo-obb": _import_lazily("yolo.writer", "write_yolo_obb"),
        },
    ),
    Format(
        "voc",
        "Pascal VOC XML",
        lambda r: _import_lazily("voc.reader", "read_voc")(r.tree),
        suffixes=(".xml",),
        signature=rb"(?i)<annotation[\s>]",
        writers={"voc": _import_lazily("voc.writer", "write_voc")},
    ),
    Format(
        "cvat",
        "CVAT XML",
        lambda r: _import_lazily("cvat.reader", "read_cvat")(r.tree, r.files),
        suffixes=(".xml",),
        signature=rb"<annotations[\s>]",
        entry_suffixes=(".xml",),
        companions=("cvat-labels.json",),
        shows_outlines=True,
        supports_prelabels=True,
        writers={"cvat": _import_lazily("cvat.writer", "write_cvat")},
    ),
    Format(
        "supervisely",
        "Supervisely",
        lambda r: _import_lazily("supervisely", "read_supervisely")(r.tree, r.files),
        suffixes=(".json",),
        signature=rb'(?s)\A(?=.*"objects"\s*:\s*\[)(?!.*"framesCount")'
        rb'(?=.*"classTitle"|.*"size"\s*:\s*\{)',
        shows_outlines=True,
    ),
    Format(
        "label-studio",
        "Label Studio JSON",
        lambda r: _import_lazily("label_studio.reader", "read_label_studio")(r.tree, r.files),
        suffixes=(".json",),
        # Label Studio's COCO export has the same paths, but is not a JSON array.
        signature=rb'(?s)"(from_name|was_cancelled)"\s*:'
        rb'|\A\W*\[\s*\{.*("original_width"|/data\W+(upload|local-files))',
        companions=("label-studio-config.xml",),
        entry_suffixes=(".json",),
        shows_outlines=True,
        supports_prelabels=True,
        writers={"label-studio": _import_lazily("label_studio.writer", "write_label_studio")},
    ),
    Format(
        "via",
        "VIA JSON",
        lambda r: _import_lazily("via", "read_via")(r.tree, r.files),
        suffixes=(".json",),
        signature=rb'"(_via_img_metadata|shape_attributes|file_attributes)"\s*:',
        entry_suffixes=(".json",),
        shows_outlines=True,
    ),
    Format(
        "coco",
        "COCO JSON",
        lambda r: _import_lazily("coco.reader", "read_coco")(r.tree, r.entry),
        suffixes=(".json",),
        signature=rb'"(category_id|supercategory)"\s*:|"images"\s*:\s*\[\s*\{',
        entry_suffixes=(".json",),
        writers={"coco": _import_lazily("coco.writer", "write_coco")},
    ),
    Format(
        "huggingface",
        "Parquet",
        lambda r: _import_lazily("huggingface.reader", "read_huggingface")(r.tree, r.files),
        find_files=_find_hub_tables,
        entry_suffixes=(".parquet",),
    ),
    Format(
        "csv",
        "CSV tables of boxes",
        lambda r: _import_lazily("csv.reader", "read_csv")(r.tree, r.files),
        find_files=lambda tree: (
            _import_lazily("csv.columns", "find_box_tables")(tree) if tree.list_by_suffix(*_TABLE_SUFFIXES) else []
        ),
        entry_suffixes=_TABLE_SUFFIXES,
    ),
    Format(
        "masks",
        "mask images",
        lambda r: _import_lazily("masks.reader", "read_masks")(r.tree),
        find_files=_import_lazily("masks.pairing", "find_mask_files"),
        is_fallback=True,
        shows_outlines=True,
        writers={"masks": _import_lazily("masks.writer", "write_masks")},
    ),
)
FORMATS = {format.name: format for format in _FORMATS}
EXPORT_FORMATS = {to: format for format in _FORMATS for to in format.writers}
