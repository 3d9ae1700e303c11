"""List the files under a source directory, and pair label files with images by name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from datatools.core.errors import FileError

MANIFEST_NAME = "datatools.json"
PREVIEWS_MARKER = ".previews"  # marks a directory of previews, which are not photos
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".jpe", ".mpo", ".png", ".bmp", ".tif", ".tiff", ".webp"),
    *(".gif", ".avif", ".jp2", ".heic", ".heif", ".hif", ".dng"),
)
_IGNORED_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "x-anylabeling-exif-backup"}


@dataclass(frozen=True)
class FileIndex:
    root: Path  # absolute
    files: tuple[str, ...]  # sorted, relative to `root`, with forward slashes

    def list_by_suffix(self, *suffixes: str) -> list[str]:
        return [file for file in self.files if file.lower().endswith(suffixes)]

    def list_images(self) -> list[str]:
        return self.list_by_suffix(*IMAGE_SUFFIXES)


def build_file_index(root: Path) -> FileIndex:
    """List the files under `root`, except system files and nested datatools outputs."""

    def raise_error(error: OSError) -> None:
        raise FileError(error.filename, f"cannot be listed ({error.strerror}). Check permissions.")

    root = root.resolve()
    files: list[str] = []
    visited = set()
    for directory, subdirectories, names in os.walk(root, onerror=raise_error, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(root).parts)
        real_path = os.path.realpath(directory)
        is_output = MANIFEST_NAME in names or PREVIEWS_MARKER in names or ".datatools" in subdirectories
        if real_path in visited or (prefix and is_output):
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = sorted(name for name in subdirectories if not _is_ignored(name))
        files += (prefix + name for name in _drop_ignored(names))
    return FileIndex(root, tuple(sorted(files)))


def _is_ignored(name: str) -> bool:
    return name.startswith(".") or name.lower() in _IGNORED_NAMES


def _drop_ignored(names: list[str]) -> list[str]:
    # A photo may be named .5.jpg; macOS's AppleDouble files start with "._".
    hidden = (name for name in names if name.startswith(".") and not name.startswith("._"))
    photos = {get_stem(name) for name in hidden if name.lower().endswith(IMAGE_SUFFIXES)}
    return [name for name in names if not _is_ignored(name) or get_stem(name) in photos]


def normalize_file_name(name: str) -> str:
    """Return a key that is equal for names that Windows or macOS treats as the same file."""
    return unicodedata.normalize("NFC", name).casefold()


def get_base_name(file: str) -> str:
    return file.rpartition("/")[2]


def get_stem(file: str) -> str:
    """Return the base name without its suffix, like `os.path.splitext` but faster."""
    name = file.rpartition("/")[2]
    start = name.rpartition(".")[0]
    return start if start.strip(".") else name


def pair_by_name(labels: Iterable[str], images: Iterable[str]) -> dict[str, list[str]]:
    """Map each label file (`a.json` or `a.png.json`) to the nearest images of that name (`a.png`).

    The same directory is nearest, then the longest common path prefix and suffix. An image that is
    paired with a nearer label file is not paired with a farther one.
    """

    def get_label_key(file: str) -> str:
        name = get_stem(file)
        return normalize_file_name(get_stem(name) if name.lower().endswith(IMAGE_SUFFIXES) else name)

    unpaired_labels = {file: (get_label_key(file), tuple(file.split("/")[:-1])) for file in labels}
    unpaired_images = {file: (normalize_file_name(get_stem(file)), tuple(file.split("/")[:-1])) for file in images}
    depth = max((len(parents) for _, parents in (*unpaired_labels.values(), *unpaired_images.values())), default=0)
    pairs: dict[str, list[str]] = {}
    for head in range(depth + 1, -1, -1):
        for tail in range(depth - min(head, depth), -1, -1):
            groups = defaultdict(list)
            for file, (name, parents) in unpaired_images.items():
                groups[name, parents[:head], parents[::-1][:tail]].append(file)
            for file, (name, parents) in list(unpaired_labels.items()):
                if matches := groups.get((name, parents[:head], parents[::-1][:tail])):
                    pairs[file] = matches
                    del unpaired_labels[file]
                    for image in matches:
                        unpaired_images.pop(image, None)
            if not (unpaired_labels and unpaired_images):
                return pairs
    return pairs


def pair_remaining_labels(
    labels: Iterable[str], images: Iterable[str], pairs: Mapping[str, list[str]]
) -> dict[str, list[str]]:
    """Pair each unpaired label file in an image-free directory with the only image of its name."""
    if not (unpaired := [file for file in labels if not pairs.get(file)]):
        return {}
    by_name, directories = defaultdict(list), set()
    for image in images:
        by_name[normalize_file_name(get_stem(image))].append(image)
        directories.add(image.rpartition("/")[0])
    candidates = {
        f: by_name[normalize_file_name(get_stem(f))] for f in unpaired if f.rpartition("/")[0] not in directories
    }
    return {file: matches for file, matches in candidates.items() if len(matches) == 1}


def is_empty_directory(directory: Path) -> bool:
    """Return whether it is missing or has no user files. A killed command may leave empty ones."""
    if not directory.is_dir():
        return not directory.exists()
    return all(
        path.name in (".datatools", ".DS_Store", ".git", ".gitkeep", "Thumbs.db", "desktop.ini")
        or (path.is_dir() and is_empty_directory(path))
        for path in directory.iterdir()
    )
