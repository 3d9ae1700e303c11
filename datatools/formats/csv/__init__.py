"""Boxes in CSV tables."""
