"""Per-pixel evaluation of segmentation models."""
