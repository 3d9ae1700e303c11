"""List the photos and videos of an unlabelled source, and extract keyframes."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from datatools.core.errors import DatatoolsError, FileError, UsageError
from datatools.core.findings import Finding
from datatools.imaging.keyframes import VIDEO_SUFFIXES, format_timestamp, write_keyframes
from datatools.io.file_index import FileIndex, build_file_index
from datatools.runtime.parallel import parallel_map

_MAX_REPORTED_TIMESTAMPS = 5


@dataclass(frozen=True)
class ExtractedVideo:
    file: str  # of the video, relative to the source
    frames: list[Path]
    findings: list[Finding]  # about unreadable or blurred parts

    def get_frame_name(self, frame: Path) -> str:
        """Return a path as if the video were a directory that contains `frame`."""
        return f"{self.file}/{frame.name}"


def list_media(source: Path) -> tuple[FileIndex, list[str], list[str]]:
    """Return the index of all files in `source`, its photos and its videos."""
    if not source.exists():
        raise UsageError(f"{source} does not exist. Name a photo, a video or a directory of them.")
    tree = build_file_index(source) if source.is_dir() else FileIndex(source.parent.resolve(), (source.name,))
    videos = tree.list_by_suffix(*VIDEO_SUFFIXES)
    photos = tree.list_images() if source.is_dir() or videos else [source.name]
    frame_directories = {get_frames_directory(Path(), video).name for video in videos}  # from an earlier `predict`
    photos = [photo for photo in photos if Path(photo).parent.name not in frame_directories]
    if not (photos or videos):
        raise DatatoolsError(f"There are no photos or videos in {source}. Name a directory that contains some.")
    return tree, photos, videos


def get_frames_directory(output_directory: Path, video: str) -> Path:
    return output_directory / f"{video}.frames"


def extract_keyframes(root: Path, videos: list[str], output_directory: Path) -> list[ExtractedVideo]:
    """Save each video's keyframes in its own subdirectory of `output_directory`."""
    return list(parallel_map(partial(_extract_video, root, output_directory.resolve()), videos, "Choosing frames"))


def _extract_video(root: Path, output_directory: Path, file: str) -> ExtractedVideo:
    try:
        frames = write_keyframes(root / file, get_frames_directory(output_directory, file))
    except FileError as error:
        return ExtractedVideo(file, [], [Finding("unreadable-video", "error", (file,), error.reason)])
    findings = []
    if frames.is_truncated:
        message = "is truncated, so its end was not read. Copy it again from the camera."
        findings.append(Finding("video-cut-short", "error", (file,), message))
    if frames.blurred_seconds:
        times = ", ".join(map(format_timestamp, frames.blurred_seconds[:_MAX_REPORTED_TIMESTAMPS]))
        ellipsis = " and later" * (len(frames.blurred_seconds) > _MAX_REPORTED_TIMESTAMPS)
        message = f"has no sharp frame of the view at {times}{ellipsis}. Move the camera slowly."
        findings.append(Finding("video-blurred", "warning", (file,), message))
    return ExtractedVideo(file, frames.files, findings)
