"""Time and memory of `inspect` on labelled 12-megapixel photos: inspect_speed.py

Each photo has four markers, 20 polygons and three cracks across its whole width: a line, a polygon
and a mask with a branch. Memory is the peak, summed over the workers.
"""

import base64
import json
import os
import tempfile
from pathlib import Path

import cv2
import numpy as np
import shapely
from data_speed import DATATOOLS, Cost, measure_command

from datatools.measurement.aruco import render_marker

WIDTH, HEIGHT = 4000, 3000
PHOTO_COUNTS = (1, 20, 60)


def write_photo(photo: Path) -> list[dict]:
    rng = np.random.default_rng(0)
    grey = np.full((HEIGHT, WIDTH), 150, np.float32)
    for cells, strength in ((12, 10), (200, 6), (2000, 6)):
        grey += cv2.resize(rng.standard_normal((cells, cells), np.float32), grey.shape[::-1]) * strength
    shapes = []
    for _ in range(20):
        ring = cv2.boxPoints((tuple(rng.uniform(500, 2500, 2)), (180, 120), rng.uniform(0, 90)))
        cv2.fillPoly(grey, [ring.astype(np.int32)], 210)
        shapes.append({"label": "box", "shape_type": "polygon", "points": ring.tolist()})
    xs = np.linspace(20, WIDTH - 20, 200)
    line, polygon, trunk = (
        np.column_stack((xs, np.linspace(start, end, 200) + rng.normal(0, 7, 200).cumsum()))
        for start, end in ((700, 900), (2300, 1900), (600, 2400))
    )
    branches = [path.astype(np.int32) for path in (trunk, trunk[100] + (line - line[0])[:60])]
    cv2.polylines(grey, [line.astype(np.int32), polygon.astype(np.int32), *branches], False, 30, 2)
    mask = cv2.polylines(np.zeros(grey.shape, np.uint8), branches, False, 255, 3)
    png = base64.b64encode(cv2.imencode(".png", mask)[1]).decode()
    ring = shapely.get_coordinates(shapely.LineString(polygon).buffer(5, quad_segs=1))
    full_box = [[0, 0], [WIDTH - 1, HEIGHT - 1]]
    shapes += [
        {"label": "crack", "shape_type": "linestrip", "points": line.tolist()},
        {"label": "crack", "shape_type": "polygon", "points": ring.tolist()},
        {"label": "crack", "shape_type": "mask", "points": full_box, "mask": png},
    ]
    for number, (x, y) in enumerate(((60, 60), (3600, 60), (3600, 2600), (60, 2600))):
        card = np.pad(render_marker(number), 1, constant_values=255).repeat(40, 0).repeat(40, 1)
        grey[y : y + 320, x : x + 320] = card.clip(20, 235)
    colour = np.dstack([cv2.GaussianBlur(grey, (0, 0), 0.8).clip(0, 255).astype(np.uint8)] * 3)
    cv2.imwrite(str(photo), colour, [cv2.IMWRITE_JPEG_QUALITY, 92])
    return shapes


def time_inspect(directory: Path, photo_count: int, shapes: list[dict]) -> Cost:
    (photos := directory / f"photos{photo_count}").mkdir()
    for number in range(photo_count):
        os.link(directory / "photo.jpg", photos / f"{number}.jpg")
        labels = {"shapes": shapes, "imagePath": f"{number}.jpg"}
        (photos / f"{number}.json").write_bytes(json.dumps(labels).encode())
    options = ["--marker", "100", "--limit", "crack.max_width=5"]
    return measure_command([DATATOOLS, "inspect", photos, "out", *options], directory, directory / "cache")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        shapes = write_photo(Path(name) / "photo.jpg")
        results = {photo_count: time_inspect(Path(name), photo_count, shapes) for photo_count in PHOTO_COUNTS}
    print("photos  seconds  peak MB")
    for photo_count, cost in results.items():
        print(f"{photo_count:6} {cost.seconds:8.2f} {cost.megabytes:8.0f}")


if __name__ == "__main__":
    main()
