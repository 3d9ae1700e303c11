"""Calibration, object sizes and crack width."""
