"""Edits that turn a photo into a duplicate."""

import cv2
import numpy as np
from qa_samples import add_gaussian_noise

from datatools.io import images


def shift_image(pixels, fill):
    return cv2.warpAffine(pixels, np.array([[1, 0, 22.0], [0, 1, -13]]), (256, 192), borderMode=fill)


SAME_FRAME = {
    "identical": lambda p: p,
    "re-encoded": lambda p: images.decode_image(images.encode_image(p, ".jpg", 35), grey=True),
    "halved": lambda p: cv2.resize(p, (128, 96), interpolation=cv2.INTER_AREA),
    "stretched": lambda p: cv2.resize(p, (640, 640)),
    "letterboxed": lambda p: cv2.copyMakeBorder(p, 32, 32, 0, 0, cv2.BORDER_CONSTANT, value=114),
    "darker": lambda p: cv2.convertScaleAbs(p, alpha=0.5),
    "gamma": lambda p: (255 * (p / 255) ** 0.6).astype(np.uint8),
    "mirrored": np.fliplr,
    "turned": np.rot90,
    "turned back": lambda p: np.rot90(p, 3),
    "transposed": np.transpose,
}
EDITS = SAME_FRAME | {
    "clipped": lambda p: cv2.convertScaleAbs(p, alpha=1.8),
    "noisy": lambda p: add_gaussian_noise(p, 15),
    "blurred": lambda p: cv2.GaussianBlur(p, (0, 0), 2),
    "cropped": lambda p: p[30:180, 10:215],
    "shifted on black": lambda p: shift_image(p, cv2.BORDER_CONSTANT),
    "shifted and reflected": lambda p: shift_image(p, cv2.BORDER_REFLECT),
    "tilted": lambda p: cv2.warpAffine(p, cv2.getRotationMatrix2D((128, 96), 11, 1), (256, 192)),
    "all at once": lambda p: add_gaussian_noise(np.rot90(np.fliplr(p[12:176, 30:250])) * 0.8, 6),
}
