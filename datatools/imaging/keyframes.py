"""Keyframe extraction: the sharpest frame of each distinct view in a video."""

import os
import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from datatools.core.errors import FileError
from datatools.io import images
from datatools.io.files import write_atomically
from datatools.io.images import Pixels

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".3gp"),
)

_SAMPLES_PER_SECOND = 12
_SHARPNESS_SIDE, _THUMBNAIL_SIDE = 640, 96
_MAX_SHIFT_FRACTION = 0.25  # a larger shift starts a new view, so keyframes overlap by about half
_MAX_CHANGED_FRACTION, _MIN_GREY_CHANGE = 0.01, 20  # so does a local change,
_MAX_RESIDUAL_RATIO = 0.7  # or a residual this strong relative to the frame's standard deviation
_MIN_RESPONSE = 0.5  # peak height of the phase correlation
_MIN_SHARPNESS_RATIO = 0.5  # relative to the median keyframe
_MAX_MISSING_SECONDS = 1.0  # plus 10% of the duration, which headers only approximate


@dataclass(frozen=True)
class Keyframes:
    files: list[Path]
    blurred_seconds: list[float]  # times of the views that have no sharp frame
    is_truncated: bool  # the video is shorter than its header declares


@dataclass(frozen=True)
class _Frame:
    seconds: float
    pixels: Pixels
    thumbnail: NDArray[np.float32]
    sharpness: float


def format_timestamp(seconds: float) -> str:
    """Format as 01m05.250s, which sorts chronologically and is valid in a file name."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes:02d}m{milliseconds / 1000:06.3f}s"


def write_keyframes(video: Path, directory: Path) -> Keyframes:
    """Write keyframes as JPEGs named by video and timestamp. Labelled frames are not replaced."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # corrupt files are reported below
    capture = cv2.VideoCapture(str(video.resolve()), cv2.CAP_FFMPEG)
    try:
        fps = capture.get(cv2.CAP_PROP_FPS)
        duration = (capture.get(cv2.CAP_PROP_FRAME_COUNT) - 1) / fps if fps > 0 else 0
        keyframes, end = [], 0.0
        for frame, end in _select_keyframes(_sample_frames(capture)):  # noqa: B007
            file = directory / f"{video.stem}_{format_timestamp(frame.seconds)}.jpg"
            if is_new := not (file.exists() and file.with_suffix(".json").exists()):
                write_atomically(file, images.encode_image(frame.pixels, ".jpg"))
            keyframes.append((file, is_new, frame.seconds, frame.sharpness))
    finally:
        capture.release()
    if not keyframes:
        raise FileError(video, "is not a video that can be read. Save it again as MP4 (H.264).")

    min_sharpness = _MIN_SHARPNESS_RATIO * statistics.median_high(sharpness for *_, sharpness in keyframes)
    for file, is_new, _, sharpness in keyframes:
        if is_new and sharpness < min_sharpness:
            file.unlink()
    return Keyframes(
        [file for file, _, _, sharpness in keyframes if sharpness >= min_sharpness],
        [seconds for _, _, seconds, sharpness in keyframes if sharpness < min_sharpness],
        duration - end > _MAX_MISSING_SECONDS + duration / 10,
    )


def _sample_frames(capture: cv2.VideoCapture) -> Iterator[_Frame]:
    last_tick = -1
    while capture.grab():
        seconds = max(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, 0)
        if (tick := int(seconds * _SAMPLES_PER_SECOND + 1e-6)) == last_tick:
            continue
        last_tick, (decoded, pixels) = tick, capture.retrieve()
        if decoded:
            grey = _downscale_image(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), _SHARPNESS_SIDE)
            small = _downscale_image(grey, _THUMBNAIL_SIDE).astype(np.float32)
            thumbnail = np.asarray(cv2.GaussianBlur(small, (0, 0), 1), np.float32)
            yield _Frame(seconds, np.asarray(pixels, np.uint8), thumbnail, _measure_sharpness(grey))


def _downscale_image(grey: np.ndarray, max_side: int) -> np.ndarray:
    size = [max(round(n * min(max_side / max(grey.shape), 1)), 8) for n in grey.shape[::-1]]
    return cv2.resize(grey, size, interpolation=cv2.INTER_AREA)


def _measure_sharpness(grey: np.ndarray) -> float:
    """Return the lower of the x and y ratios of fine to coarse detail. Content matters little."""

    def measure_detail(image: np.ndarray, x_axis: int) -> float:
        edges = cv2.Sobel(image, cv2.CV_16S, 2 * x_axis, 2 - 2 * x_axis)
        return float(cv2.norm(edges) / image.size**0.5)

    coarse = cv2.pyrDown(cv2.pyrDown(grey))
    return min(measure_detail(grey, x_axis) / (measure_detail(coarse, x_axis) + 1) for x_axis in (0, 1))


def _select_keyframes(frames: Iterator[_Frame]) -> Iterator[tuple[_Frame, float]]:
    """Yield the sharpest frame of each view, and the view's end time in seconds."""
    if (first := next(frames, None)) is None:
        return
    best = last = first
    for frame in frames:
        # Compare with both frames: blur and shake alone can cause a difference from either one.
        if _score_novelty(first, frame) > 1 and (best is first or _score_novelty(best, frame) > 0.5):
            yield best, last.seconds
            first = best = frame
        elif frame.sharpness > best.sharpness:
            best = frame
        last = frame
    yield best, last.seconds


def _score_novelty(reference: _Frame, current: _Frame) -> float:
    """Return a score above 1 if the camera has moved or something has entered the view."""
    old, new = (frame.thumbnail - frame.thumbnail.mean() for frame in (reference, current))
    if old.shape != new.shape:
        return np.inf
    height, width = old.shape
    window = cv2.createHanningWindow((width, height), cv2.CV_32F)
    (dx, dy), response = cv2.phaseCorrelate(old * window, new * window)

    def score_shift(dx: float, dy: float) -> float:
        shift = np.array([[1, 0, dx], [0, 1, dy]], np.float64)
        aligned = cv2.warpAffine(old, shift, (width, height), borderValue=(np.nan,))
        difference = (new - aligned)[np.isfinite(aligned)]
        if not difference.size:
            return np.inf
        changed = np.mean(np.abs(difference - np.median(difference)) > _MIN_GREY_CHANGE)
        # Two plain surfaces differ little in grey level, but their textures do not align.
        residual = difference.std() / (max(old.std(), new.std()) + 2)
        motion = max(abs(dx) / width, abs(dy) / height)
        return float(max(motion / _MAX_SHIFT_FRACTION, changed / _MAX_CHANGED_FRACTION, residual / _MAX_RESIDUAL_RATIO))

    # For a static view of a plain surface, the estimated shift is random.
    return score_shift(dx, dy) if response > _MIN_RESPONSE else min(score_shift(0, 0), score_shift(dx, dy))
