"""`eval`: a model's scores with their intervals, its thresholds, and an error analysis."""
