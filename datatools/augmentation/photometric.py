"""The MBAV paper's four photometric steps. Factors follow Pillow's ImageEnhance, where 1 is the
identity. No step moves a box."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.io.images import Pixels

_LUMA = (0.114, 0.587, 0.299)  # of blue, green and red
_BOX_FILTER_WEIGHT = 9 / 13  # weight of the 3 x 3 mean in Pillow's smoothing filter


def adjust_exposure(pixels: Pixels, brightness: float, contrast: float = 1.0) -> Pixels:
    """Scale by `brightness`, then stretch about the mean grey by `contrast`."""
    scaled = cv2.convertScaleAbs(pixels, alpha=brightness)
    if contrast != 1:
        mean = float(np.dot(cv2.mean(scaled[::4])[:3], _LUMA))
        cv2.addWeighted(scaled, contrast, scaled, 0, mean * (1 - contrast), dst=scaled)
    return np.asarray(scaled)


def add_noise(pixels: Pixels, sigma: float, seed: int) -> Pixels:
    """Add Gaussian noise that the channels share: JPEG would average chroma noise away, and
    leave about 0.7 of `sigma`."""
    height, width = pixels.shape[:2]
    draws = np.random.SFC64(seed).random_raw(-(-height * width // 8)).astype("<u8", copy=False)
    uniform = draws.view(np.uint8)[: height * width].reshape(height, width)
    noise = cv2.LUT(uniform, np.rint(_compute_normal_quantiles() * sigma).astype(np.int8))
    # Shifted to signed bytes, so that the sum saturates at black and white.
    signed = (pixels ^ np.uint8(128)).view(np.int8)
    cv2.add(signed, cv2.merge([noise] * 3), dst=signed)
    noisy = signed.view(np.uint8)
    noisy ^= np.uint8(128)
    return noisy


def sharpen_image(pixels: Pixels, strength: float) -> Pixels:
    amount = (strength - 1) * _BOX_FILTER_WEIGHT
    blurred = cv2.blur(pixels, (3, 3), borderType=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.addWeighted(pixels, 1 + amount, blurred, -amount, 0, dst=blurred))


@cache
def _compute_normal_quantiles() -> NDArray[np.float64]:
    quantiles = np.array([NormalDist().inv_cdf((level + 0.5) / 256) for level in range(256)])
    return quantiles / quantiles.std()


@dataclass(frozen=True)
class Step:
    name: str
    apply: Callable[..., Pixels]
    ranges: dict[str, tuple[float, float]]
    seeded: bool = False

    @property
    def parameters(self) -> set[str]:
        return {*self.ranges, *["seed"] * self.seeded}

    def sample_params(self, rng: np.random.Generator) -> dict[str, float]:
        params = {name: round(rng.uniform(*bounds), 4) for name, bounds in self.ranges.items()}
        return params | ({"seed": int(rng.integers(2**32))} if self.seeded else {})


STEPS = (
    Step("exposure", adjust_exposure, {"brightness": (0.8, 1.2), "contrast": (0.8, 1.2)}),
    Step("dark", adjust_exposure, {"brightness": (0.8, 0.9999)}),
    Step("noise", add_noise, {"sigma": (5, 15)}, seeded=True),
    Step("sharp", sharpen_image, {"strength": (1, 2)}),
)


def get_step(number: int) -> Step:
    """Variants are numbered from 1, and cycle through `STEPS`."""
    return STEPS[(number - 1) % len(STEPS)]
