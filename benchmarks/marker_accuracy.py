"""Accuracy of marker-calibrated sizes in oblique synthetic photos: marker_accuracy.py [PHOTOS]

A 2000 x 1500 pixel pinhole camera views a 1600 x 1100 mm surface from a random azimuth. Markers of
100 mm have random ids, positions and rotations. The photo is blurred in linear light, gets noise,
and is saved as JPEG. A 300 x 200 mm plate is labelled exactly, and measured by `inspect`.
"""

import json
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np

import datatools
from datatools.core.geometry import project_points
from datatools.measurement.aruco import render_marker

SURFACE_MM, PHOTO_SIZE, PLATE_MM, MARKER_MM = (1600, 1100), (2000, 1500), (300, 200), 100
PIXELS_PER_MM = 1.8  # of the rendered surface, so that a marker cell is 30 pixels


def sample_homography(slant: float, rng: np.random.Generator) -> np.ndarray:
    """Return a random homography from surface millimetres to image pixels."""
    azimuth, roll = rng.uniform(0, 2 * np.pi), rng.uniform(-0.15, 0.15)
    tilt = cv2.Rodrigues(np.radians(slant) * np.array([np.cos(azimuth), np.sin(azimuth), 0]))[0]
    rotation = cv2.Rodrigues(np.array([0, 0, roll]))[0] @ tilt
    intrinsics = np.array([[1800, 0, PHOTO_SIZE[0] / 2], [0, 1800, PHOTO_SIZE[1] / 2], [0, 0, 1]])
    translation = (0, 0, 1950) - rotation[:, :2] @ np.divide(SURFACE_MM, 2)
    return intrinsics @ np.column_stack((rotation[:, :2], translation))


def render_photo(path: Path, slant: float, marker_count: int, rng: np.random.Generator) -> None:
    size = [round(side * PIXELS_PER_MM) for side in SURFACE_MM]
    radiance = cv2.resize(rng.uniform(0.2, 0.35, (20, 30)).astype(np.float32), size)
    cells = rng.permutation([(x, y) for x in range(4) for y in range(3)])
    centres = (cells + 0.5) * np.divide(SURFACE_MM, (4, 3)) + rng.uniform(-60, 60, cells.shape)
    for marker_id, centre in zip(rng.permutation(50)[:marker_count], centres, strict=False):
        card = np.where(np.pad(render_marker(int(marker_id)), 1, constant_values=255), 0.8, 0.03)
        card = card.repeat(30, 0).repeat(30, 1).astype(np.float32)
        affine = cv2.getRotationMatrix2D((119.5, 119.5), rng.uniform(0, 360), 1)
        affine[:, 2] += centre * PIXELS_PER_MM - 120
        cv2.warpAffine(card, affine, size, radiance, borderMode=cv2.BORDER_TRANSPARENT)
    homography = sample_homography(slant, rng)
    to_corners = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
    warp = np.linalg.inv(to_corners) @ homography @ np.diag([1 / PIXELS_PER_MM, 1 / PIXELS_PER_MM, 1]) @ to_corners
    warped = cv2.warpPerspective(cv2.GaussianBlur(radiance, (0, 0), 0.8), warp, PHOTO_SIZE, borderValue=0.1)
    grey = 255 * cv2.GaussianBlur(warped, (0, 0), rng.uniform(0.6, 1.3)) ** (1 / 2.2)
    grey += 3 * rng.standard_normal(grey.shape, np.float32)
    cv2.imwrite(str(path), grey.clip(0, 255).astype(np.uint8), [cv2.IMWRITE_JPEG_QUALITY, 88])

    plate = cv2.boxPoints((tuple(centres[-1]), PLATE_MM, rng.uniform(0, 180)))
    shape = {"label": "plate", "shape_type": "polygon", "points": project_points(plate, homography).tolist()}
    labels = {"shapes": [shape], "imagePath": path.name}
    path.with_suffix(".json").write_bytes(json.dumps(labels).encode())


def main(photo_count: int) -> None:
    print("markers  slant  measured  error in length and width: mean  worst  within ±")
    for marker_count, slant in ((4, 0), (4, 20), (4, 35), (2, 35), (1, 0), (1, 35)):
        rng = np.random.default_rng([marker_count, slant])
        with tempfile.TemporaryDirectory() as name:
            (directory := Path(name) / "photos").mkdir()
            for number in range(photo_count):
                render_photo(directory / f"{number}.jpg", slant, marker_count, rng)
            plates = datatools.inspect(directory, Path(name) / "out", marker=MARKER_MM).objects
        sizes = [(plate.length_mm, plate.width_mm) for plate in plates if plate.length_mm]
        errors = np.abs(np.divide(sizes, PLATE_MM) - 1)
        covered_count = sum(
            abs(plate.length_mm - PLATE_MM[0]) <= plate.length_uncertainty_mm for plate in plates if plate.length_mm
        )
        print(
            f"{marker_count:7} {slant:6} {len(sizes):6}/{photo_count} {errors.mean():32.2%}"
            f" {errors.max():6.2%} {covered_count:6}/{len(sizes)}"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20)
