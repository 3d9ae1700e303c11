"""Segmentation mask images: one per image, or one per class of an image."""
