"""Label edits, and their commits."""
