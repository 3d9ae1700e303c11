"""Dataset quality checks, shared by `qa`, `fix` and `review`."""
