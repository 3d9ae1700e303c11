"""The logic of `inspect`: measurements, verdicts and the report."""
