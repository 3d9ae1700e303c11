"""Evaluation of predictions against labels: image selection, metrics and thresholds."""
