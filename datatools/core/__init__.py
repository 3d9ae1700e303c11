"""Data records and their geometry. This package does no file I/O."""
