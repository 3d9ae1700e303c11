"""File, YAML, archive and image I/O, locks and atomic commits."""
