"""Resolution of the paths in annotation files, which often come from another machine."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable

from datatools.core.dataset import UNSPLIT
from datatools.formats.splits import find_directory_split
from datatools.io.file_index import get_base_name, normalize_file_name


def join_path(directory: str, declared_path: str) -> str:
    return posixpath.normpath(posixpath.join(directory, declared_path.replace("\\", "/")))


class PathResolver:
    """Resolves paths against a fixed list, without file system access."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            self._by_name[normalize_file_name(get_base_name(path))].append(path)

    def find_matches(self, declared_path: str, directory: str, split: str = UNSPLIT) -> list[str]:
        """Return the best matches (several on a tie) for a path read from a file in `directory`."""
        exact_path = join_path(directory, declared_path)
        candidates = self._by_name.get(normalize_file_name(get_base_name(exact_path)), [])
        if exact_path in candidates:
            return [exact_path]
        if len(candidates) < 2:
            return candidates
        reversed_parts, directory_parts = (
            normalize_file_name(join_path("", declared_path)).split("/")[::-1],
            directory.split("/"),
        )

        def score_match(path: str) -> tuple[int, ...]:
            return (
                _count_common_prefix(normalize_file_name(path).split("/")[::-1], reversed_parts),
                split != UNSPLIT and find_directory_split(path) == split,
                _count_common_prefix(path.split("/"), directory_parts),
                get_base_name(path) == get_base_name(exact_path),
            )

        scores = [score_match(path) for path in candidates]
        best_score = max(scores)
        return [path for path, score in zip(candidates, scores, strict=True) if score == best_score]


def _count_common_prefix(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
