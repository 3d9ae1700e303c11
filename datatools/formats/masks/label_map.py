"""The label map of a mask dataset: an ordered list of names, or names with values or colours."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from datatools.core.errors import FileError
from datatools.formats.masks.class_tables import read_class_lines
from datatools.io.file_index import FileIndex, get_base_name

COLOUR_FLAG = 1 << 24  # added to 0xRRGGBB to distinguish colours from grey levels and indices
BLACK, WHITE = 0, 255

_CLASS_FILE_PATTERN = re.compile(
    r"_?(classes|labels|class_?(names|list|dict|map|colou?rs)|label_?(map|names|colou?rs|class_dict)"
    r"|id2label|obj_class_to_machine_color)\.(txt|csv|json)|.*\.names",
    re.IGNORECASE,
)
_BACKGROUND_NAME = re.compile(r"_*(back_?ground|bg|unlabell?ed|void|ignore)_*", re.IGNORECASE)
_NEGATIVE_CLASS_NAME = re.compile(r"no[nt]?[-_ ].*|none|normal|good|intact|other", re.IGNORECASE)
_DELIMITER = r"[\s,;:=]+"
_RGB = rf"[(\[]?\d{{1,3}}{_DELIMITER}\d{{1,3}}{_DELIMITER}\d{{1,3}}[)\]]?"
_VALUE = rf"(?P<value>#[0-9a-fA-F]{{6}}|{_RGB}|\d{{1,5}})"
_LINE_PATTERNS = (rf"{_VALUE}{_DELIMITER}(?P<name>.+)", rf"(?P<name>.+?){_DELIMITER}{_VALUE}(:.*|[\s,;]*)")


class LabelMap(NamedTuple):
    file: str = ""
    names: dict[int, str] = {}  # by value; "" means no object  # noqa: RUF012
    is_list: bool = False  # the values are implied by line order

    def list_classes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, self.names.values())))


def pack_rgb(red: int, green: int, blue: int) -> int:
    return red if red == green == blue else COLOUR_FLAG | red << 16 | green << 8 | blue


def format_mask_value(value: int) -> str:
    """Return the default class name of `value`: 255, or 128-0-0 for a colour."""
    return str(value) if value < COLOUR_FLAG else "-".join(str(value >> n & 255) for n in (16, 8, 0))


def read_label_map(tree: FileIndex) -> LabelMap:
    """Read the outermost class file. Raise FileError if it is invalid."""
    files = [file for file in tree.files if _CLASS_FILE_PATTERN.fullmatch(get_base_name(file))]
    for file in sorted(files, key=lambda file: file.count("/")):
        lines = read_class_lines(tree.root / file)
        if label_map := _parse_value_lines(file, lines) or parse_ordered_classes(file, lines):
            return label_map
    return LabelMap()


def _parse_value_lines(file: str, lines: list[str]) -> LabelMap | None:
    for pattern in _LINE_PATTERNS:
        matches = [m for line in lines if len(line) < 300 and (m := re.fullmatch(pattern, line))]
        if not matches or len(matches) < len(lines):
            continue
        # 'grade 1' and 'grade 2' are names, unless a background line shows that they have values.
        is_spaced = all(re.fullmatch(r"\D.* \d{1,2}", line) and not re.search(r"[,;:=]|\d \d", line) for line in lines)
        if is_spaced and not any(_BACKGROUND_NAME.fullmatch(m["name"]) for m in matches):
            continue
        names: dict[int, str] = {}
        for match in matches:
            name = match["name"].strip(" ,;")
            is_exported_class = name == "background" and names.get(BLACK) == ""  # an exported class
            name = "" if _BACKGROUND_NAME.fullmatch(name) and not is_exported_class else name
            if names.setdefault(_parse_value(file, match["value"]), name) != name:
                raise FileError(file, f"gives {match['value']} two names. Give each its own value.")
        if _NEGATIVE_CLASS_NAME.fullmatch(names.get(BLACK, "")):
            names[BLACK] = ""
        return LabelMap(file, names)
    return None


def _parse_value(file: str, text: str) -> int:
    numbers = list(bytes.fromhex(text[1:]) if text[0] == "#" else map(int, re.findall(r"\d+", text)))
    if len(numbers) == 3 and max(numbers) > WHITE:
        raise FileError(file, f"has the colour {text}; channels must be 0 to 255. Correct it.")
    return pack_rgb(*numbers) if len(numbers) == 3 else numbers[0]


def parse_ordered_classes(file: str, lines: Sequence[str]) -> LabelMap | None:
    """Number the classes from 1, whether or not `lines` starts with a background class."""
    names = [line for line in lines if line != "__ignore__"]
    names = names[:-1] if len(names) > 1 and _BACKGROUND_NAME.fullmatch(names[-1]) else names
    if names and (_BACKGROUND_NAME.fullmatch(names[0]) or _NEGATIVE_CLASS_NAME.fullmatch(names[0])):
        return LabelMap(file, dict(enumerate(["", *names[1:]])), True)
    return LabelMap(file, dict(enumerate(names, 1)), True) if names else None


def build_value_renames(classes: Sequence[str]) -> dict[str, str]:
    """Return renames from default names to `classes`, a list supplied separately from the masks."""
    label_map = parse_ordered_classes("", classes) or LabelMap()
    names = {format_mask_value(value): name for value, name in label_map.names.items() if name}
    return names | {format_mask_value(WHITE): label_map.list_classes()[0]} if len(names) == 1 else names
