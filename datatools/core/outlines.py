"""Object shapes other than axis-aligned boxes."""

import math
from typing import Literal

import msgspec

Point = tuple[float, float]
Ring = list[Point]
Box = tuple[float, float, float, float]  # x1, y1, x2, y2 in pixels
Window = tuple[int, int, int, int]  # x1, y1, x2, y2 of a crop of a photo
BoxFormat = Literal["xywh", "xyxy", "cxcywh"]  # layout of a box's four numbers in a file

DEFAULT_LINE_WIDTH = 10.0  # pixels; the width at which labelme rasterizes lines
BOX_TOLERANCE_PIXELS = 0.02  # smaller differences are rounding errors


class RunLengths(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A binary mask in COCO's compressed run-length encoding."""

    height: int
    width: int
    counts: str


class Outline(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """One object's unclipped shape in pixels. Only a polygon can have several parts or holes.

    `parts` holds a circle's centre and one point on it, a rotated rectangle's four corners, a
    line's path, or the two corners of the box to which a mask's `pixels` are scaled.
    """

    kind: Literal["polygon", "rotated", "circle", "line", "mask"]
    parts: list[Ring]
    holes: list[list[Ring]] = []  # per part; empty if no part has a hole
    line_width: float | None = None  # None means DEFAULT_LINE_WIDTH
    pixels: RunLengths | None = None

    def bounds(self) -> Box:
        points = self.parts[0] if len(self.parts) == 1 else [p for ps in self.parts for p in ps]
        margin = self.stroke_width / 2 if self.kind == "line" else 0.0
        if self.kind == "circle":
            points, margin = points[:1], math.dist(*points)
        x1, y1, x2, y2 = compute_bounds(points)
        return x1 - margin, y1 - margin, x2 + margin, y2 + margin

    @property
    def stroke_width(self) -> float:
        return self.line_width or DEFAULT_LINE_WIDTH

    @property
    def is_single_ring(self) -> bool:
        return self.kind in ("polygon", "rotated") and len(self.parts) == 1 and not self.holes


def compute_bounds(points: list[Point]) -> Box:
    x1, y1 = x2, y2 = points[0]
    for x, y in points:  # for a few points, twice as fast as min and max
        if x < x1:
            x1 = x
        elif x > x2:
            x2 = x
        if y < y1:
            y1 = y
        elif y > y2:
            y2 = y
    return x1, y1, x2, y2


def box_to_corners(box: Box) -> list[Point]:
    x1, y1, x2, y2 = box
    return [(x1, y1), (x2, y1), (x2, y2), (x1, y2)]
