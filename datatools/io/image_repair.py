"""Check that a trainer reads an image file as labelme displayed it, and repair it otherwise.

A valid file needs no decoding, so the slow imports of OpenCV and NumPy are deferred to a repair.
"""

import io
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from PIL import ExifTags, Image

from datatools.core.errors import ImageError

MAX_PIXELS = 500_000_000
MIN_IMAGE_SIDE = 10  # Ultralytics drops anything smaller
ORIENTATION_REPAIR = "turned upright"

_TRAINABLE_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}
_FORMATS = (*_TRAINABLE_SUFFIXES, "GIF", "AVIF", "JPEG2000")
_limit_lock = threading.Lock()
_HEIC_BRAND = re.compile(rb"he[iv][cxms]")  # searched in the ftyp box
_JPEG_END = b"\xff\xd9"
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


@dataclass(frozen=True, slots=True)
class PreparedImage:
    """An encoded image that a trainer reads correctly."""

    data: bytes
    suffix: str
    width: int
    height: int
    orientation: int = 1  # the original's EXIF value
    repair: str = ""  # description of the change, if `data` differs from the original
    white_level: int = 0  # the value that was scaled to 255, if the original had more than 8 bits


def prepare_image(
    data: bytes, suffix: str = "", *, apply_orientation: bool = True, white_level: int = 0
) -> PreparedImage:
    """Validate an encoded image, and repair it only if a trainer would misread it.

    With `apply_orientation=False`, the EXIF orientation is removed without being applied. Only the
    structure of a JPEG is checked: corrupt scan data is detected by `images.decode_image`. An image
    with more than 8 bits is scaled as if its maximum were at least `white_level`.
    """
    try:
        if data[4:8] == b"ftyp" and _HEIC_BRAND.search(data[8 : min(int.from_bytes(data[:4]), 256)]):
            return _convert_heic(data)
        stream = io.BytesIO(data)
        image = open_image(stream, _FORMATS)
        is_large = image.width * image.height > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
        with _override_pixel_limit() if is_large else nullcontext():
            return _prepare_opened_image(image, data, stream.tell(), suffix.lower(), apply_orientation, white_level)
    except Image.UnidentifiedImageError as error:
        if data.startswith(b"version https://git-lfs"):
            raise ImageError("is a Git LFS pointer, not an image. Run: git lfs pull") from error
        raise ImageError("is not an image in a known format. Save it as JPEG or PNG.") from error
    except Image.DecompressionBombError as error:
        raise _build_size_error() from error
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, RuntimeError, EOFError) as error:
        raise ImageError from error


@contextmanager
def _override_pixel_limit() -> Iterator[None]:
    """Temporarily raise Pillow's process-wide limit, which would reject a 200-megapixel photo."""
    with _limit_lock:
        previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, MAX_PIXELS
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = previous_limit


def _build_size_error() -> ImageError:
    return ImageError(f"has over {MAX_PIXELS // 10**6} megapixels. Cut it into tiles.")


def open_image(stream: io.BytesIO, formats: tuple[str, ...]) -> Image.Image:
    """Open without `Image.open`, which Ultralytics patches to install a package on a bad file."""
    Image.preinit()
    for name in formats:
        if name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN[name]
        if accepts and accepts(stream.getvalue()[:16]) is True:
            with _override_pixel_limit():
                image = opener(stream, "")
            if image.width * image.height > MAX_PIXELS:
                raise _build_size_error()
            return image
    raise Image.UnidentifiedImageError


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _build_size_error()
    if min(width, height) < MIN_IMAGE_SIDE:
        raise ImageError(f"has a side under {MIN_IMAGE_SIDE} px, too small to train on. Remove it.")


def _convert_heic(data: bytes) -> PreparedImage:
    """Convert to JPEG. The decoder applies the rotation, so the EXIF orientation is ignored."""
    import pillow_heif

    heic = pillow_heif.open_heif(io.BytesIO(data))
    _check_size(*heic.size)
    image = Image.frombytes(heic.mode, heic.size, heic.data, "raw", heic.mode, heic.stride)
    return PreparedImage(_encode_pillow_image(image, ".jpg"), ".jpg", *image.size, repair="HEIC saved as JPEG")


def _prepare_opened_image(
    image: Image.Image, data: bytes, header_end: int, suffix: str, apply_orientation: bool, white_level: int
) -> PreparedImage:
    _check_size(*image.size)
    kind = "JPEG" if image.format == "MPO" else str(image.format)
    suffixes = _TRAINABLE_SUFFIXES.get(kind, (".png",))
    suffix = suffix if suffix in suffixes else suffixes[0]

    exif = Image.Exif()  # getexif() would merge in XMP, which labelme and OpenCV ignore
    if "exif" in image.info:
        exif.load(image.info["exif"])
    orientation = exif.get(ExifTags.Base.Orientation, 1)
    orientation = orientation if orientation in _EXIF_TRANSPOSES else 1
    has_tags = kind != "JPEG" or "xmp" in image.info
    if orientation != 1 or (has_tags and _has_orientation_tag(image)):
        repair = ORIENTATION_REPAIR if apply_orientation and orientation != 1 else "orientation tag removed"
    elif kind not in _TRAINABLE_SUFFIXES or (kind != "JPEG" and getattr(image, "is_animated", False)):
        repair = f"{kind} saved as a single PNG"
    elif _is_high_bit_depth(image, data):
        repair = "reduced to 8 bits"
    elif image.mode == "CMYK" or (kind == "TIFF" and image.mode != "RGB"):
        repair = f"{image.mode} saved as RGB"
    elif kind == "JPEG":
        return _repair_jpeg_end(data, header_end, suffix, image.size)
    else:
        image.verify() if kind == "PNG" else image.load()
        return PreparedImage(data, suffix, *image.size)

    suffix = suffix if kind == "JPEG" else ".png"
    if _is_high_bit_depth(image, data):
        from datatools.io.images import reduce_bit_depth

        pixels, white_level = reduce_bit_depth(data, white_level)
        image = Image.fromarray(pixels[..., ::-1])
    else:
        white_level = 0
    if apply_orientation and orientation != 1:
        image = image.transpose(_EXIF_TRANSPOSES[orientation])
    return PreparedImage(_encode_pillow_image(image, suffix), suffix, *image.size, orientation, repair, white_level)


def _encode_pillow_image(image: Image.Image, suffix: str) -> bytes:
    import numpy as np

    from datatools.io import images

    return images.encode_image(np.ascontiguousarray(np.asarray(image.convert("RGB"))[..., ::-1]), suffix)


def _has_orientation_tag(image: Image.Image) -> bool:
    # For a PNG, getexif() decodes the whole file to find a trailing chunk.
    return image.format != "PNG" and image.getexif().get(ExifTags.Base.Orientation) in _EXIF_TRANSPOSES


def _repair_jpeg_end(data: bytes, scan_start: int, suffix: str, size: tuple[int, int]) -> PreparedImage:
    if data.endswith(_JPEG_END) and len(data) > scan_start + len(_JPEG_END):
        return PreparedImage(data, suffix, *size)
    from datatools.io.images import decode_image

    end = data.find(_JPEG_END, scan_start)
    repaired = data[: end + len(_JPEG_END)] if end > 0 else data + _JPEG_END
    decode_image(repaired, min_side=1)
    # Ultralytics would re-encode a JPEG that does not stop at its end marker.
    return PreparedImage(repaired, suffix, *size, repair="end of file tidied, pixels unchanged")


def _is_high_bit_depth(image: Image.Image, data: bytes) -> bool:
    """Return whether a channel has more than 8 bits. Pillow reports 16-bit colour as plain RGB."""
    png_depth_offset = 24  # in the header
    if image.format == "TIFF" and image.mode.startswith("RGB"):
        return 16 in getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, ())
    return image.mode[0] in "IF" or (image.format == "PNG" and data[png_depth_offset] == 16)
