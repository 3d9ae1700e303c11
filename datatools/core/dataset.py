"""The data model. A photo is an original; an image is a photo or a variant derived from one.

A tile is a variant that is cropped to a window of its photo.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, overload

import msgspec

from datatools.core.display import Displayable
from datatools.core.objects import NO_OBJECTS, Objects
from datatools.core.outlines import Outline, Window
from datatools.core.settings import TileSettings

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from datatools.core.object_table import Columns

SPLITS = ("train", "val", "test")
UNSPLIT = "all"

FileName = Annotated[str, msgspec.Meta(pattern=r"^[^/\\\x00]+$")]
SideLength = Annotated[int, msgspec.Meta(gt=0)]


class TileCrop(msgspec.Struct, frozen=True, gc=False):
    """The position of a tile in its photo."""

    window: Window
    settings: TileSettings
    plan: str  # digest of all the photo's windows and of the inputs that selected them


class Variant(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """How an image is derived from its photo."""

    parent: str  # the photo's name
    step: str  # exposure, dark, noise, sharp or pipeline; tile for a plain crop
    params: dict[str, Any] = {}
    number: int = 1  # index among the variants of its photo or tile; 0 for the tile itself
    basis: str = ""  # digest of the settings that generated it
    transform: tuple[float, ...] = ()  # 3 x 3 homography from the photo's pixels, if one exists
    cut: TileCrop | None = None  # set for a tile and for its variants


class Provenance(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The state of a photo in a source when that source was last converted."""

    source: str
    file: str  # path of the annotation in the source
    origin: str  # path of the photo in the source
    image: str  # digest
    labels: str  # digest
    place: int = 0  # index among the directories that this source has been read from
    superseded: bool = False  # the dataset's labels have changed since the conversion
    shapes: tuple[int, ...] = ()  # for each object id from 1, its position in `file`, or 0


class Sample(msgspec.Struct, Displayable, frozen=True, eq=False, omit_defaults=True, gc=False):
    """An image and its objects. Readers, the store and reports all use this record."""

    name: FileName  # unique in the dataset, case-insensitively
    width: SideLength
    height: SideLength
    objects: Objects = NO_OBJECTS
    path: str = ""  # current path of the image file: upright, 8-bit and ready for training
    file: str = ""  # the image's path as reported in findings
    label_file: str = ""  # the label file's path as reported in findings
    split: str = UNSPLIT
    digest: str = ""  # of the image's bytes
    size: int = 0  # in bytes
    origin: str = ""  # the photo's path in its source, which --group-by reads
    source: str = ""  # the source's name, in a dataset with several sources
    variant: Variant | None = None

    # The remaining fields are set only in a datatools dataset.
    id: int = 0  # the photo's id, stable for the lifetime of the dataset
    fold: int | None = None
    scene: int = 0  # shared by the photos of one surface; 0 until scenes are detected
    cut_from: int = 0  # shared by the partitions of a scene that was too large for one split
    variants: tuple[Sample, ...] = ()
    seen: tuple[Provenance, ...] = ()  # oldest first
    earlier: tuple[str, ...] = ()  # digests of previous versions of `objects`
    rows: str = ""  # digest of the label file; empty if that file must be written
    typed: str | None = None  # text of the label file, if it was edited externally
    unlabelled: bool = False  # the labels were lost before the dataset recorded them
    gone: Literal["", "deleted", "pruned"] = ""  # tombstone: has no files, but is still recognized
    aside: str = ""  # the kind of the finding that currently excludes it

    @property
    def image(self) -> Path:
        return Path(self.path)

    @property
    def photo(self) -> str:
        """The name of the original photo."""
        return self.variant.parent if self.variant else self.name

    @property
    def moves_boxes(self) -> bool:
        """Whether this is a variant whose object coordinates may differ from its photo's."""
        return self.is_from_pipeline or self.window is not None

    @property
    def is_from_pipeline(self) -> bool:
        """Whether a pipeline generated it. Mapping its objects requires rerunning the pipeline."""
        return self.variant is not None and self.variant.step == "pipeline"

    @property
    def is_tile(self) -> bool:
        """Whether it is a crop of its photo with no other augmentation."""
        return self.variant is not None and self.variant.step == "tile"

    @property
    def window(self) -> Window | None:
        """The crop window in the photo, for a tile or a variant of a tile."""
        return self.variant.cut.window if self.variant and self.variant.cut else None

    @property
    def usable(self) -> bool:
        return not (self.aside or self.gone)

    @property
    def guessed(self) -> bool:
        """Whether its objects are unreviewed model predictions."""
        return self.objects.confidences is not None

    @property
    def xyxy(self) -> NDArray[np.float64]:
        return self.objects.xyxy

    @property
    def class_ids(self) -> NDArray[np.int64]:
        return self.objects.class_ids

    @property
    def scores(self) -> NDArray[np.float64] | None:
        return self.objects.scores

    def outlines(self) -> list[Outline | None]:
        return self.objects.outlines()

    def with_objects(self, objects: Objects) -> Sample:
        """Return a copy with other `objects`, such as predictions."""
        return msgspec.structs.replace(self, objects=objects)

    def _get_display_fields(self) -> Mapping[str, object]:
        fields = {"name": self.name, "width": self.width, "height": self.height}
        derived = {"photo": self.photo} if self.variant else {}
        return {**fields, "split": self.split, "objects": len(self.objects), **derived}


def crop_objects_to_variants(objects: Objects, variants: Sequence[Sample]) -> list[Objects]:
    """Return the photo's `objects` cropped to each variant's window, before any pipeline."""
    windows = {variant.window for variant in variants if variant.window}
    if not windows:
        return [objects] * len(variants)
    from datatools.core.cropping import ObjectCropper  # needs shapely

    cropper = ObjectCropper(objects)
    cropped = {window: cropper.crop_objects(window) for window in windows}
    return [cropped[variant.window] if variant.window else objects for variant in variants]


def count_by_split(samples: Iterable[Sample]) -> dict[str, int]:
    """Return the sample count of each non-empty split."""
    counts = Counter(sample.split for sample in samples)
    return {split: counts[split] for split in (*SPLITS, UNSPLIT) if split in counts}


@dataclass(frozen=True, eq=False)
class Dataset(Displayable):
    """A sequence of images, indexed by position or by name."""

    names: tuple[str, ...]  # class names, by class id
    samples: tuple[Sample, ...]
    commit: int | None = None  # number of the latest commit, in a datatools dataset

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return map(self._wrap_sample, self.samples)

    def __contains__(self, image: object) -> bool:
        return (image.name if isinstance(image, Sample) else image) in self._by_name

    @overload
    def __getitem__(self, key: int | str) -> Sample: ...
    @overload
    def __getitem__(self, key: slice) -> Dataset: ...
    def __getitem__(self, key: int | str | slice) -> Sample | Dataset:
        if isinstance(key, slice):
            return replace(self, samples=self.samples[key])
        return self._wrap_sample(self._by_name[key] if isinstance(key, str) else self.samples[key])

    def _wrap_sample(self, sample: Sample) -> Sample:
        return sample

    @cached_property
    def _by_name(self) -> dict[str, Sample]:
        return {sample.name: sample for sample in self.samples}

    def _get_display_fields(self) -> Mapping[str, object]:
        photos = self.photos().samples
        class_counts = Counter(class_id for photo in photos for class_id in photo.objects.classes)
        return {
            "images": len(self),
            "photos": count_by_split(photos),
            "objects": {name: class_counts[class_id] for class_id, name in enumerate(self.names)},
            **({"tile": tile_size} if (tile_size := self.tile) else {}),
        }

    def objects(self) -> Columns:
        """Return columns with one row per object of each image, for `pandas.DataFrame`."""
        from datatools.core.object_table import build_object_table  # needs NumPy

        return build_object_table(
            [sample.objects for sample in self.samples],
            self.names,
            image=[sample.name for sample in self.samples],
            photo=[sample.photo for sample in self.samples],
            split=[sample.split for sample in self.samples],
        )

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of the non-empty splits."""
        return tuple(count_by_split(self.samples))

    def photos(self) -> Dataset:
        return replace(self, samples=tuple(s for s in self.samples if s.variant is None))

    @property
    def tile(self) -> int | None:
        """The tile size in pixels, or None if there are no tiles."""
        crops = (sample.variant.cut for sample in self.samples if sample.variant)
        return next((crop.settings.size for crop in crops if crop), None)

    def without_tiles(self) -> Dataset:
        """Return the images for evaluation: all except tiles and their variants."""
        return replace(self, samples=tuple(s for s in self.samples if s.window is None))

    def as_tiles(self) -> Dataset:
        """Return the images for detector training: tiles replace the photos that were tiled."""
        if (tile_size := self.tile) is None:
            return self
        tiled_photos = {sample.photo for sample in self.samples if sample.window}

        def is_included(image: Sample) -> bool:
            # A large photo without objects may have had all its tiles dropped.
            is_useful = len(image.objects) > 0 or max(image.width, image.height) <= tile_size
            return image.window is not None or (image.photo not in tiled_photos and is_useful)

        return replace(self, samples=tuple(filter(is_included, self.samples)))

    def subset(self, split: str) -> Dataset:
        return replace(self, samples=tuple(s for s in self.samples if s.split == split))
