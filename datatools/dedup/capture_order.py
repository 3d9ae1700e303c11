"""Infer the capture order of photos from file names and EXIF timestamps."""

import io
import re
from collections.abc import Sequence
from datetime import UTC, datetime

from PIL import ExifTags, Image

from datatools.core.dataset import Sample
from datatools.io.image_repair import open_image

_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-zA-Z]+$")
_NUMBER = re.compile(r"(\d{1,18})")
# A published split scatters the frames of one video over these directories.
_SPLIT_DIRECTORY = re.compile(r"(train(ing)?|val(id|idation)?|test(ing)?|images|all)(\d{4})?", re.I)


def read_capture_time(data: bytes) -> float | None:
    """Return a JPEG's EXIF DateTimeOriginal in seconds since the epoch, or None."""
    if not data.startswith(b"\xff\xd8") or b"Exif\0\0" not in data[:4096]:
        return None
    try:
        exif = Image.Exif()
        exif.load(open_image(io.BytesIO(data), ("JPEG",)).info["exif"])
        text = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S").replace(tzinfo=UTC).timestamp()
    except (OSError, SyntaxError, ValueError, TypeError, LookupError):
        return None


def parse_roboflow_stem(sample: Sample) -> str | None:
    """Return STEM from STEM.rf.HASH, Roboflow's name for each image derived from an upload."""
    match = _ROBOFLOW.match(_split_origin(sample)[1])
    return match[1] if match else None


def get_series_key(sample: Sample) -> tuple[str, str, str]:
    """Return a key shared by the numbered files of one directory, such as a video's frames."""
    directory, name = _split_origin(sample)
    return sample.source, directory, _NUMBER.split(parse_roboflow_stem(sample) or name)[0]


def sort_by_name(samples: Sequence[Sample]) -> list[int]:
    """Return sample indices in natural sort order: frame_9 before frame_10."""
    keys = [(get_series_key(sample), _parse_numbers(sample), sample.name) for sample in samples]
    return sorted(range(len(samples)), key=keys.__getitem__)


def is_same_sequence(first: Sample, second: Sample) -> bool:
    """True for frame_7 and frame_8, but not for video1_90 and video2_1."""
    return sum(a != b for a, b in zip(_parse_numbers(first), _parse_numbers(second), strict=False)) == 1


def _parse_numbers(sample: Sample) -> list[int]:
    return [int(number) for number in _NUMBER.findall(parse_roboflow_stem(sample) or _split_origin(sample)[1])]


def _split_origin(sample: Sample) -> tuple[str, str]:
    """Return the photo's directory, without split names, and its stem in the source."""
    if not sample.origin:
        return "", sample.name
    *directories, file = sample.origin.split("/")
    components = (directory for directory in directories if not _SPLIT_DIRECTORY.fullmatch(directory))
    return "/".join(components), file.rpartition(".")[0] or file
