"""Applies augmentation to a batch on the training device, with static shapes.

The loaders draw the random parameters on the host, so these functions are deterministic.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

FILL_VALUE = 114  # the grey around an image, as at inference
CLASSES_PER_BYTE = 4  # a mask's value takes two bits


def compute_sampling_grid(homographies: Tensor, pixel_centers: Tensor) -> Tensor:
    """Return `grid_sample`'s grid (B, S, S, 2) for an output whose `pixel_centers` are (S,).

    `homographies` (B, 3, 3) map output pixels to canvas coordinates from -1 to 1.
    """
    x_terms, y_terms, offsets = homographies[..., None, None].unbind(2)
    points = x_terms * pixel_centers + (y_terms * pixel_centers[:, None] + offsets)
    return (points[:, :2] / points[:, 2:].clamp(min=1e-6)).movedim(1, -1)


def warp_images(canvases: Tensor, grid: Tensor) -> Tensor:
    """From uint8 (B, H, W, 3) to float32 (B, 3, S, S), with FILL_VALUE outside the canvas."""
    centered = canvases.movedim(-1, 1).float().sub_(FILL_VALUE)
    return F.grid_sample(centered, grid, align_corners=False).add_(FILL_VALUE)


def warp_masks(packed: Tensor, grid: Tensor, class_count: int) -> Tensor:
    """From uint8 (B, H, W, bytes), with CLASSES_PER_BYTE masks in a byte, to (B, C, S, S)."""
    warped = F.grid_sample(packed.movedim(-1, 1).float(), grid, "nearest", align_corners=False)
    shifts = 2 * torch.arange(CLASSES_PER_BYTE, device=packed.device, dtype=torch.uint8)
    masks = (warped.to(torch.uint8)[:, :, None] >> shifts[:, None, None]) & 3
    return masks.flatten(1, 2)[:, :class_count]


def blend_images(first: Tensor, second: Tensor, blends: Tensor, pixel_centers: Tensor) -> Tensor:
    """Mixup and CutMix. A row of `blends` (B, 5) is an xyxy box and `second`'s weight within it."""
    is_inside = (blends[:, :2, None] <= pixel_centers) & (pixel_centers < blends[:, 2:4, None])
    weights = is_inside[:, 0, None] * (is_inside[:, 1] * blends[:, 4:])[..., None]
    return first.lerp(second, weights[:, None])


def transform_colors(images: Tensor, color_matrices: Tensor) -> Tensor:
    """Apply the affine `color_matrices` (B, 3, 4). The result is in [0, 1], and channels_last."""
    linear, offsets = color_matrices.mT.split(3, 1)
    pixels = torch.baddbmm(offsets, images.flatten(2).mT, linear).clamp_(0, 1)
    return pixels.unflatten(1, images.shape[2:]).movedim(-1, 1)
