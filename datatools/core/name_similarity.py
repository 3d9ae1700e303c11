"""Detect class names that are probably misspellings of each other."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from difflib import SequenceMatcher
from itertools import combinations

from datatools.core.findings import Finding
from datatools.core.shell_quoting import quote_argument

_MAX_CLASSES = 1000  # the comparison is quadratic


def find_misspellings(
    files_by_class: Mapping[str, Sequence[str]], existing_names: Set[str] = frozenset()
) -> Iterator[tuple[str, str]]:
    """Yield (misspelt, correct) pairs. The correct name is an existing one, or the more common."""
    files = {**dict.fromkeys(existing_names, ()), **files_by_class}
    ranked_names = sorted(files, key=lambda name: (name in existing_names, len(files[name]), name))
    words = {name: re.findall(r"[^\W\d_]+|\d+", name.casefold()) for name in ranked_names}
    for rare, common in combinations(ranked_names[:_MAX_CLASSES], 2):
        if files[rare] and _are_similar(words[rare], words[common]):
            yield rare, common


def build_misspelling_finding(rare: str, common: str, files: Sequence[str], remedy: str) -> Finding:
    message = (
        f"'{rare}' and '{common}' are two classes. If they are one, {remedy}"
        f" --rename {quote_argument(f'{rare}={common}')}"
    )
    return Finding("similar-class-names", "warning", tuple(files), message)


def check_spelling(
    files_by_class: Mapping[str, Sequence[str]], existing_names: Set[str] = frozenset()
) -> Iterator[Finding]:
    for rare, common in find_misspellings(files_by_class, existing_names):
        yield build_misspelling_finding(rare, common, files_by_class[rare], "convert with")


def _are_similar(first: list[str], second: list[str]) -> bool:
    numbers = [[word for word in words if word.isdigit()] for words in (first, second)]
    if numbers[0] != numbers[1]:
        return False
    if "".join(first) == "".join(second):
        return bool(first)
    if len(first) != len(second):
        return False
    differing = [pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]]
    if len(differing) != 1:
        return False
    short, long = sorted(differing[0], key=len)
    # Short codes differ by one character intentionally.
    if len(short) < 4 or len(long) - len(short) > 1:
        return False
    match_length = sum(block.size for block in SequenceMatcher(None, short, long).get_matching_blocks())
    return len(long) - match_length <= (2 if set(short) == set(long) else 1)
