"""The `tile` command."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from datatools.augmentation.update import apply_settings
from datatools.core.dataset import Sample
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.settings import MAX_TILE_OVERLAP, MIN_TILE_SIZE, TileSettings
from datatools.core.text import pluralize
from datatools.ingest.discovery import locate_native_dataset
from datatools.io.files import StrPath
from datatools.store.transaction import open_transaction

DEFAULT_TILE_SIZE = 640
MAX_TILES_PER_PHOTO = 10_000


@dataclass(frozen=True)
class TileResult(Displayable):
    data: Path
    settings: TileSettings | None  # None once the tiles are removed
    photos: int
    tiled_photos: int  # photos larger than a tile
    tiles: int
    empty_tiles: int  # included in `tiles`
    images: int  # photos, tiles and variants
    made: int  # images made by this call
    findings: list[Finding]


def tile(
    data: StrPath | None = None,
    *,
    size: int | None = None,
    overlap: float | None = None,
    empty: float | None = None,
    remove: bool = False,
) -> TileResult:
    """Cut each photo larger than `size` pixels (default 640) into tiles, replacing existing ones.

    Adjacent tiles overlap by at least the fraction `overlap` (0.2) of a side. The fraction `empty`
    (0.2) of the tiles without objects is kept. Omitted options keep their previous values. The
    photos are not modified. `remove` deletes the tiles.
    """
    options = _validate_options(size, overlap, empty, remove)
    root = locate_native_dataset(data)
    with open_transaction(root) as transaction:
        state = transaction.state
        previous = state.settings.tile or TileSettings(DEFAULT_TILE_SIZE)
        tiling = None if remove else replace(previous, **options)
        usable = [photo for photo in transaction.photos if photo.usable]
        large_photos = [p for p in usable if tiling and max(p.width, p.height) > tiling.size]
        tiling_findings = list(_check_tiling(large_photos, tiling)) if tiling else []
        settings = replace(state.settings, tile=tiling)
        photos, findings = apply_settings(transaction, transaction.photos, settings, revive=lambda image: image.is_tile)
        created_count = sum(transaction.stage.contains_path(v.path) for photo in photos for v in photo.variants)
        summary = f"{tiling.size} px: {pluralize(created_count, 'image')} made" if tiling else "tiles removed"
        photos = transaction.commit(photos, "tile", summary, settings=settings)
    images = [i for p in photos if p.usable for i in (p, *p.variants) if i.usable]
    tiles = [image for image in images if image.is_tile]
    return TileResult(
        data=root,
        settings=tiling,
        photos=len(usable),
        tiled_photos=len(large_photos),
        tiles=len(tiles),
        empty_tiles=sum(len(image.objects) == 0 for image in tiles),
        images=len(images),
        made=created_count,
        findings=state.findings + findings + tiling_findings,
    )


def _validate_options(size: int | None, overlap: float | None, empty: float | None, remove: bool) -> dict[str, float]:
    """Return the options that are not None, by name."""
    options: dict[str, float] = {}
    if size is not None:
        if size < MIN_TILE_SIZE or size % 1:
            raise UsageError(f"--size must be an integer of {MIN_TILE_SIZE} or more, got {size}.")
        options["size"] = int(size)
    for name, fraction, maximum in (("overlap", overlap, MAX_TILE_OVERLAP), ("empty", empty, 1)):
        if fraction is not None:
            if not 0 <= fraction <= maximum:
                raise UsageError(f"--{name} must be a fraction from 0 to {maximum}, got {fraction}.")
            options[name] = float(fraction)
    if remove and options:
        raise UsageError(f"--remove deletes all tiles. Omit --{next(iter(options))}.")
    return options


def _check_tiling(large_photos: Sequence[Sample], settings: TileSettings) -> Iterator[Finding]:
    size, oversized_box_files = settings.size, []
    for photo in large_photos:
        if photo.width * photo.height > MAX_TILES_PER_PHOTO * (size * (1 - settings.overlap)) ** 2:
            raise UsageError(
                f"{photo.file} would have over {MAX_TILES_PER_PHOTO:,} tiles of {size} px. Increase --size."
            )
        shapes = zip(photo.objects.list_boxes(), photo.outlines(), strict=True)
        if any(not outline and min(x2 - x1, y2 - y1) > size for (x1, y1, x2, y2), outline in shapes):
            oversized_box_files.append(photo.file)
    if not large_photos:
        message = f"No photo is larger than {size} px. Larger photos added later will be tiled."
        yield Finding("nothing-to-tile", "note", (), message)
    if oversized_box_files:
        message = (
            "has a box that is wider and taller than a tile. Every tile inside it is labelled, even"
            " if it shows none of the object. Draw it as a polygon, or increase --size."
        )
        yield Finding("box-over-tiles", "warning", tuple(oversized_box_files), message)
