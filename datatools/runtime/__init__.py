"""Parallel map, worker pools, the result cache and progress reporting."""
