"""The input and output paths of each image in `predict`."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from datatools.core.errors import UsageError
from datatools.ingest.videos import ExtractedVideo, get_frames_directory
from datatools.io.file_index import PREVIEWS_MARKER, FileIndex, normalize_file_name, pair_by_name
from datatools.store.manifest import is_dataset

PREVIEWS_DIRECTORY = "previews"
COUNTS_FILE = "counts.csv"


@dataclass(frozen=True)
class ImagePaths:
    file: str  # relative to the source
    photo: Path
    label: Path
    preview: Path
    labelled_in_source: bool

    @property
    def image_path(self) -> str:
        """The `imagePath` of the label file."""
        try:
            return Path(os.path.relpath(self.photo, self.label.parent.resolve())).as_posix()
        except ValueError:  # another Windows drive
            return self.photo.as_posix()


def plan_image_paths(
    tree: FileIndex, files: list[str], output_directory: Path, *, is_single_file: bool
) -> list[ImagePaths]:
    """`output_directory` mirrors the source's tree. Images that share a stem keep their suffixes.

    With `is_single_file`, the image gets the same paths as it would with its whole directory.
    """
    root, labels = tree.root, tree.list_by_suffix(".json")
    siblings = FileIndex(root, tuple(os.listdir(root))).list_images() if is_single_file else files
    labelled = {photo for paired in pair_by_name(labels, files).values() for photo in paired}
    stems = Counter(normalize_file_name(os.path.splitext(file)[0]) for file in siblings)
    paths, used_names = [], set()
    for file in files:
        stem = os.path.splitext(file)[0]
        name = file if stems[normalize_file_name(stem)] > 1 else stem
        if normalize_file_name(name).startswith(f"{PREVIEWS_DIRECTORY}/"):  # `convert` would skip a label file there
            name = f"_{name}"
        while normalize_file_name(name) in used_names:  # A.jpg beside a.jpg
            name += "_"
        used_names.add(normalize_file_name(name))
        label, preview = (output_directory / f"{name}.json", output_directory / PREVIEWS_DIRECTORY / f"{name}.jpg")
        paths.append(ImagePaths(file, root / file, label, preview, file in labelled))
    return paths


def plan_frame_paths(clip: ExtractedVideo, output_directory: Path) -> list[ImagePaths]:
    """A frame exists only in `output_directory`, so its label file is written next to it."""
    previews = get_frames_directory(output_directory / PREVIEWS_DIRECTORY, clip.file)
    return [
        ImagePaths(clip.get_frame_name(frame), frame, frame.with_suffix(".json"), previews / frame.name, False)
        for frame in clip.frames
    ]


def prepare_output_directory(output_directory: Path) -> None:
    """Create `output_directory`, unless files that `predict` did not write would be overwritten."""
    ancestors = (output_directory.resolve(), *output_directory.resolve().parents)
    dataset_roots = (ancestor.parent for ancestor in ancestors if ancestor.name in ("images", "labels"))
    if any(map(is_dataset, (ancestors[0], *dataset_roots))):
        raise UsageError(f"{output_directory} is within a dataset. Choose an output directory outside it.")
    marker = output_directory / PREVIEWS_DIRECTORY / PREVIEWS_MARKER
    if not marker.exists():
        for path in (output_directory / COUNTS_FILE, *(output_directory / PREVIEWS_DIRECTORY).glob("*")):
            if path.exists():
                raise UsageError(f"{path} is not from `predict`. Move it, or choose another OUT.")
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
