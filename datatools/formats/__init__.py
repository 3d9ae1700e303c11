"""Readers and writers of external formats. Readers only parse; validation is shared."""
