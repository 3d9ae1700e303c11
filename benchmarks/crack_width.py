"""Crack width error against gauge measurements: crack_width.py PROFILES.csv

Each row's grey-level profile is extruded into an image at several angles, labelled with a line or a
polygon, and measured by `datatools.inspect`. The table needs the columns `width_px` and
`grey_levels`. Two blocks of 10 rows in every 50 were held out when the method was tuned.
"""

import csv
import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import datatools

SIDE, HALF_LENGTH = 96, 30
# (angle in degrees, shape type, offset of the label from the crack in pixels)
CASES = [
    *((angle, "line", 0) for angle in (0, 17, 30, 45, 90, 123)),
    (62, "line", 2.5),
    (0, "polygon", 0),
    (38, "polygon", 1),
]


def write_crack_image(directory: Path, name: str, levels: np.ndarray, angle: float, kind: str, offset: float) -> None:
    tangent = np.array([np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    normal = np.array([tangent[1], -tangent[0]])
    centre = np.full(2, SIDE // 2 + 0.5)
    pixels = np.dstack(np.meshgrid(np.arange(SIDE), np.arange(SIDE))) + 0.5
    position = (pixels - centre) @ normal + len(levels) // 2
    grey = np.interp(position, np.arange(len(levels)), levels)
    cv2.imwrite(str(directory / f"{name}.png"), grey.round().astype(np.uint8))
    ends = [centre + offset * normal + end * HALF_LENGTH * tangent for end in (-1, 1)]
    if kind == "polygon":
        ends = [*(end + 4 * normal for end in ends), *(end - 4 * normal for end in ends[::-1])]
    shape = {"label": "crack", "shape_type": kind, "points": np.array(ends).tolist()}
    labels = {"shapes": [shape], "imagePath": f"{name}.png"}
    (directory / f"{name}.json").write_bytes(json.dumps(labels).encode())


def main(table: Path) -> None:
    rows = list(csv.DictReader(table.read_bytes().decode().splitlines()))
    truth = np.array([float(row["width_px"]) for row in rows])
    held_out = np.isin(np.arange(len(rows)) // 10 % 5, (1, 3))
    print(f"{len(rows)} profiles, {held_out.sum()} held out. An unmeasured crack counts as 0 wide.")
    print("angle  label    offset  mean error, px: held out   tuned on   within ±   unmeasured")
    for angle, kind, offset in CASES:
        with tempfile.TemporaryDirectory() as name:
            (photos := Path(name) / "photos").mkdir()
            for number, row in enumerate(rows):
                levels = np.array(row["grey_levels"].split(), float)
                write_crack_image(photos, f"{number:05d}", levels, angle, kind, offset)
            cracks = datatools.inspect(photos, Path(name) / "out").objects
        errors = np.abs([crack.width_px or 0 for crack in cracks] - truth)
        is_covered = errors <= [crack.width_uncertainty_px or 0 for crack in cracks]
        unmeasured_count = sum(crack.measured_from != "grey levels" for crack in cracks)
        print(
            f"{angle:5}  {kind:8} {offset:6} {errors[held_out].mean():25.3f}"
            f" {errors[~held_out].mean():10.3f} {is_covered[held_out].mean():10.0%}"
            f" {unmeasured_count:12}"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
