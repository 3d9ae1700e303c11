"""Label Studio's brush mask codec: bit-packed run-length encoding of an RGBA image's bytes.

The header has the value count, the bits per value and four bit widths for run lengths. Each run has
a repeat flag, the index of its length's bit width, its length minus one, and its value or values.
"""

from itertools import pairwise

import numpy as np

from datatools.core.masks import Mask

_LENGTH_BITS = (3, 4, 8, 16)
_MAX_RUN_LENGTH = 1 << _LENGTH_BITS[-1]


def decode_brush_rle(packed: list[int], width: int, height: int) -> Mask:
    """Decode to a (height, width) mask. Raise ValueError if the data has a different size."""
    bits = f"{int.from_bytes(bytes(packed)):0{8 * len(packed)}b}"
    total, value_bits = int(bits[:32], 2), int(bits[32:37], 2) + 1
    length_bits = [int(bits[start : start + 4], 2) + 1 for start in range(37, 53, 4)]
    if total != 4 * width * height:
        raise ValueError
    values, ends, offset, decoded_count = [], [0], 53, 0
    while decoded_count < total:
        start = offset + 3 + length_bits[int(bits[offset + 1 : offset + 3], 2)]
        length = int(bits[offset + 3 : start], 2) + 1
        value_count, repeat_count = (1, length) if bits[offset] == "1" else (length, 1)
        for offset in range(start + value_bits, start + value_bits * value_count + 1, value_bits):
            values.append(int(bits[offset - value_bits : offset], 2))
            decoded_count += repeat_count
            ends.append(decoded_count)
    if decoded_count != total or offset > len(bits):
        raise ValueError
    pixel_counts = np.diff(np.array(ends) // 4)  # number of alpha bytes in each run
    alpha_values = np.array(values)[pixel_counts > 0]
    # Threshold at half the maximum: edges are antialiased, and older versions use half opacity.
    return np.repeat((2 * alpha_values > alpha_values.max()).astype(np.uint8), pixel_counts[pixel_counts > 0]).reshape(
        height, width
    )


def encode_brush_rle(mask: Mask) -> list[int]:
    pixels = mask.ravel()
    edges = [0, *(np.flatnonzero(pixels[1:] != pixels[:-1]) + 1).tolist(), pixels.size]
    fields = [f"{4 * pixels.size:032b}{7:05b}", *(f"{bits - 1:04b}" for bits in _LENGTH_BITS)]
    for start, end in pairwise(edges):
        for first in range(4 * start, 4 * end, _MAX_RUN_LENGTH):
            encoded_length = min(4 * end - first, _MAX_RUN_LENGTH) - 1
            width_index = next(n for n, bits in enumerate(_LENGTH_BITS) if encoded_length < 1 << bits)
            value = 255 * int(pixels[start])
            fields.append(f"1{width_index:02b}{encoded_length:0{_LENGTH_BITS[width_index]}b}{value:08b}")
    bits = "".join(fields)
    bits += "0" * (-len(bits) % 8)
    return list(int(bits, 2).to_bytes(len(bits) // 8))
