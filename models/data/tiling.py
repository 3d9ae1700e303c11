"""Tiles that a run cuts for itself, which leaves the dataset unchanged."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import msgspec

from datatools.core.dataset import Sample, TileCrop, Variant
from datatools.core.settings import TileSettings
from datatools.core.tiles import plan_tiles
from datatools.io import images
from datatools.models.data.selection import Selection
from datatools.runtime.parallel import map_locally


def select_tiles(selection: Selection, side: int) -> Selection:
    """Train on tiles of `side` pixels, unless it is 0. Their `path` is their photo's."""
    if not side:
        return selection
    settings = TileSettings(side)
    tiles = tuple(
        msgspec.structs.replace(
            image,
            width=window[2] - window[0],
            height=window[3] - window[1],
            objects=objects,
            variant=Variant(image.photo, "tile", cut=TileCrop(window, settings, "")),
        )
        for image in selection.dataset.without_tiles().subset("train").samples
        for window, objects in plan_tiles(image, settings)
    )
    return replace(selection, train=tiles, tile=side)


def write_tiles(tiles: Sequence[Sample], directory: Path) -> list[Sample]:
    """Give each tile a file, so that a streaming loader need not decode its whole photo."""

    def write_photo_tiles(indexed_tiles: list[tuple[int, Sample]]) -> list[Sample]:
        pixels, written = images.read_image(indexed_tiles[0][1].image), []
        for index, tile in indexed_tiles:
            assert tile.window
            (x1, y1, x2, y2), file = tile.window, directory / f"{index}.jpg"
            file.write_bytes(images.encode_image(pixels[y1:y2, x1:x2], ".jpg"))
            written.append(msgspec.structs.replace(tile, path=str(file)))
        return written

    directory.mkdir(exist_ok=True)
    by_photo = [list(group) for _, group in groupby(enumerate(tiles), lambda pair: pair[1].path)]
    groups = map_locally(write_photo_tiles, by_photo, "Cutting tiles")
    return [tile for group in groups for tile in group]
