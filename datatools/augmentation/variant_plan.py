"""Plan the derived images of a photo. If it is tiled, the variants are made of its tiles."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from datatools.core.dataset import UNSPLIT, Sample, TileCrop
from datatools.core.outlines import Window
from datatools.core.settings import Settings, TileSettings
from datatools.io.files import hash_bytes_64

Slot = tuple[TileCrop | None, int]  # tile and variant number, which is 0 for the tile itself
SlotKey = tuple[tuple[int, ...], int]  # window and number: the part of a slot that determines pixels


def list_slots(photo: Sample, settings: Settings) -> list[Slot]:
    tile, augment = settings.tile, settings.augment
    is_large = tile and max(photo.width, photo.height) > tile.size
    cuts: Sequence[TileCrop | None] = _plan_tiles(photo, tile) if tile and is_large else [None]
    tiles = [(cut, 0) for cut in cuts if cut]
    if augment:
        is_excluded = augment.only and photo.split not in (augment.only, UNSPLIT)
        numbers = range(1, 1 if is_excluded else augment.factor)
        return tiles + [(cut, number) for cut in cuts for number in numbers]
    # Any variants were imported with a source. Only a pipeline's cannot be rendered again.
    by_window = {cut.window if cut else (): cut for cut in cuts}
    imported = (get_slot_key(v) for v in photo.variants if v.digest or not v.is_from_pipeline)
    return tiles + [(by_window[window], number) for window, number in imported if number and window in by_window]


def get_slot_key(image: Sample) -> SlotKey:
    assert image.variant
    return image.window or (), image.variant.number


def is_reproducible(image: Sample, basis: str) -> bool:
    """Whether the augmentation settings with digest `basis` would reproduce `image`."""
    variant = image.variant
    return image.is_tile or bool(variant and variant.step and basis in ("", variant.basis))


def _plan_tiles(photo: Sample, settings: TileSettings) -> list[TileCrop]:
    """Choosing windows is slow, so the stored plan is reused while its inputs are unchanged."""
    planned: dict[str, set[Window]] = defaultdict(set)
    for image in photo.variants:
        if image.is_tile and image.variant and (cut := image.variant.cut):
            planned[cut.plan].add(cut.window)
    for plan, stored in planned.items():
        if plan == _hash_plan(photo, settings, windows := sorted(stored)):
            break
    else:
        from datatools.core.tiles import select_tile_windows  # needs shapely

        windows = select_tile_windows(photo, settings)
        plan = _hash_plan(photo, settings, windows)
    return [TileCrop(window, settings, plan) for window in windows]


def _hash_plan(photo: Sample, settings: TileSettings, windows: list[Window]) -> str:
    inputs = (settings, photo.width, photo.height, photo.objects.compute_digest(), windows)
    return hash_bytes_64(msgspec.json.encode(inputs))
