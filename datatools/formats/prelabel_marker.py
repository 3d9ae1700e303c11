"""The marker that identifies a labelme file's shapes as pre-labels (model predictions).

It is a digest of the shapes, and a flag that labelme shows as a check box. Editing a shape or
setting the flag marks the file as reviewed; saving it unchanged does not.
"""

import re
from collections.abc import Iterable, Sequence

import msgspec

from datatools.io.files import hash_bytes_64

DIGEST_KEY = "datatoolsGuess"
REVIEWED_FLAG = "checked"
_SCORE_PATTERN = re.compile(r"score ([01]\.\d+)")


def hash_shapes(shapes: Iterable[tuple[str, Sequence[Sequence[float]]]]) -> str:
    """Hash (label, points) pairs, independently of the order of shapes and points."""
    canonical = [
        (label, *(sorted({round(point[axis], 4) + 0.0 for point in points}) for axis in (0, 1)))
        for label, points in shapes
    ]
    return hash_bytes_64(msgspec.json.encode(sorted(canonical)))


def format_score(score: float) -> str:
    return f"score {score:.3f}"


def parse_score(description: object) -> float | None:
    match = _SCORE_PATTERN.fullmatch(str(description))
    return float(match[1]) if match else None
