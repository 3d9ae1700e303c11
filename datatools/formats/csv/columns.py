"""Detection of the delimiter, header row and column roles of a CSV table of boxes."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

from datatools.core.outlines import BoxFormat
from datatools.formats.sniffing import read_head_and_tail, sample_files
from datatools.io.file_index import IMAGE_SUFFIXES, FileIndex

_MAX_HEADER_SEARCH_ROWS = 20  # the header may follow title rows
SEPARATORS = ",;\t|"

# Header names in priority order, lowercase and without spaces, units or punctuation.
_IMAGE_HEADERS = (
    "filename file imagename imagefile imagefilename imagepath filepath imgname imgpath image img"
    " path photo photoname picture imageid imgid frame fname name id"
)
_CLASS_HEADERS = (
    "classname labelname categoryname class label category defecttype defect damagetype damage type"
    " tag object objectname name classid labelid categoryid cls classes labels"
)
_SCORE_HEADERS = "score confidence conf probability prob"
_SPLIT_HEADERS = "split subset set"
_LEFT, _TOP = "xmin minx x1 left xtl x0 xleft", "ymin miny y1 top ytl y0 ytop"
_WIDTH, _HEIGHT = ("bboxwidth boxwidth bboxw boxw w width", "bboxheight boxheight bboxh boxh h height")
_BOX_HEADERS: list[tuple[BoxFormat, tuple[str, str, str, str]]] = [
    ("xyxy", ("x0", "y0", "x1", "y1")),
    ("xyxy", (_LEFT, _TOP, "xmax maxx x2 right xbr xright", "ymax maxy y2 bottom ybr ybottom")),
    ("cxcywh", ("xcenter centerx xcentre centrex cx xc", "ycenter centery ycentre centrey cy yc", _WIDTH, _HEIGHT)),
    ("xywh", (f"{_LEFT} x", f"{_TOP} y", _WIDTH, _HEIGHT)),
]


class ColumnLayout(NamedTuple):
    separator: str
    first_row: int  # 0-based index of the first data row
    image: int
    box: tuple[int, ...]  # four columns, or one that contains four numbers
    box_format: BoxFormat | None  # None if the header does not determine it
    label: int | None = None
    score: int | None = None
    split: int | None = None
    size: tuple[int, int] | None = None  # columns of the image width and height
    corners: tuple[int, ...] = ()  # eight columns of a rotated box


def find_box_tables(tree: FileIndex) -> list[str]:
    files = tree.list_by_suffix(".csv", ".tsv")
    sampled = sample_files(files)
    box_tables = [f for f in sampled if detect_columns(read_head_and_tail(tree.root / f).decode("utf-8-sig", "ignore"))]
    return files if len(sampled) < len(files) and 2 * len(box_tables) > len(sampled) else box_tables


def iter_csv_rows(text: str, separator: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)


def detect_columns(text: str) -> ColumnLayout | None:
    for match_row, separator in product((_match_header, _match_headerless_row), SEPARATORS):
        try:
            for row_index, row in enumerate(islice(iter_csv_rows(text[:16_384], separator), _MAX_HEADER_SEARCH_ROWS)):
                if columns := match_row(row, separator, row_index):
                    return columns
        except csv.Error:
            continue
    return None


def _match_header(row: list[str], separator: str, row_index: int) -> ColumnLayout | None:
    keys = [re.sub(r"[(\[].*|[\W_]", "", cell.lower()) for cell in row]
    short_keys = [re.sub(r"^b?box(?=.)|px$", "", key) for key in keys]

    def find_column(names: str, *excluded: int | None) -> int | None:
        indices = (
            index
            for name in names.split()
            for index, pair in enumerate(zip(keys, short_keys, strict=True))
            if name in pair and index not in excluded
        )
        return next(indices, None)

    def find_columns(*names: str) -> tuple[int, ...]:
        indices = [index for index in map(find_column, names) if index is not None]
        return tuple(indices) if len(indices) == len(names) else ()

    candidates = ((find_columns(*names), box_format) for box_format, names in _BOX_HEADERS)
    single_column = (find_columns("bbox box boundingbox"), None)
    box, box_format = next((indices for indices in candidates if indices[0]), single_column)
    if not box or (image := find_column(_IMAGE_HEADERS)) is None:
        return None
    width = find_column("imagewidth imgwidth imgw width", *box)
    height = find_column("imageheight imgheight imgh height", *box)
    return ColumnLayout(
        separator,
        row_index + 1,
        image,
        box,
        box_format,
        find_column(_CLASS_HEADERS, image),
        find_column(_SCORE_HEADERS),
        find_column(_SPLIT_HEADERS),
        None if width is None or height is None else (width, height),
        find_columns(*(f"{axis}{corner}" for corner in "1234" for axis in "xy")),
    )


def _match_headerless_row(row: list[str], separator: str, row_index: int) -> ColumnLayout | None:
    """Match RetinaNet's headerless layout: path, x1, y1, x2, y2, class."""
    is_number = [bool(re.fullmatch(r"-?[\d.,]+", cell.strip())) for cell in row[1:]]
    if is_number[:4] == [True] * 4 and len(row) == 6 and row[0].lower().endswith(IMAGE_SUFFIXES):
        return None if is_number[4] else ColumnLayout(separator, 0, 0, (1, 2, 3, 4), "xyxy", 5)
    return None
