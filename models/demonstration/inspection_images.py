"""Synthetic inspection photos of slabs, with ArUco markers, perspective and injected faults."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from datatools.core.geometry import Matrix, project_points
from datatools.core.outlines import box_to_corners
from datatools.io.csv_writer import write_csv
from datatools.io.images import Pixels
from datatools.models.demonstration.synthetic import HEIGHT, WIDTH, Slab, save_photo
from datatools.runtime.parallel import parallel_map

MARKER_MM = 48
_MM_PER_PX = 2  # of a drawn slab; its photo has about one pixel for each millimetre
_SLAB_SIZE_MM = (WIDTH * _MM_PER_PX, HEIGHT * _MM_PER_PX)
_INSET_MM = 10  # from the slab's edges to a marker
_PHOTO_SIZE = (960, 720)
_TOLERANCE_MM, _TRUSS_TOLERANCE_MM, _OFFSET_RANGE_MM = 25, 50, (45, 70)
_BACKGROUND_BGR = (74, 68, 62)
_SMALL_PARTS = ("metal_junction_box", "plastic_junction_box", "reserved_hole", "rebar")

ScheduleItem = tuple[str, float, float]  # class name, and x and y in mm from the first marker


def write_inspection_photos(
    directory: Path, faults: Sequence[str], seed: int = 0, *, schedule: Path | None = None
) -> None:
    """Write one photo for each of `faults`, where "" means no fault. With `schedule`, write that
    CSV, from which each slab differs by its fault; without it, write label files."""
    directory.mkdir(parents=True, exist_ok=True)
    write_photo = partial(_write_photo, directory.resolve(), seed, schedule is None)
    schedules = list(parallel_map(write_photo, list(enumerate(faults)), "Drawing"))
    if schedule:
        rows = (
            (part, name, round(x), round(y), _TOLERANCE_MM if name in _SMALL_PARTS else _TRUSS_TOLERANCE_MM)
            for part, items in schedules
            for name, x, y in items
        )
        write_csv(schedule, [("part", "class", "x_mm", "y_mm", "tolerance_mm"), *rows])


def _write_photo(directory: Path, seed: int, labelled: bool, task: tuple[int, str]) -> tuple[str, list[ScheduleItem]]:
    index, fault = task
    rng = np.random.default_rng([seed, index])
    slab = Slab(rng)
    homography = _sample_homography(rng)
    pixels = cv2.warpPerspective(_draw_markers(slab), homography, _PHOTO_SIZE, borderValue=_BACKGROUND_BGR)
    scale = 0.5 if labelled else 1  # The network's input is smaller still.
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # OpenCV's coordinates refer to pixel centres, and those of labels to pixel corners.
    outlines = [(name, project_points(outline * _MM_PER_PX, homography) + 0.5) for name, outline in slab.parts]
    parts = [(name, (outline * scale).round(1)) for name, outline in outlines]
    part = f"slab_{index:03d}"
    save_photo(directory / f"{part}.jpg", np.asarray(pixels, np.uint8), parts if labelled else None)
    return part, _build_schedule(slab, fault, rng)


def _draw_markers(slab: Slab) -> Pixels:
    pixels = np.asarray(cv2.resize(slab.pixels, _SLAB_SIZE_MM, interpolation=cv2.INTER_CUBIC), np.uint8)
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    right, bottom = (side - _INSET_MM - MARKER_MM for side in _SLAB_SIZE_MM)
    border = MARKER_MM // 6
    for marker_id, position in enumerate(box_to_corners((_INSET_MM, _INSET_MM, right, bottom))):
        pattern = np.pad(dictionary.generateImageMarker(marker_id, MARKER_MM), border, constant_values=255)
        x, y = (int(start) - border for start in position)
        pixels[y : y + len(pattern), x : x + len(pattern)] = pattern.clip(25, 235)[..., None]
    return pixels


def _sample_homography(rng: np.random.Generator) -> Matrix:
    source = np.array(box_to_corners((0, 0, *_SLAB_SIZE_MM)), np.float32)
    target = box_to_corners((0, 0, *_PHOTO_SIZE)) + np.sign(source.mean(axis=0) - source) * rng.uniform(
        4, 36, source.shape
    )
    return np.asarray(cv2.getPerspectiveTransform(source, target.astype(np.float32)), np.float64)


def _build_schedule(slab: Slab, fault: str, rng: np.random.Generator) -> list[ScheduleItem]:
    """Return the schedule's items, which differ from the drawn parts by `fault`."""
    centres = [(name, outline.mean(axis=0)) for name, outline in slab.parts]
    index = int(rng.integers(1, len(centres)))  # the first is the truss
    name, centre = centres[index]
    if fault == "missing":
        centres.append((str(rng.choice(_SMALL_PARTS)), slab.empty_position))
    elif fault == "extra":
        del centres[index]
    elif fault == "misplaced":
        angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(*_OFFSET_RANGE_MM) / _MM_PER_PX
        centres[index] = name, centre + distance * np.array([np.cos(angle), np.sin(angle)])
    elif fault == "swapped":
        centres[index] = (str(rng.choice([other for other in _SMALL_PARTS if other != name])), centre)
    return [(name, x * _MM_PER_PX - _INSET_MM, y * _MM_PER_PX - _INSET_MM) for name, (x, y) in centres]
