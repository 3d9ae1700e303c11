"""Hugging Face Hub downloads and uploads, for `pull` and `push`."""
