"""Runs a model on image files, for `predict` and `inspect`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from datatools.core.dataset import Sample
from datatools.core.errors import FileError, ImageError, UsageError
from datatools.core.objects import Objects
from datatools.io import images
from datatools.io.files import StrPath, read_bytes
from datatools.io.image_repair import prepare_image
from datatools.io.images import Pixels
from datatools.models.nets.model_file import MODEL_FILE
from datatools.models.prediction.detector import Detector, load_detector
from datatools.models.prediction.preprocessing import Size
from datatools.models.prediction.runtimes import Device
from datatools.runtime.parallel import Item, Result, map_locally

_MIN_TILE_PX = 32
_MAX_DOWNSCALE = 5  # ratio of image side to input side, above which detail is lost


@dataclass(frozen=True)
class Predictor:
    detector: Detector
    tile: Size | None

    @property
    def title(self) -> str:
        """A description of the model that contains no directory paths."""
        path, card = self.detector.path.resolve(), self.detector.card
        name = path.parent.name if path.name == MODEL_FILE else path.name
        tiles = f", in tiles of {self.tile[0]} px" if self.tile else ""
        return f"{name} ({card.name}, trained on {len(card.trained_on):,} photos{tiles})"

    @property
    def gives_outlines(self) -> bool:
        return self.detector.card.task == "segment"

    @property
    def is_full_resolution(self) -> bool:
        return bool(self.tile) or self.detector.full_resolution

    @property
    def has_bands(self) -> bool:
        """Whether `eval` has calibrated the model. It selects no bands for a U-Net."""
        card = self.detector.card
        return bool(card.thresholds if self.gives_outlines else card.unsure)

    @property
    def bands(self) -> dict[str, tuple[float, float]]:
        """Each class's uncertainty band: from `eval`, or a wide one around its threshold."""
        by_class = zip(self.detector.names, self.detector.thresholds, strict=True)
        if self.gives_outlines:  # Below the threshold, regions would grow.
            return {name: (threshold, threshold + (1 - threshold) / 3) for name, threshold in by_class}
        saved = self.detector.card.unsure
        return {name: saved.get(name, (threshold / 2, (threshold + 1) / 2)) for name, threshold in by_class}

    def is_downscaled_heavily(self, width: int, height: int) -> bool:
        return not self.is_full_resolution and max(width, height) > _MAX_DOWNSCALE * max(self.detector.size)

    def predict_file(self, path: Path, thresholds: Sequence[float]) -> tuple[Sample, Pixels, bool]:
        """Return one image's predictions, its decoded pixels, and whether the predictions were
        truncated. Raises FileError or ImageError."""
        prepared = prepare_image(read_bytes(path), path.suffix)
        photo = Sample(path.stem, prepared.width, prepared.height, path=str(path))
        pixels = images.decode_image(prepared.data, min_side=self.detector.get_min_side(photo, self.tile))
        predicted, is_truncated = self.detector.predict_image(photo, pixels, thresholds, self.tile)
        return predicted, pixels, is_truncated

    def map_photos(self, function: Callable[[Item], Result], photos: Sequence[Item], title: str) -> list[Result]:
        """Sequential when tiling on a CPU, as tiles use all cores. A GPU would wait on decoding."""
        if self.tile and not getattr(self.detector.forward, "is_on_gpu", False):
            return list(map(function, photos))
        return map_locally(function, photos, title)

    def __call__(self, paths: Sequence[Path]) -> list[tuple[Objects, bool] | str]:
        """For each image, return its objects down to the lower bound of their bands and whether
        they were truncated, or the reason that it is unreadable."""
        min_scores = [low for low, _ in self.bands.values()]

        def predict_objects(path: Path) -> tuple[Objects, bool] | str:
            try:
                predicted, _, is_truncated = self.predict_file(path, min_scores)
            except (FileError, ImageError) as error:
                return error.reason
            return predicted.objects, is_truncated

        return self.map_photos(predict_objects, paths, "Detecting")


def load_finder(
    model: StrPath | Detector,
    *,
    tile: bool = False,
    tile_size: int | None = None,
    imgsz: int | str | None = None,
    device: Device = None,
) -> Predictor:
    """`model` is a run, its model file, an export or a loaded model. With `tile`, inference also
    runs on square tiles of `tile_size` pixels, by default the size of the model's input."""
    if tile_size is not None and tile_size < _MIN_TILE_PX:
        raise UsageError(f"--tile-size {tile_size} is too small. Use {_MIN_TILE_PX} pixels or more.")
    if not isinstance(model, Detector):
        model = load_detector(model, imgsz=imgsz, device=device, fastest=True)
    return Predictor(model, (tile_size, tile_size) if tile_size else model.size if tile else None)
