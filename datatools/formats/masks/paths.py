"""Parsing of the file and directory names in a mask dataset."""

import re
from functools import lru_cache

from datatools.core.dataset import UNSPLIT
from datatools.formats.splits import parse_split_name
from datatools.io.file_index import IMAGE_SUFFIXES, get_stem, normalize_file_name

_MASK_TERMS = (
    r"masks?|label(?:s|ed|led|ids)?|lab|lbls?|gts?|gtfine|ground[-_ ]?truths?|truth|ann|annos?"
    r"|annot|annotations?|segs?|segmentations?|segmaps?|targets?|manual|trimaps?"
)
_IMAGE_TERMS = r"images?|imgs?|jpegimages|photos?|pics?|pictures?|rgb|raw|inputs?|orig|originals?|leftimg8bit"
_FILLER_TERMS = (
    r"png|jpe?g|bmp|tiff?|binary|bw|colou?rs?|gr[ae]y|class(?:es)?(?!\W?\d)|semantic|pixel|data|sets?"
    r"|dataset|dir|folder|all|crop|1st|2nd|machine"
)
_MASK_WORD = re.compile(rf"(?<![a-z])(?:{_MASK_TERMS})(?![a-z])|(?<=[-_])[lm]$")
_ROLE_WORD = re.compile(rf"(?<![a-z])(?:{_MASK_TERMS}|{_IMAGE_TERMS})(?![a-z])|(?<=[-_])[lm]$")
_NON_CLASS_WORD = re.compile(rf"(?<![a-z])(?:{_MASK_TERMS}|{_IMAGE_TERMS}|{_FILLER_TERMS})(?![a-z])", re.IGNORECASE)
_SPLIT_PREFIX = re.compile(r"^(train|val|test)(?=crop|annot|im|mask|label|data)", re.IGNORECASE)
_SEPARATORS = "-_. "


def normalize_stem(file: str) -> str:
    """Return the case-folded stem, also removing a second image suffix as in a.jpg.png."""
    name = get_stem(file)
    return normalize_file_name(get_stem(name) if name.lower().endswith(IMAGE_SUFFIXES) else name)


def count_mask_words(name: str) -> int:
    return len(_MASK_WORD.findall(name))


def strip_mask_words(name: str) -> str:
    return _normalize_separators(_MASK_WORD.sub("", name))


def strip_role_words(name: str) -> str:
    return _normalize_separators(_ROLE_WORD.sub("", name))


def _normalize_separators(name: str) -> str:
    return re.sub(r"([-_. ])[-_. ]+", r"\1", name).strip(_SEPARATORS)


def insert_word_breaks(directory: str) -> str:
    """Insert spaces between words: SegmentationClass and traincrop become two words each."""
    separated = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", directory)
    return "/".join(_SPLIT_PREFIX.sub(r"\1 ", part) for part in separated.split("/"))


@lru_cache(maxsize=4096)
def parse_directory(directory: str) -> tuple[str, tuple[str, ...]]:
    """Return the split that `directory` names, and its other names (sites, subsets or classes)."""
    split, names = UNSPLIT, []
    for part in directory.split("/"):
        remainder = _normalize_separators(_NON_CLASS_WORD.sub("", insert_word_breaks(part)))
        words = re.split(r"[-_. ]+", remainder)
        splits = [word for word in map(parse_split_name, words) if word != UNSPLIT]
        if splits and (len(words) == 1 or parse_split_name(remainder) != UNSPLIT):
            split = splits[0]
        elif remainder:
            names.append(part if remainder == insert_word_breaks(part) else remainder)
    return split, tuple(names)
