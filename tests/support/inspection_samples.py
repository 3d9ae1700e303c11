"""Synthetic surfaces with known dimensions, and a stub predictor."""

import csv
from dataclasses import dataclass, field

import cv2
import numpy as np
import shapely
from labelme_samples import write_labelme
from scipy.special import ndtr

import datatools
from datatools.core.objects import Objects
from datatools.measurement.aruco import render_marker

IMAGE_SIZE = (400, 300)


def render_concrete(size=IMAGE_SIZE, seed=0, noise_std=3.0):
    rng = np.random.default_rng(seed)
    grey = np.full(size[::-1], 160.0)
    for cell in (1, 4, 12):
        noise = rng.normal(0, noise_std, (size[1] // cell, size[0] // cell))
        grey += cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)
    return grey


def draw_crack(grey, path, width, blur=0.7, darkness=0.89):
    """`width` is in pixels: a scalar, or one value per column."""
    ys, xs = np.indices(grey.shape) + 0.5
    distance = shapely.distance(shapely.points(xs, ys), shapely.LineString(path))
    half_width = np.asarray(width) / 2
    return grey * (1 - darkness * (ndtr((distance + half_width) / blur) - ndtr((distance - half_width) / blur)))


def draw_markers(grey, positions, cell=10):
    """`positions` maps each marker id to its top left corner."""
    grey = grey.copy()
    for marker_id, (x, y) in positions.items():
        card = np.pad(render_marker(marker_id), 1, constant_values=255).repeat(cell, 0).repeat(cell, 1)
        grey[y - cell : y + 7 * cell, x - cell : x + 7 * cell] = card.clip(20, 235)
    return grey


def save_photo(path, grey=None, shapes=None):
    """Also write a labelme file, unless `shapes` is None."""
    grey = render_concrete(noise_std=8) if grey is None else grey
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, grey.clip(0, 255).round().astype(np.uint8))[1])
    if shapes is not None:
        write_labelme(path.with_suffix(".json"), shapes, grey.shape[::-1], imagePath=path.name)
    return path


def make_box(name, x, y, side=20):
    return (name, x - side // 2, y - side // 2, x + side // 2, y + side // 2)


def run_inspect(directory, schedule=None, **options):
    """`schedule` is CSV text."""
    if schedule:
        (directory / "schedule.csv").write_bytes(schedule.encode())
        options["schedule"] = directory / "schedule.csv"
    return datatools.inspect(directory / "photos", directory / "out", **options)


def get_verdicts(result):
    """Return (verdict, kind of the first reason) by part id."""
    return {part.part: (part.verdict, part.reason.partition(":")[0]) for part in result.parts}


def read_csv_rows(path):
    return list(csv.DictReader(path.read_bytes().decode("utf-8-sig").splitlines()))


@dataclass
class StubPredictor:
    """`predictions` maps an image's stem to its (name, x1, y1, x2, y2, score) rows."""

    predictions: dict
    bands: dict = field(default_factory=lambda: {"box": (0.2, 0.7), "hole": (0.2, 0.7)})
    title: str = "scripted"
    gives_outlines: bool = False
    has_bands: bool = True

    def is_downscaled_heavily(self, width, height):
        return False

    def __call__(self, paths):
        return [(self._build_objects(self.predictions.get(path.stem, [])), False) for path in paths]

    def _build_objects(self, rows):
        ids = [list(self.bands).index(row[0]) for row in rows]
        return Objects.from_boxes([row[1:5] for row in rows], ids, scores=[row[5] for row in rows])
