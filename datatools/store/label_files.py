"""Content hashes of label files."""

from datatools.io.files import hash_bytes_64


def normalize_rows(text: bytes) -> bytes:
    """Strip carriage returns and outer whitespace, because git and editors change line endings."""
    return text.replace(b"\r", b"").strip()


def hash_rows(text: bytes) -> str:
    return hash_bytes_64(normalize_rows(text))
