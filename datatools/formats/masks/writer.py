"""Mask writer: `images/<split>/`, greyscale PNG files in `masks/<split>/`, and `classes.txt`."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from datatools.core.connected_components import LabelImage
from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding
from datatools.formats.masks.decoding import unpack_channels
from datatools.formats.masks.label_map import COLOUR_FLAG, WHITE, pack_rgb
from datatools.formats.rasterize import rasterize_object
from datatools.formats.writer_utils import export_samples, reject_control_characters, report_samples, write_file
from datatools.io import images

_OCCLUDED_DIRECTORY = "masks-hidden"  # for a class that another class partly occludes


def write_masks(dataset: Dataset, directory: Path) -> list[Finding]:
    reject_control_characters(dataset)
    values = _assign_class_values(dataset.names)
    lines = [f"{_format_value(value)} {name}\n" for value, name in zip(values, dataset.names, strict=True)]
    write_file(directory / "classes.txt", "".join(["0 background\n", *lines]).encode())
    overlap_flags = list(
        export_samples(dataset, directory, "images/{split}", partial(_write_sample_masks, directory.resolve(), values))
    )
    samples = dataset.samples
    return report_samples(
        [sample for sample, has_overlap in zip(samples, overlap_flags, strict=True) if has_overlap],
        "classes-overlap",
        f"objects of two classes overlap. The mask shows the smaller, and {_OCCLUDED_DIRECTORY}/ the other.",
    ) + report_samples(
        [sample for sample in samples if None in sample.outlines()],
        "boxes-filled",
        "objects that have only a box are drawn as filled rectangles.",
    )


def _assign_class_values(names: Sequence[str]) -> list[int]:
    """Return each class's pixel value. If all classes are named after values, keep those."""
    values = []
    for name in names:
        if re.fullmatch(r"[1-9]\d{0,2}|\d{1,3}-\d{1,3}-\d{1,3}", name, re.ASCII):
            parts = list(map(int, name.split("-")))
            values += [pack_rgb(*(parts * 3)[:3])] if 0 < max(parts) <= WHITE else []
    if len(set(values)) == len(names):
        return values
    if len(names) > WHITE:
        raise DatatoolsError(f"A mask holds {WHITE} classes at most. Use --to coco")
    return [WHITE] if len(names) == 1 else list(range(1, len(names) + 1))


def _format_value(value: int) -> str:
    return str(value) if value < COLOUR_FLAG else f"#{value - COLOUR_FLAG:06x}"


def _write_sample_masks(directory: Path, values: list[int], sample: Sample) -> bool:
    """Write the mask of `sample`, and return whether any classes overlap."""
    size = sample.width, sample.height
    mask = np.zeros(size[::-1], np.uint8 if max(values, default=0) <= WHITE else np.int32)
    patches = []
    for class_id, shape in zip(sample.objects.classes, sample.objects.list_shapes(), strict=True):
        left, top, patch = rasterize_object(*shape, *size)
        window = np.s_[top : top + patch.shape[0], left : left + patch.shape[1]]
        patches.append((values[class_id], window, patch > 0))
    for value, window, foreground in sorted(patches, key=lambda p: -np.count_nonzero(p[2])):
        mask[window][foreground] = value
    _write_png(directory / "masks" / sample.split / f"{sample.name}.png", mask)
    occluded_values = {value for value, window, foreground in patches if (mask[window][foreground] != value).any()}
    for value in occluded_values:
        mask[:] = 0
        for _, window, foreground in (patch for patch in patches if patch[0] == value):
            mask[window][foreground] = value
        _write_png(directory / _OCCLUDED_DIRECTORY / sample.split / str(value) / f"{sample.name}.png", mask)
    return bool(occluded_values)


def _write_png(path: Path, mask: LabelImage) -> None:
    pixels = mask if mask.dtype == np.uint8 else unpack_channels(mask)[..., ::-1].astype(np.uint8)
    write_file(path, images.encode_image(pixels, ".png"))
