"""JPEG decoding that distinguishes corruption from harmless camera quirks.

libjpeg only warns about both, and fills in unreadable data. The strict decoder stops at the first
warning, so decoding is retried with the quirks removed. A quirk therefore cannot mask corruption.
"""

import re

import numpy as np
import simplejpeg
from numpy.typing import NDArray

from datatools.core.errors import ImageError

SOI_MARKER, _EOI_MARKER = b"\xff\xd8", b"\xff\xd9"
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_EXTRANEOUS_WARNING = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_MAX_EXTRANEOUS_BYTES = 8  # cameras leave a few; a desynchronized decoder leaves many


def decode_jpeg(data: bytes, grey: bool, min_side: int) -> NDArray[np.uint8] | None:
    """Return the pixels, or None for a valid file that this decoder does not support."""
    try:
        return _decode_strictly(data, grey, min_side)
    except (ValueError, KeyError):
        pass
    try:
        return _decode_strictly(_remove_quirks(data), grey, min_side)
    except (ValueError, KeyError) as error:
        warning = _EXTRANEOUS_WARNING.search(str(error))
        if (warning and int(warning[1]) <= _MAX_EXTRANEOUS_BYTES) or "subsampling" in str(error):
            return None
        if isinstance(error, KeyError):  # raised for a rare colour layout
            return None
        raise ImageError from error


def _decode_strictly(data: bytes, grey: bool, min_side: int) -> NDArray[np.uint8]:
    height, width, *_ = simplejpeg.decode_jpeg_header(data)
    scale = next((s for s in (8, 4, 2) if 0 < min_side <= min(height, width) // s), 1)
    pixels = simplejpeg.decode_jpeg(
        data, "GRAY" if grey else "BGR", min_height=-(-height // scale), min_width=-(-width // scale)
    )
    return pixels[..., 0] if grey else pixels


def _remove_quirks(data: bytes) -> bytes:
    """Strip metadata, header gaps and trailing padding, and standardize the scan parameters."""
    segments, position, is_sequential = [SOI_MARKER], 2, False
    while marker := _MARKER.search(data, position):
        start, code = marker.start(), marker[0][1]
        position = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        segment = data[start:position]
        is_sequential |= code in (0xC0, 0xC1)
        if code == 0xDA:
            segments.append(segment[:-3] + b"\x00\x3f\x00" if is_sequential else segment)
            break
        if code < 0xE0 or segment[4:9] == b"Adobe":
            segments.append(segment)
    scans, end, _ = data[position:].partition(_EOI_MARKER)
    # The last byte of the scan data may itself be 0.
    unpadded = scans[: len(scans.rstrip(b"\x00")) + 2]
    return b"".join((*segments, unpadded, end))
