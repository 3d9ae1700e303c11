"""Simulate a Roboflow export: resize a photo to a square, then augment the image and each box."""

from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from datatools.io.images import Pixels

SIDE = 640
QUALITY = 75

AffineSampler = Callable[[Generator], NDArray[np.float64]]  # 2 x 3, about the centre
Edit = Callable[[Pixels, Generator], Pixels]


def sample_flip(rng: Generator) -> NDArray[np.float64]:
    return np.c_[np.diag(rng.choice([-1.0, 1.0], 2)), (0, 0)]


def sample_rot90(rng: Generator) -> NDArray[np.float64]:
    return cv2.getRotationMatrix2D((0, 0), 90 * int(rng.integers(4)), 1).round()


def sample_crop(rng: Generator) -> NDArray[np.float64]:
    scale = 1 / rng.uniform(0.8, 1)
    return np.c_[np.eye(2) * scale, rng.uniform(-1, 1, 2) * (scale - 1) * SIDE / 2]


def sample_rotation(rng: Generator) -> NDArray[np.float64]:
    return cv2.getRotationMatrix2D((0, 0), rng.uniform(-15, 15), 1)


def sample_shear(rng: Generator) -> NDArray[np.float64]:
    x_factor, y_factor = np.tan(np.radians(rng.uniform(-10, 10, 2)))
    return np.array([[1, x_factor, 0], [y_factor, 1, 0]])


def scale_brightness(pixels: Pixels, rng: Generator) -> Pixels:
    return cv2.convertScaleAbs(pixels, alpha=rng.uniform(0.75, 1.25))


def adjust_gamma(pixels: Pixels, rng: Generator) -> Pixels:
    curve = 255 * np.linspace(0, 1, 256) ** rng.uniform(0.75, 1.3)
    return cv2.LUT(pixels, curve.round().astype(np.uint8))


def overexpose_image(pixels: Pixels, rng: Generator) -> Pixels:
    """Saturate up to 90% of the pixels."""
    white = np.quantile(pixels[::8, ::8], rng.uniform(0.1, 1))
    return cv2.convertScaleAbs(pixels, alpha=255 / max(white, 80))


def blur_image(pixels: Pixels, rng: Generator) -> Pixels:
    return cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.1, 2.5))


def add_impulse_noise(pixels: Pixels, rng: Generator) -> Pixels:
    """Add salt-and-pepper noise to up to 8% of the pixels."""
    is_noise = rng.random(pixels.shape[:2]) < rng.uniform(0, 0.08)
    noisy = pixels.copy()
    channels = rng.choice([1, 3])  # black and white, or coloured
    noisy[is_noise] = rng.choice([0, 255], (is_noise.sum(), channels))
    return noisy


def flip_patch(pixels: Pixels, rng: Generator) -> Pixels:
    y_factor, x_factor = rng.choice([-1, 1], 2)
    return np.ascontiguousarray(pixels[::y_factor, ::x_factor])


def rotate_patch(pixels: Pixels, rng: Generator) -> Pixels:
    return cv2.resize(np.rot90(pixels, int(rng.integers(4))), pixels.shape[1::-1])


# As in Roboflow, an export has one recipe: affine transforms, image edits and per-box edits.
RECIPES: dict[str, tuple[list[AffineSampler], list[Edit], list[Edit]]] = {
    "boxes-flipped": ([sample_flip, sample_rot90], [], [flip_patch]),
    "boxes-brightened": ([sample_flip], [scale_brightness], [scale_brightness]),
    "boxes-both": ([sample_flip, sample_rot90], [adjust_gamma, blur_image], [flip_patch, scale_brightness]),
    "boxes-turned": ([sample_flip, sample_rot90], [scale_brightness], [rotate_patch]),
    "boxes-cropped": ([sample_flip, sample_crop], [scale_brightness], [flip_patch]),
    "speckled": ([sample_flip, sample_rot90], [scale_brightness, blur_image, add_impulse_noise], []),
    "blown": ([sample_flip, sample_rot90], [overexpose_image], []),
    "tilted": ([sample_flip, sample_crop, sample_rotation, sample_shear], [adjust_gamma], []),
    "everything": (
        [sample_flip, sample_rot90, sample_crop, sample_rotation],
        [scale_brightness, blur_image, add_impulse_noise],
        [flip_patch, scale_brightness],
    ),
}


def simulate_export(pixels: Pixels, normalized_boxes: NDArray[np.float64], recipe: str, rng: Generator) -> bytes:
    """Return one augmented image as JPEG. `normalized_boxes` are xyxy in [0, 1]."""
    samplers, edits, box_edits = RECIPES[recipe]
    centred = np.array([[1, 0, (1 - SIDE) / 2], [0, 1, (1 - SIDE) / 2], [0, 0, 1]])
    matrix = centred
    for sampler in samplers:
        matrix = np.vstack([sampler(rng), (0, 0, 1)]) @ matrix
    affine = (np.linalg.inv(centred) @ matrix)[:2]
    pixels = cv2.warpAffine(cv2.resize(pixels, (SIDE, SIDE)), affine, (SIDE, SIDE))
    for edit in edits:
        pixels = edit(pixels, rng)
    for box in normalized_boxes * SIDE:
        corners = box[[[0, 1], [2, 1], [2, 3], [0, 3]]] @ affine[:, :2].T + affine[:, 2]
        corners = corners.clip(0, SIDE).round().astype(int)
        (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
        for edit in box_edits if left < right and top < bottom else ():
            pixels[top:bottom, left:right] = edit(pixels[top:bottom, left:right], rng)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
