"""Runs a detector on one image, whole or in tiles."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.objects import NO_OBJECTS
from datatools.core.tiles import compute_tile_grid
from datatools.io.images import Pixels
from datatools.models.prediction.preprocessing import Size
from datatools.models.prediction.tile_merging import merge_tiles
from datatools.runtime.parallel import map_locally

DetectFunction = Callable[[Sample, Pixels], Sample]  # returns boxes by descending score


def run_tiled_inference(
    detect: DetectFunction, tile: Size | None, photo: Sample, pixels: Pixels, *, overview: bool = False
) -> Sample:
    """Return boxes by descending score. With `tile`, `pixels` must be at full size.

    With `overview`, the detector also runs on the whole image.
    """

    def detect_in_window(window: Sequence[int]) -> Sample:
        x1, y1, x2, y2 = window
        return detect(replace(photo, width=x2 - x1, height=y2 - y1), pixels[y1:y2, x1:x2])

    if not tile or len(windows := compute_tile_grid((photo.width, photo.height), tile)) == 1:
        return detect(photo, pixels)
    objects = [view.objects for view in map_locally(detect_in_window, windows.tolist(), photo.name)]
    return merge_tiles(photo, windows, objects, detect(photo, pixels).objects if overview else NO_OBJECTS)
