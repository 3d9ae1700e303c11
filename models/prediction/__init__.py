"""Inference with a trained model or an export: runtimes, tiling and thresholds."""

from datatools.models.prediction.detector import Detector, load_detector

__all__ = ["Detector", "load_detector"]
