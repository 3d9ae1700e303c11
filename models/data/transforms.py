"""The matrices that parameterize augmentation. Pixel (i, j) spans from (i, j) to (i + 1, j + 1)."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from datatools.models.config.recipes import Recipe

Matrix = NDArray[np.float64]

_GREY_PROJECTION = np.full((3, 3), 1 / 3)
_GREY_CROSS_PRODUCT = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def create_affine(linear: ArrayLike = ((1, 0), (0, 1)), offset: ArrayLike = 0) -> Matrix:
    matrix = np.eye(3)
    matrix[:2, :2], matrix[:2, 2] = linear, offset
    return matrix


def create_rotation(degrees: float, scale: float) -> Matrix:
    """2 x 2."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return scale * np.array([[cos, -sin], [sin, cos]])


def create_grid_normalization(canvas_side: int) -> Matrix:
    """From canvas pixels to `grid_sample`'s coordinates."""
    return create_affine(np.eye(2) * 2 / canvas_side, -1)


def sample_dihedral_transform(recipe: Recipe, rng: np.random.Generator) -> Matrix:
    """Return a 2 x 2 matrix of random flips and a random transposition."""
    flips = np.diag(np.where(rng.random(2) < (recipe.fliplr, recipe.flipud), -1.0, 1.0))
    return flips[::-1] if rng.random() < recipe.turns else flips


def create_color_matrix(gains: ArrayLike, saturation: float, hue_turns: float = 0, offset: float = 0) -> Matrix:
    """Return a 3 x 4 matrix from BGR in [0, 255] to RGB in [0, 1].

    Hue is a rotation about the grey axis, and saturation a scaling of the distance from it.
    `offset` is added before the `gains`, of which there is one, or one for each channel.
    """
    angle = 2 * math.pi * hue_turns
    chroma = math.cos(angle) * (np.eye(3) - _GREY_PROJECTION)
    chroma += math.sin(angle) * _GREY_CROSS_PRODUCT
    matrix = np.full((3, 4), float(offset))
    matrix[:, :3] = (_GREY_PROJECTION + saturation * chroma)[::-1]
    return matrix * np.reshape(gains, (-1, 1)) / 255
