"""Decodes a sample's image in the same way for training and for inference."""

from datatools.core.dataset import Sample
from datatools.core.errors import FileError, ImageError
from datatools.io import images
from datatools.io.images import Pixels

_MIN_DECODED_SIDE = 1280  # the longer side, in pixels


def get_decode_side(sample: Sample, input_side: int) -> int:
    """Return the shorter side down to which a JPEG may be decoded for an input of `input_side`."""
    shorter, longer = sorted((sample.width, sample.height))
    return max(2 * input_side, _MIN_DECODED_SIDE) * shorter // longer


def read_sample(sample: Sample, min_side: int = 0) -> Pixels:
    try:
        return images.read_image(sample.image, min_side=min_side)
    except ImageError as error:
        raise FileError(sample.file or sample.image, str(error)) from error
