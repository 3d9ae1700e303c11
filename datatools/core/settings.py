"""Options that a dataset persists, so that photos added later are processed in the same way."""

from collections.abc import Mapping
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from datatools.core.outlines import BoxFormat

MIN_TILE_SIZE = 32
DEFAULT_TILE_OVERLAP, MAX_TILE_OVERLAP = 0.2, 0.5  # fractions of the tile size


class AugmentSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    factor: Annotated[int, msgspec.Meta(ge=1)]
    seed: int
    only: str | None = None
    pipeline: dict[str, Any] | None = None


class TileSettings(msgspec.Struct, frozen=True, gc=False):
    size: Annotated[int, msgspec.Meta(ge=MIN_TILE_SIZE)]  # side length in pixels
    overlap: Annotated[float, msgspec.Meta(ge=0, le=MAX_TILE_OVERLAP)] = DEFAULT_TILE_OVERLAP
    empty: Annotated[float, msgspec.Meta(ge=0, le=1)] = 0.2  # fraction of empty tiles to keep


class SplitSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    shares: tuple[Annotated[int, msgspec.Meta(ge=0)], ...]  # a ratio, or a 1 for each fold
    seed: int
    group_by: str | None = None
    frozen_test: bool = False  # later photos go to train and val only


class SourceSettings(msgspec.Struct, frozen=True, omit_defaults=True):
    renames: dict[str, str] = {}
    merge_groups: bool = False
    labels: tuple[str, ...] = ()  # every label that the source has used, before renaming
    box_format: BoxFormat | None = None

    def add_renames(self, renames: Mapping[str, str]) -> "SourceSettings":
        """Add `renames`, which apply to original labels and to the targets of earlier renames."""
        new = {old: name for old, name in renames.items() if self.renames.get(old) != name}
        chained = {old: new.get(name, name) for old, name in self.renames.items()} | dict(renames)
        return replace(self, renames={old: n for old, n in sorted(chained.items()) if old != n})


class Settings(msgspec.Struct, frozen=True, omit_defaults=True):
    augment: AugmentSettings | None = None
    tile: TileSettings | None = None
    split: SplitSettings | None = None
    folds: SplitSettings | None = None
    sources: dict[str, SourceSettings] = {}  # by name
    pulled: dict[str, str] = {}  # repository -> commit
