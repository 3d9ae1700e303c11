"""Checks for labels that are valid but probably unintended."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from datatools.checks.issues import Issue, create_box_issue
from datatools.core.box_table import BoxTable
from datatools.core.boxes import compute_box_areas
from datatools.core.dataset import Dataset, Sample
from datatools.core.findings import Finding
from datatools.core.geometry import build_region
from datatools.core.name_similarity import build_misspelling_finding, find_misspellings
from datatools.core.objects import Objects
from datatools.runtime.parallel import parallel_map

DUPLICATE_IOU = 0.9
TINY_BOX_PX = 8  # at the training size: one cell of the detector's finest grid
THIN_BOX_PX = 4  # training randomly halves images, and discards boxes of 2 px
MAX_ASPECT_RATIO = 100  # training discards boxes beyond this too
MIN_FILL_FRACTION = 0.15
_OUTLIER_DEVIATIONS, _OUTLIER_FACTOR, _MIN_OUTLIER_SAMPLE_SIZE = 4.5, 2.5, 10


def check_label_quality(dataset: Dataset, imgsz: int) -> Iterator[Issue]:
    """Skip tiles, whose boxes are clipped, but check a tiled dataset's boxes at tile scale."""
    table, names = BoxTable(_drop_redundant_variants(dataset.without_tiles())), dataset.names
    sides, remedy = table.scale_box_sizes(imgsz), ", or run: datatools tile"
    if tile := dataset.tile:
        tile_sides = table.image_sizes.max(axis=1, keepdims=True).clip(max=tile)
        sides, remedy = table.box_sizes.clip(max=tile) * imgsz / tile_sides, "."
    shorter, longer = sides.min(axis=1), sides.max(axis=1)
    tiny = longer < TINY_BOX_PX
    thin = ~tiny & ((shorter < THIN_BOX_PX) | (longer >= MAX_ASPECT_RATIO * shorter))
    for kind, mask, advice in (
        ("tiny-box", tiny, f"too small to learn. Delete it if it is a mistake{remedy}"),
        ("thin-box", thin, "so thin that training may discard it. Widen it, or split it up."),
    ):
        for box in np.flatnonzero(mask)[np.argsort(shorter[mask], kind="stable")]:
            sample, row = table.locate_box(box)
            size = "{:.1f} × {:.1f} px".format(*sides[box])
            message = f"is {size} at a training size of {imgsz}: {advice}"
            yield create_box_issue(kind, "warning", sample, [row], names, message)
    yield from _check_duplicate_boxes(table, names)
    yield from _check_size_outliers(table, names, ~(tiny | thin))
    yield from _check_sparse_polygons(table.samples, names)
    yield from _check_class_names(table, names)


def _drop_redundant_variants(dataset: Dataset) -> list[Sample]:
    """Drop variants with the same labels as their photo, which would duplicate its findings."""
    photos = {sample.name: sample for sample in dataset.photos().samples}

    def has_same_labels(variant: Sample, photo: Sample | None) -> bool:
        same_classes = photo and np.array_equal(variant.class_ids, photo.class_ids)
        return bool(photo and same_classes and np.abs(variant.xyxy - photo.xyxy).max(initial=0) < 1)

    return [s for s in dataset.samples if not (s.variant and has_same_labels(s, photos.get(s.photo)))]


def _check_duplicate_boxes(table: BoxTable, names: Sequence[str]) -> Iterator[Issue]:
    """Find near-identical boxes by a sweep over the boxes sorted by left edge."""
    order = np.lexsort((table.xyxy[:, 0], table.image_indices))
    xyxy, image_ids = table.xyxy[order], table.image_indices[order]
    max_left = xyxy[:, 0] + (1 - DUPLICATE_IOU) * table.box_sizes[order, 0]
    duplicates: dict[int, tuple[float, int]] = {}
    active, step = np.arange(len(order)), 1
    while len(active := active[active + step < len(order)]):
        active = active[(image_ids[active + step] == image_ids[active]) & (xyxy[active + step, 0] <= max_left[active])]
        first, second = xyxy[active], xyxy[active + step]
        starts, ends = np.maximum(first, second)[:, :2], np.minimum(first, second)[:, 2:]
        intersections = compute_box_areas(np.hstack([starts, ends]))
        ious = intersections / (compute_box_areas(first) + compute_box_areas(second) - intersections)
        is_match = ious >= DUPLICATE_IOU
        for index, iou in zip(active[is_match], ious[is_match], strict=True):
            duplicates[order[index]] = (iou, order[index + step])
        active, step = active[~is_match], step + 1
    for box, (iou, other_box) in sorted(duplicates.items(), key=lambda item: (-item[1][0], item[0])):
        (sample, row), (_, other_row) = table.locate_box(box), table.locate_box(other_box)
        if table.class_ids[box] == table.class_ids[other_box]:
            kind = "near-identical-boxes"
            message = f"is drawn twice (IoU {iou:.2f}). Delete one."
        else:
            kind, name = "conflicting-classes", names[table.class_ids[other_box]]
            message = f"is also labelled '{name}' (IoU {iou:.2f}). Keep the right one."
        yield create_box_issue(kind, "warning", sample, [row, other_row], names, message)


def _check_size_outliers(table: BoxTable, names: Sequence[str], eligible: np.ndarray) -> Iterator[Issue]:
    """Use the median absolute deviation of log size, so a highly variable class has no outliers."""
    sizes = np.log(table.box_sizes / table.image_sizes).mean(axis=1)
    offsets = np.zeros(len(sizes))
    for class_id in np.flatnonzero(np.bincount(table.class_ids[eligible]) >= _MIN_OUTLIER_SAMPLE_SIZE):
        in_class = eligible & (table.class_ids == class_id)
        offset = sizes[in_class] - np.median(sizes[in_class])
        deviation = 1.4826 * np.median(np.abs(offset))
        limit = max(_OUTLIER_DEVIATIONS * deviation, np.log(_OUTLIER_FACTOR))
        offsets[in_class] = np.where(np.abs(offset) > limit, offset, 0)
    for box in sorted(np.flatnonzero(offsets).tolist(), key=lambda box: -abs(offsets[box])):
        sample, row = table.locate_box(box)
        ratio_text = f"{np.exp(abs(offsets[box])):.1f} times {'larger' if offsets[box] > 0 else 'smaller'}"
        message = f"is {ratio_text} across than the median of its class. Check its size and class."
        yield create_box_issue("size-outlier", "warning", sample, [row], names, message)


def _check_sparse_polygons(samples: Sequence[Sample], names: Sequence[str]) -> Iterator[Issue]:
    outlined = [sample for sample in samples if sample.objects.has_outlines]
    fills = parallel_map(_find_low_fill_rows, [s.objects for s in outlined], "Measuring polygons", python_bound=True)
    sparse = [(*entry, sample) for sample, entries in zip(outlined, fills, strict=True) for entry in entries]
    for fill, row, sample in sorted(sparse, key=lambda item: item[0]):
        message = (
            f"is mostly background: its polygon fills {fill:.0%} of it. Draw a long, slanted object in several parts."
        )
        yield create_box_issue("sparse-polygon", "note", sample, [row], names, message)


def _find_low_fill_rows(objects: Objects) -> list[tuple[float, int]]:
    fills = []
    for row, (shape, box_area) in enumerate(zip(objects.list_shapes(), compute_box_areas(objects.xyxy), strict=True)):
        if (outline := shape[1]) and outline.is_single_ring:  # fast path for the common case
            shape_area = cv2.contourArea(np.array(outline.parts[0], np.float32))
        else:
            shape_area = build_region(*shape).area if outline else box_area
        if shape_area < MIN_FILL_FRACTION * box_area:
            fills.append((shape_area / box_area, row))
    return fills


def _check_class_names(table: BoxTable, names: Sequence[str]) -> Iterator[Issue]:
    files: dict[str, list[str]] = {name: [] for name in names}
    for sample in table.samples:
        for class_id in set(sample.class_ids.tolist()):
            files[names[class_id]].append(sample.label_file or sample.file)
    is_stored = any(sample.id for sample in table.samples[:1])
    for rare, common in find_misspellings(files):
        remedy = "run: datatools fix" if is_stored else "convert with"
        yield Issue(build_misspelling_finding(rare, common, files[rare], remedy), classes=[rare, common])
    if not len(table.class_ids):
        yield Issue(Finding("no-boxes", "error", (), "No usable image has a box. Label some."))
        return
    for name in (name for name in names if not files[name]):
        message = f"No usable image shows '{name}'. Label some, or remove the class."
        yield Issue(Finding("unused-class", "note", (), message), classes=[name])
