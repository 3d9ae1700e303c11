"""Converts an image to a network's input, for every runtime."""

import re

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.boxes import Boxes
from datatools.core.errors import UsageError
from datatools.io.images import Pixels

Size = tuple[int, int]  # width, height
Tensor = NDArray[np.float32]

STRIDE = 32
MAX_STRIDE = 64  # of Ultralytics' P6 networks
_GREY_PAD = (114, 114, 114)
_MAX_SIDE_PX = 8192


def parse_size(imgsz: int | str) -> Size:
    """Parse 640, or '640x480' as width and height."""
    parts = re.fullmatch(r"(\d{1,5})(?:[x×](\d{1,5}))?", str(imgsz).strip().lower())
    size = (int(parts[1]), int(parts[2] or parts[1])) if parts else (0, 0)
    if not all(0 < side <= _MAX_SIDE_PX and side % STRIDE == 0 for side in size):
        raise UsageError(
            f"--imgsz {imgsz} is invalid. Use multiples of {STRIDE} up to {_MAX_SIDE_PX}:"
            " 640, or 640x480 for a width and a height."
        )
    return size


def trim_input_size(size: Size, image_size: Size) -> Size:
    """Return `size` less the letterbox padding of `image_size`, in multiples of MAX_STRIDE."""
    sides = np.array(image_size)
    padding = size - (sides * (size / sides).min()).round().clip(1)
    width, height = size - padding // MAX_STRIDE * MAX_STRIDE
    return int(width), int(height)


def letterbox_image(pixels: Pixels, size: Size) -> tuple[Pixels, Boxes]:
    """Resize `pixels` to fit `size` and pad with grey. Also return the image's xyxy box."""
    rows, columns = pixels.shape[:2]
    scale = min(size[0] / columns, size[1] / rows)
    width, height = max(round(columns * scale), 1), max(round(rows * scale), 1)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    right, bottom = size[0] - width - left, size[1] - height - top
    resized = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_LINEAR)
    padded = cv2.copyMakeBorder(resized, top, bottom, left, right, cv2.BORDER_CONSTANT, value=_GREY_PAD)
    return np.asarray(padded, np.uint8), np.array([left, top, left + width, top + height], float)


def to_input_tensor(pixels: Pixels) -> Tensor:
    """Convert BGR pixels to (1, 3, height, width), RGB from 0 to 1."""
    return np.stack(cv2.split(pixels)[::-1])[None] * np.float32(1 / 255)
