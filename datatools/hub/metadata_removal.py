"""Losslessly strip image metadata, which may contain GPS coordinates, paths or names."""

import re

from datatools.io import images

_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_JPEG_COLOUR_SEGMENTS = (b"ICC_PROFILE\0", b"Adobe")  # application segments that affect the pixels
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_PIXEL_CHUNKS = {b"IHDR", b"PLTE", b"IDAT", b"IEND", b"tRNS", b"gAMA", b"cHRM", b"sRGB", b"sBIT"}


def strip_metadata(data: bytes, suffix: str) -> tuple[bytes, str]:
    if data.startswith(b"\xff\xd8"):
        return _strip_jpeg(data), suffix
    if data.startswith(_PNG_SIGNATURE):
        return _strip_png(data), suffix
    if data[8:16] in (b"WEBPVP8 ", b"WEBPVP8L"):  # only VP8X has room for metadata
        return data, suffix
    return images.encode_image(images.decode_image(data), ".png"), ".png"


def _strip_jpeg(data: bytes) -> bytes:
    """Stop at the first EOI marker, since cameras append previews with their own metadata."""
    segments, position = [data[:2]], 2
    while marker := _JPEG_MARKER.search(data, position):
        start, code = marker.start(), marker[0][1]
        segments.append(data[position:start])  # entropy-coded data
        if code == 0xD9:
            break
        position = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        content = data[start + 4 : position]
        is_jfif = content.startswith(b"JFIF\0")
        if code < 0xE0 or is_jfif or (code != 0xFE and content.startswith(_JPEG_COLOUR_SEGMENTS)):
            segments.append(data[start:position])
    return b"".join([*segments, b"\xff\xd9"])


def _strip_png(data: bytes) -> bytes:
    chunks, position = [_PNG_SIGNATURE], len(_PNG_SIGNATURE)
    while position < len(data):
        end = position + 12 + int.from_bytes(data[position : position + 4])
        chunk_type = data[position + 4 : position + 8]
        if chunk_type in _PNG_PIXEL_CHUNKS:
            chunks.append(data[position:end])
        position = len(data) if chunk_type == b"IEND" else end
    return b"".join(chunks)
