"""Blob keypoints with 64-bit descriptors that are invariant to rotation and mirroring."""

import cv2
import numpy as np
from numpy.typing import NDArray

THUMB_SIZE = 128  # pixels; all matching runs on square thumbnails
KEYPOINT_DTYPE = np.dtype([("code", "<u8"), ("x", "u1"), ("y", "u1"), ("turn", "u1"), ("mirrored", "?")])
FloatImage = NDArray[np.float32]

# Gaussian sigmas in pixels. A rescaled duplicate has the same blobs at another level.
_SIGMAS = (1.7, 1.95, 2.25, 2.6)
_KEYPOINTS_PER_LEVEL = 24
_NMS_KERNEL = np.ones((5, 5), np.uint8)
MAX_KEYPOINTS = _KEYPOINTS_PER_LEVEL * len(_SIGMAS)

_RADII = 1.5 * np.arange(1, 7)  # in multiples of sigma
_HARMONICS = (2, 4, 5, 6, 6, 6)  # highest order used on each ring
_SAMPLES_PER_RING = 24
_ANGLES = np.arange(_SAMPLES_PER_RING) * 2 * np.pi / _SAMPLES_PER_RING
_RING_OFFSETS = np.outer(_RADII, np.exp(1j * _ANGLES)).ravel().astype(np.complex64)
_ORDERS = np.arange(max(_HARMONICS) + 1)
_FOURIER = np.exp(-1j * np.outer(_ANGLES, _ORDERS)).astype(np.complex64)
_HARMONIC_MASK = (_ORDERS > 0) & (np.array(_HARMONICS)[:, None] >= _ORDERS)
_ORIENTATION_WEIGHTS = np.array([0.3, 0.7, 1, 1, 0.7, 0.3], np.float32)  # per ring


def blur_image(image: FloatImage, sigma: float) -> FloatImage:
    size = 2 * round(2.5 * sigma) + 1
    return np.asarray(cv2.GaussianBlur(image, (size, size), sigma))


def normalize_contrast(detail: FloatImage) -> FloatImage:
    """Normalize local contrast, so that weak texture counts as much as one dark crack."""
    energy = cv2.blur(cv2.blur(detail * detail, (13, 13)), (13, 13))
    return np.asarray(detail / np.sqrt(energy + (0.05 * cv2.mean(energy)[0] + 0.01)))


def find_keypoints(grey: FloatImage) -> NDArray[np.void]:
    detail = normalize_contrast(blur_image(grey, 1.0) - blur_image(grey, 4.5))
    positions, rings = [], []
    for sigma in _SIGMAS:
        level = blur_image(detail, (sigma**2 - 1) ** 0.5)
        blobs = _detect_blobs(level, round(4 * sigma), 2 * _KEYPOINTS_PER_LEVEL)
        if len(blobs):
            ring_points = blobs[:, None] + np.float32(sigma) * _RING_OFFSETS
            pairs = ring_points.view(np.float32).reshape(*ring_points.shape, 2)
            rings.append(cv2.remap(level, pairs, None, cv2.INTER_LINEAR))
            positions.append(blobs)
    if not positions:
        return np.zeros(0, KEYPOINT_DTYPE)
    keypoints, stability = _compute_descriptors(np.concatenate(positions), np.concatenate(rings))
    return keypoints[np.argsort(-stability, kind="stable")[:MAX_KEYPOINTS]]


def _detect_blobs(level: FloatImage, margin: int, max_count: int) -> NDArray[np.complex64]:
    """Return the strongest determinant-of-Hessian peaks as x + iy. Straight edges give none."""
    xx, yy, xy = (cv2.Sobel(level, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
    response = xx * yy - xy * xy
    inner = np.s_[margin:-margin, margin:-margin]
    local_max = cv2.dilate(response, _NMS_KERNEL)[inner]
    y, x = np.divmod(((response[inner] == local_max) & (local_max > 1e-4)).ravel().nonzero()[0], len(local_max))
    best = (-local_max[y, x]).argsort(kind="stable")[:max_count]
    return (x[best] + 1j * y[best] + margin * (1 + 1j)).astype(np.complex64)


def _compute_descriptors(positions: NDArray[np.complex64], rings: FloatImage) -> tuple[NDArray[np.void], FloatImage]:
    """Return keypoints and the stability of their orientations. A descriptor holds the signs of
    the rings' circular harmonics, after rotating and mirroring to a canonical orientation."""
    # Batched small products: one large product would start BLAS threads, which costs more.
    stacked = rings.reshape(len(positions), len(_RADII), _SAMPLES_PER_RING)
    harmonics = (stacked @ _FOURIER.view(np.float32)).view(np.complex64)
    orientation = harmonics[:, :, 1] @ _ORIENTATION_WEIGHTS
    direction = -np.angle(orientation)
    angles = direction[:, None] * _ORDERS.astype(np.float32)
    harmonics *= (np.cos(angles) + np.complex64(1j) * np.sin(angles))[:, None]
    handedness = harmonics[:, :, 2].imag @ _ORIENTATION_WEIGHTS
    selected = harmonics[:, _HARMONIC_MASK]
    signs = (harmonics[:, :, 0].real, selected.real, selected.imag * handedness[:, None])
    keypoints = np.zeros(len(positions), KEYPOINT_DTYPE)
    bits = np.ascontiguousarray(np.hstack(signs) > 0)
    keypoints["code"] = np.packbits(bits, axis=1).view("<u8")[:, 0]
    keypoints["x"], keypoints["y"] = positions.real, positions.imag
    keypoints["turn"] = np.round(direction / (2 * np.pi) * 256).astype(int) % 256
    keypoints["mirrored"] = handedness < 0
    return keypoints, np.minimum(np.abs(orientation), 2 * np.abs(handedness))
