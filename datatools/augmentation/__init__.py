"""Offline augmentation: variants and tiles of photos, rendered once and stored in the dataset."""
