"""Recognized but unsupported formats, each with advice on converting to a supported one."""

import re
from typing import NamedTuple

from datatools.formats.sniffing import read_head_and_tail, sample_files
from datatools.io.file_index import FileIndex


class UnsupportedFormat(NamedTuple):
    title: str
    suffixes: tuple[str, ...]
    signature: bytes  # regex, matched near the file's start or end
    remedy: str


_JSON, _JSON_LINES = (".json",), (".json", ".jsonl", ".ndjson", ".manifest")
_COCO_REMEDY = "Export the dataset again as COCO JSON."
_MASKS_REMEDY = "Save each mask as a PNG file with its image's name, in a directory called masks."
_UNSUPPORTED_FORMATS = (
    UnsupportedFormat(
        "a CVAT backup",
        _JSON,
        rb'\A\s*\[\s*\{\s*"version"\s*:\s*\d+\s*,\s*"tags"',
        "In CVAT, choose Export dataset and the format 'CVAT for images 1.1'.",
    ),
    UnsupportedFormat(
        "Datumaro JSON",
        _JSON,
        rb'"categories"\s*:\s*\{\s*"(label|points|mask)"|"dm_format_version"',
        "Export it again as 'CVAT for images 1.1' or 'COCO 1.0'.",
    ),
    UnsupportedFormat("CreateML JSON", _JSON, rb'"coordinates"\s*:\s*\{\s*"(x|y|width|height)"', _COCO_REMEDY),
    UnsupportedFormat(
        "a VIA 3 project",
        _JSON,
        rb'"vid_list"\s*:',
        "VIA 3 has no export that is read. Convert it to VIA 2 JSON or COCO JSON.",
    ),
    UnsupportedFormat(
        "VIA's CSV export",
        (".csv",),
        rb"region_shape_attributes",
        "In VIA, choose Annotation, Export Annotations (as json).",
    ),
    UnsupportedFormat(
        "Label Studio's CSV export",
        (".csv", ".tsv"),
        rb'""original_width""',
        "In Label Studio, choose Export and JSON.",
    ),
    UnsupportedFormat(
        "a Supervisely video project",
        _JSON,
        rb'"framesCount"\s*:',
        "In Supervisely, turn the videos into an images project, and download that.",
    ),
    UnsupportedFormat("V7 Darwin JSON", _JSON, rb"darwin-json|darwin\.v7labs", _COCO_REMEDY),
    UnsupportedFormat("a Labelbox export", _JSON_LINES, rb'"(data_row|Labeled Data)"\s*:', "Convert it to COCO."),
    UnsupportedFormat(
        "VoTT JSON", (".json", ".vott"), rb'"asset"\s*:\s*\{', "In VoTT's export settings, choose Pascal VOC or CSV."
    ),
    UnsupportedFormat("a SageMaker manifest", _JSON_LINES, rb'"source-ref"\s*:', "Convert it to COCO."),
    UnsupportedFormat(
        "Cityscapes polygons", _JSON, rb'"imgHeight"\s*:', "Pass a directory with the images and their labelIds masks."
    ),
    UnsupportedFormat(
        "KITTI rows",
        (".txt",),
        rb"(?m)\A[A-Za-z]\S*( +-?[\d.]+){14,15} *\r?$",
        "Export the dataset again as COCO JSON or YOLO.",
    ),
    UnsupportedFormat(
        "a Keras YOLO list",
        (".txt",),
        rb"(?i)\A.+\.(jpe?g|png|bmp) (\d+,){4}\d+",
        "Export the dataset again as COCO JSON or YOLO.",
    ),
    UnsupportedFormat("a table of run lengths", (".csv",), rb"EncodedPixels", _MASKS_REMEDY),
    UnsupportedFormat("TensorFlow records", (".tfrecord", ".tfrecords", ".record"), b"", _COCO_REMEDY),
    UnsupportedFormat("a spreadsheet", (".xlsx", ".xls", ".ods"), b"", "Save its boxes as CSV UTF-8."),
    UnsupportedFormat("MATLAB data", (".mat",), b"", _MASKS_REMEDY),
    UnsupportedFormat("a NumPy array", (".npy", ".npz"), b"", _MASKS_REMEDY),
)


def detect_unsupported_format(file: str, content: bytes) -> UnsupportedFormat | None:
    candidates = (format for format in _UNSUPPORTED_FORMATS if file.lower().endswith(format.suffixes))
    return next((format for format in candidates if re.search(format.signature, content)), None)


def explain_unsupported_format(tree: FileIndex) -> str | None:
    """Return the error message for the first unsupported file in `tree`, if any."""
    for suffix in dict.fromkeys(suffix for format in _UNSUPPORTED_FORMATS for suffix in format.suffixes):
        for file in sample_files(tree.list_by_suffix(suffix)):
            if format := detect_unsupported_format(file, read_head_and_tail(tree.root / file)):
                path = tree.root / file
                return f"{path} is {format.title}, which datatools does not read. {format.remedy}"
    return None
