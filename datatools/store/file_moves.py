"""Plan the renames that put each file of a commit at its target path."""

import os
from collections.abc import Iterable, Sequence
from functools import partial

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import FileError
from datatools.formats.yolo.labels import encode_yolo_boxes
from datatools.io.file_index import normalize_file_name
from datatools.io.files import hash_bytes, read_bytes
from datatools.io.journal import Move
from datatools.runtime.parallel import parallel_map
from datatools.store.filenames import build_image_path, to_label_path
from datatools.store.label_files import hash_rows
from datatools.store.staging import StagingArea
from datatools.store.state import DatasetState


def stage_new_labels(photos: Sequence[Sample], stage: StagingArea) -> list[Sample]:
    """Stage the label files of new photos in parallel; the commit would write them serially."""
    tasks = {
        index: (
            to_label_path(build_image_path(p.split, p.name, ".jpg")),
            Sample(p.name, p.width, p.height, p.objects.without_outlines(), typed=p.typed),
        )
        for index, p in enumerate(photos)
        if p.path and not (p.file or p.label_file or p.unlabelled or p.gone)
    }
    stage_label, staged = partial(_stage_label_file, stage), list(photos)
    results = parallel_map(stage_label, list(tasks.values()), "Writing labels", python_bound=True)
    for index, (label_file, label_digest) in zip(tasks, results, strict=True):
        staged[index] = replace(photos[index], label_file=label_file, rows=label_digest)
    return staged


def _stage_label_file(stage: StagingArea, task: tuple[str, Sample]) -> tuple[str, str]:
    """Return the dataset-relative path and the digest of the staged label file."""
    target_path, image = task
    text = encode_yolo_boxes(image) if image.typed is None else image.typed.encode()
    return stage.to_relative_path(stage.write_file(target_path, text)), hash_rows(text)


class FileMoves:
    def __init__(self, state: DatasetState, stage: StagingArea, old_photos: Iterable[Sample]) -> None:
        self.layout, self.stage = state.layout, stage
        self.base = f"{state.root}{os.sep}"
        self.moves: list[Move] = []
        self.unclaimed = set(state.obsolete_files)  # all tracked files, until an image claims them
        # Sample names are unique, so only a file whose stem is not its sample's name can collide.
        self.occupied = {normalize_file_name(to_label_path(file)) for file in state.untracked_files}
        for photo in old_photos:
            for image in (photo, *photo.variants):
                self.unclaimed.update(filter(None, (image.path and image.file, image.label_file)))
                if image.path and f"/{image.name}." not in image.file:
                    self.occupied.add(normalize_file_name(to_label_path(image.file)))

    def plan_photo(self, photo: Sample) -> Sample:
        """Record the moves for `photo` and its variants, and return it with the target paths."""
        variants = tuple(self._plan_image(variant, photo.split) for variant in photo.variants)
        return replace(self._plan_image(photo, photo.split), variants=variants)

    def _plan_image(self, image: Sample, split: str) -> Sample:
        if image.gone and not image.variant:
            return replace(image, path="", label_file="")
        file, path = image.file, ""
        if image.path:
            suffix = os.path.splitext(image.path)[1].lower()
            is_at_target = file.lower().endswith(suffix) and self.layout.find_split(file) == split
            if not (is_at_target or image.aside == "in-no-split"):
                file = self._find_free_path(f"{self.layout.choose_split_directory(split)}/{image.name}", suffix)
            self._add_move(self._ensure_movable(image, file), file)
            path = self.base + file
        label_file, label_digest = to_label_path(file), image.rows
        if image.label_file and (label_digest or image.unlabelled):
            self._add_move(image.label_file, label_file)
        elif image.unlabelled or (image.variant and not image.path):
            label_file = ""
        else:
            staged, label_digest = _stage_label_file(self.stage, (label_file, image))
            self._add_move(staged, label_file)
        return replace(image, path=path, file=file, label_file=label_file, rows=label_digest, split=split)

    def _find_free_path(self, prefix: str, suffix: str) -> str:
        while self.occupied and normalize_file_name(to_label_path(prefix + suffix)) in self.occupied:
            prefix += "~"
        return prefix + suffix

    def _ensure_movable(self, image: Sample, target_path: str) -> str:
        """Return the path to move `image` from, first staging it if it is still in its source."""
        file = self.stage.to_relative_path(image.path)
        if file in self.unclaimed or file.startswith(self.stage.directory):
            return file
        data = read_bytes(image.path)
        if hash_bytes(data) != image.digest:
            raise FileError(image.path, "changed while it was being read. Run this again.")
        return self.stage.to_relative_path(self.stage.write_file(target_path, data))

    def _add_move(self, origin: str, target: str) -> None:
        self.unclaimed.discard(origin)
        if origin != target:
            self.moves.append((origin, target))
