"""Statistics of a source's masks, estimated from a sample that may miss a rare class."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from datatools.core.connected_components import LabelImage, Runs, encode_runs
from datatools.core.errors import FileError
from datatools.formats.masks import quantization
from datatools.formats.masks.decoding import MaskImage, load_mask
from datatools.formats.masks.label_map import BLACK, COLOUR_FLAG, WHITE, LabelMap
from datatools.formats.sniffing import sample_files

_MAX_SAMPLED_MASKS = 32
_NEAR_WHITE_THRESHOLD = 231
_MIN_BACKGROUND_FRACTION = 0.75  # of all pixels, and of the border pixels


@dataclass(frozen=True)
class MaskStatistics:
    label_map: LabelMap
    palette: tuple[int, ...] = ()  # shared by the masks, whose values are then its indices
    background: int = BLACK
    hard: frozenset[int] = frozenset()  # object values in masks with hard edges
    levels: tuple[int, ...] = ()  # object values in masks with soft edges
    has_soft: bool = False
    is_binary: bool = True  # no mask has two classes, except possibly as soft-edged grey levels

    def map_values(self, mask_image: MaskImage) -> LabelImage:
        if self.palette and mask_image.palette == self.palette:
            return mask_image.values
        colours = mask_image.to_colours()
        if self.palette and (mask_image.palette or colours.dtype != np.uint8):  # re-encoded mask
            unique_values, inverse = np.unique(colours, return_inverse=True)
            indices = [self.palette.index(k) if k in self.palette else k for k in unique_values.tolist()]
            return np.array(indices, np.int32)[inverse].reshape(colours.shape)
        return colours

    def has_soft_edges(self, mask_image: MaskImage, values: LabelImage, unique_values: list[int]) -> bool:
        if mask_image.lossy:
            return True
        if all(value in self.hard or value in self.label_map.names for value in unique_values):
            return False
        if self.palette and mask_image.palette == self.palette:
            return False
        return quantization.has_soft_edges(values, unique_values, self.background, 1 if self.has_soft else 2)

    def extract_foreground(self, mask_image: MaskImage, is_one_class: bool) -> tuple[LabelImage, Runs]:
        """Return the mask's values, quantized if its edges are soft, and its foreground runs."""
        values = self.map_values(mask_image)
        if not mask_image.lossy:
            runs = self.encode_foreground_runs(values)
            if not self.has_soft_edges(mask_image, values, np.unique(runs.values).tolist()):
                return values, runs
        plateau_counts = Counter[int]() if is_one_class else quantization.count_plateau_pixels(values, self.background)
        levels = [] if is_one_class else quantization.cluster_levels(plateau_counts, self.levels)
        levels = levels or [quantization.estimate_peak_level(values, self.background)]
        values = quantization.quantize_mask(values, levels, self.background)
        return values, self.encode_foreground_runs(values)

    def encode_foreground_runs(self, values: LabelImage) -> Runs:
        runs = encode_runs(values)
        return runs.take(runs.values != self.background)


def compute_mask_statistics(root: str, masks: list[str], label_map: LabelMap, has_soft: bool = False) -> MaskStatistics:
    files = [f"{root}/{mask}" for mask in sample_files(masks, _MAX_SAMPLED_MASKS)]
    subsampled = [_subsample_mask(mask_image) for mask_image in _iter_masks(files)]
    stats = MaskStatistics(label_map, _find_shared_palette(subsampled, label_map), has_soft=has_soft)
    stats = replace(stats, background=_estimate_background([stats.map_values(p) for p in subsampled], label_map))
    hard_values: set[int] = set()
    plateau_counts: Counter[int] = Counter()
    peaks: Counter[int] = Counter()
    max_class_count = 0
    for mask_image in _iter_masks(files):
        values = stats.map_values(mask_image)
        unique_values = [] if mask_image.lossy else np.unique(stats.encode_foreground_runs(values).values).tolist()
        if not stats.has_soft_edges(mask_image, values, unique_values):
            hard_values.update(unique_values)
            max_class_count = max(max_class_count, len(unique_values))
        elif quantization.compute_distance(values, stats.background).max() > quantization.NOISE_THRESHOLD:
            mask_counts = quantization.count_plateau_pixels(values, stats.background)
            plateau_counts += mask_counts
            peaks[quantization.estimate_peak_level(values, stats.background)] += 1
            colours = [level for level in quantization.cluster_levels(mask_counts) if level >= COLOUR_FLAG]
            max_class_count = max(max_class_count, len(colours))
            if not stats.has_soft and hard_values:  # earlier masks may have been misclassified as hard
                return compute_mask_statistics(root, masks, label_map, has_soft=True)
            stats = replace(stats, has_soft=True)
    declared_values = [] if label_map.is_list else [v for v in label_map.names if v != stats.background]
    known_levels = [
        value
        for value in dict.fromkeys((*declared_values, *sorted(hard_values)))
        if quantization.compute_distance(np.array([[value]], np.int32), stats.background) > quantization.NOISE_THRESHOLD
    ]
    levels = quantization.cluster_levels(plateau_counts, known_levels) or [value for value, _ in peaks.most_common(1)]
    return replace(stats, hard=frozenset(hard_values), levels=tuple(levels), is_binary=max_class_count < 2)


def _iter_masks(files: list[str]) -> Iterator[MaskImage]:
    """Load one mask at a time, as each may have many megapixels."""
    for file in files:
        with suppress(FileError):  # the reader reports the error
            yield load_mask(file)


def _subsample_mask(mask_image: MaskImage) -> MaskImage:
    rows, columns = (np.linspace(0, side - 1, 64).astype(int) for side in mask_image.values.shape)
    return mask_image._replace(values=mask_image.values[np.ix_(rows, columns)])


def _find_shared_palette(mask_images: list[MaskImage], label_map: LabelMap) -> tuple[int, ...]:
    """Return () if there is none: an optimizer gives each file its own, so only colours count."""
    palettes = Counter(mask_image.palette for mask_image in mask_images)
    palette, use_count = palettes.most_common(1)[0] if palettes else ((), 0)
    is_grey = set(palette) <= {BLACK, WHITE} or palette == tuple(range(256))
    maps_colours = max(label_map.names, default=0) >= COLOUR_FLAG or (
        not label_map.is_list
        and any(value in palette[1:] for value in label_map.names if value > quantization.MAX_CLASS_INDEX)
    )
    has_background = palette[:1] == (BLACK,) or any((p.values == 0).mean() > 0.5 for p in mask_images)
    is_shared = use_count > 0.9 * len(mask_images) and has_background
    return palette if is_shared and not is_grey and not maps_colours else ()


def _estimate_background(mask_images: list[LabelImage], label_map: LabelMap) -> int:
    """Return black unless the label map differs, the masks are mostly white, or none has black."""
    declared_values = [value for value, name in label_map.names.items() if not name and not label_map.is_list]
    if declared_values or not mask_images:
        return BLACK if BLACK in declared_values or not declared_values else declared_values[0]
    pixels = np.stack([mask_image.astype(np.int32) for mask_image in mask_images])
    border = np.concatenate([pixels[:, [0, -1]].ravel(), pixels[:, :, [0, -1]].ravel()])
    unique_values, counts = np.unique(pixels, return_counts=True)
    mode = int(unique_values[counts.argmax()])
    if mode in label_map.names:
        return BLACK
    if _NEAR_WHITE_THRESHOLD < mode <= WHITE:
        white_fractions = [((values > _NEAR_WHITE_THRESHOLD) & (values <= WHITE)).mean() for values in (pixels, border)]
        return WHITE if min(white_fractions) > _MIN_BACKGROUND_FRACTION else BLACK
    return mode if BLACK not in unique_values and len(unique_values) > 1 else BLACK
