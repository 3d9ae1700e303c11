"""Measure where two aligned images match, and whether edited boxes explain the rest.

Roboflow's box-level augmentation flips or brightens the inside of each box. That leaves artefacts
which no second shot has: regions that match once flipped, and straight seams at which only the
brightness changes.
"""

from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.dedup import perceptual_hash
from datatools.dedup.keypoints import THUMB_SIZE, FloatImage
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.residual import register_images
from datatools.dedup.texture import compute_base_mask, extract_texture

Mask = NDArray[np.bool_]

_WINDOW = (9, 9)
_MIN_CORRELATION = 0.6  # within the window
_MIN_TEXTURE_ENERGY = 0.2
_OPENING_KERNEL = np.ones((5, 5), np.uint8)  # smaller regions match by chance
_CHANCE_WEIGHT = 3  # above 1, since the transform was selected for its agreement
_FLIPS = (1, 2, 3)  # indices into `DIHEDRAL_MATRICES`
_MAX_REGIONS = 4
_MIN_REGION_PIXELS = 0.016 * THUMB_SIZE**2
_SEAM_KERNEL = np.ones((1, 13), np.uint8)
_SEAM_MARGIN_KERNEL = np.ones((9, 1), np.uint8)


class PartialMatch:
    """Fractions are relative to the textured part of the images' overlap."""

    def __init__(self, first: FloatImage, second: FloatImage, transform: Transform) -> None:
        self.transform = transform
        self._first, self._second, visible, self.overlap = register_images(first, second, transform)
        self._first_texture, self._second_texture = (
            extract_texture(self._first) * visible,
            extract_texture(self._second) * visible,
        )
        textured = (
            np.minimum(_compute_local_mean(self._first_texture**2), _compute_local_mean(self._second_texture**2))
            > _MIN_TEXTURE_ENERGY
        )
        self._textured_count = max(int(np.count_nonzero(textured)), THUMB_SIZE**2 // 8)
        self.match_mask, anticorrelated = _threshold_correlation(self._first_texture, self._second_texture)
        self._anticorrelated = anticorrelated
        self._unmatched = textured & ~self.match_mask
        matched = max(self._count_above_chance(self.match_mask, anticorrelated, textured), 0)
        self.matched = float(matched / self._textured_count)  # matches as aligned
        self.area = float(matched / THUMB_SIZE**2)  # the same, as a fraction of the whole frame
        chance = np.count_nonzero(textured & self.match_mask) - matched
        self.similarity = max(float(np.vdot(self._first_texture, self._second_texture) - chance) / THUMB_SIZE**2, 0)

    @staticmethod
    def _count_above_chance(matched: Mask, anticorrelated: Mask, mask: Mask) -> int:
        """Subtract chance matches: coarse or periodic patterns anticorrelate equally often."""
        return int(np.count_nonzero(matched & mask) - _CHANCE_WEIGHT * np.count_nonzero(anticorrelated & mask))

    def measure_base_area(self, mask: Mask | bool = True) -> float:
        """As `area`, but without salient regions, which other slabs may also contain."""
        return (
            self._count_above_chance(self.match_mask, self._anticorrelated, compute_base_mask(self._first) & mask)
            / THUMB_SIZE**2
        )

    @cached_property
    def flipped(self) -> float:
        """The fraction that matches only after a flip."""
        return self._match_displaced(_FLIPS)

    @cached_property
    def shifted(self) -> float:
        """The fraction that matches only after a shift, as a foreground under parallax does."""
        return self._match_displaced((0,))

    def _match_displaced(self, indices: tuple[int, ...]) -> float:
        """Return the fraction that matches when transformed and shifted, largest region first."""
        unmatched = self._unmatched
        spectra = [
            cv2.dft(perceptual_hash.apply_dihedral(self._second_texture * unmatched, index)) for index in indices
        ]
        for _ in range(_MAX_REGIONS):
            spectrum = cv2.dft(self._first_texture * unmatched)
            peaks = [perceptual_hash.find_best_shift(candidate, spectrum) for candidate in spectra]
            (_, shift), index = max(zip(peaks, indices, strict=True))
            shifted = np.roll(perceptual_hash.apply_dihedral(self._second_texture, index), shift, (1, 0))
            region, anticorrelated = _threshold_correlation(self._first_texture, shifted)
            if self._count_above_chance(region, anticorrelated, unmatched) < _MIN_REGION_PIXELS:
                break
            unmatched = unmatched & ~region
        return float(np.count_nonzero(self._unmatched ^ unmatched) / self._textured_count)

    @cached_property
    def seam_length(self) -> int:
        """Total length of the longest vertical and horizontal seams between matching regions."""
        ratio = cv2.log((self._first.clip(0) + 20) / (self._second.clip(0) + 20))
        ratio = cv2.medianBlur(ratio, 5)  # keeps a step, and removes a line such as a crack
        length = 0
        for image, unmatched in ((ratio, self._unmatched), (ratio.T, self._unmatched.T)):
            steps = [image[6 + r : THUMB_SIZE - 6 + r] - image[6 - r : THUMB_SIZE - 6 - r] for r in (1, 3, 5)]
            threshold = 0.015 + 2 * cv2.mean(np.abs(steps[0]))[0]
            is_matched = cv2.dilate(unmatched.astype(np.uint8), _SEAM_MARGIN_KERNEL)[6:-6] == 0
            for sign in (1, -1):
                # A brightness step persists with distance; a slightly misaligned edge does not.
                persists = sign * steps[2] > 0.7 * sign * steps[1]
                jumps = is_matched & persists & (np.minimum(sign * steps[0], sign * steps[1]) > threshold)
                runs = cv2.morphologyEx(jumps.astype(np.uint8), cv2.MORPH_OPEN, _SEAM_KERNEL)
                length += int(runs.sum(axis=1).max())
        return length


def _compute_local_mean(image: FloatImage) -> FloatImage:
    return np.asarray(cv2.blur(image, _WINDOW))


def _threshold_correlation(first: FloatImage, second: FloatImage) -> tuple[Mask, Mask]:
    """Return masks of high positive and high negative local correlation."""
    product = _compute_local_mean(first * second)
    threshold = _MIN_CORRELATION * (_compute_local_mean(first * first + second * second) / 2 + 0.1)
    return _remove_small_regions(product > threshold), _remove_small_regions(product < -threshold)


def _remove_small_regions(mask: Mask) -> Mask:
    cores = cv2.erode(mask.view(np.uint8), _OPENING_KERNEL)
    # The window erodes the border of a matching region, so dilate by more than the erosion.
    return np.asarray(cv2.dilate(cores, _OPENING_KERNEL, iterations=2)).view(bool)
