"""Checks for duplicates, shared scenes, leakage across splits and inconsistent labels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from datatools.checks.issues import Issue, create_image_issue, format_box_centre, list_sample_files
from datatools.core import boxes
from datatools.core.dataset import SPLITS, Sample
from datatools.core.findings import Finding
from datatools.core.settings import SplitSettings
from datatools.dedup import Duplicates, Scenes, find_scenes
from datatools.dedup.perceptual_hash import Transform
from datatools.dedup.scenes import get_split_labels
from datatools.dedup.union_find import group_indices
from datatools.splitting.groups import compute_group_keys

_MATCH_IOU = 0.4  # low, because rotation enlarges an object's box
_MIN_VISIBLE_FRACTION = 0.6  # of a box's area, visible in both duplicates


def check_duplicates(photos: Sequence[Sample], variants: Sequence[Sample], names: Sequence[str]) -> Iterator[Issue]:
    scenes = find_scenes(photos)
    duplicates = scenes.duplicates
    variants_by_photo = defaultdict(list)
    for variant in variants:
        variants_by_photo[variant.photo].append(variant)
    groups = sorted(duplicates.groups, key=len, reverse=True)
    grouped = {index for group in groups for index in group}
    singletons = ([i] for i, p in enumerate(photos) if i not in grouped and p.name in variants_by_photo)
    for group in (*groups, *singletons):
        originals = [photos[index] for index in group]
        related = [*originals, *(variant for photo in originals for variant in variants_by_photo[photo.name])]
        if splits := _format_spanned_splits(related):
            message = (
                f"images of one photo are in {splits}, which inflates the scores. Keep them in one"
                " split, as datatools split does."
            )
            yield create_image_issue("leak", "error", related, message)
        if len(originals) > 1:
            message = f"{len(originals):,} duplicates of one photo. Keep one, unless they are intended."
            yield create_image_issue("copies", "warning", originals, message)
            yield from _check_label_agreement(photos, group, duplicates, names)

    yield from _check_scenes(photos, scenes)


def _check_scenes(photos: Sequence[Sample], scenes: Scenes) -> Iterator[Issue]:
    segments = scenes.get_segment_ids(photos, get_split_labels(photos))
    duplicate_groups = set(map(tuple, scenes.duplicates.groups))
    for scene in sorted(group_indices(segments), key=len, reverse=True):
        if tuple(scene) not in duplicate_groups:
            scene_photos = [photos[index] for index in scene]
            message = f"{len(scene_photos):,} images show one scene (video frames or overlapping views)"
            if splits := _format_spanned_splits(scene_photos):
                message += f", and are in {splits}, which inflates the scores. Run: datatools split"
                yield create_image_issue("look-alikes", "warning", scene_photos, message)
            else:
                yield create_image_issue("look-alikes", "note", scene_photos, f"{message}.")
    boundary = {end for a, b, _ in scenes.links if segments[a] != segments[b] for end in (a, b)}
    if boundary:
        message = "these overlap across a split boundary, in a scene too large for one split."
        yield create_image_issue("scene-cut", "note", [photos[i] for i in sorted(boundary)], message)


def check_groups(photos: Sequence[Sample], settings: SplitSettings | None) -> Iterator[Issue]:
    """Report `--group-by` groups that span splits, as can happen after a manual move."""
    if settings and settings.group_by:
        for group in group_indices(compute_group_keys(photos, settings.group_by)):
            group_photos = [photos[index] for index in group]
            if splits := _format_spanned_splits(group_photos):
                message = f"one group of --group-by spans {splits}. Run: datatools split"
                yield create_image_issue("group-parted", "warning", group_photos, message)


def _format_spanned_splits(samples: Sequence[Sample]) -> str:
    """Return text such as "train and val", or "" if all `samples` are in one split."""
    present = {sample.split for sample in samples}
    splits = [split for split in SPLITS if split in present]
    return f"{', '.join(splits[:-1])} and {splits[-1]}" if len(splits) > 1 else ""


def _check_label_agreement(
    photos: Sequence[Sample], group: list[int], duplicates: Duplicates, names: Sequence[str]
) -> Iterator[Issue]:
    """Report the first box that differs between the group's first image and another."""
    distinct: dict[object, int] = {}  # compare identical labels and poses only once
    for index in group:
        labels = _normalize_boxes(photos[index]).tobytes(), photos[index].class_ids.tobytes()
        distinct.setdefault((*labels, *duplicates.poses.get(index, ())), index)
    for other in list(distinct.values())[1:]:
        for source, target in ((group[0], other), (other, group[0])):
            first, second = photos[source], photos[target]
            if len(rows := _find_unmatched_rows(first, second, duplicates.get_transform(source, target))):
                name = names[first.class_ids[rows[0]]]
                message = (
                    f"duplicates, but the '{name}' box at"
                    f" {format_box_centre(first.xyxy[rows[0]])} in"
                    " the first has no match in the second. Make their labels agree, or keep one."
                )
                files = tuple(dict.fromkeys((*list_sample_files(first), *list_sample_files(second))))
                finding = Finding("copies-disagree", "warning", files, message)
                yield Issue(finding, [first, second], [name], rows[:1].tolist())
                return


def _find_unmatched_rows(source: Sample, target: Sample, transform: Transform) -> np.ndarray:
    """Return the rows of `source` that are visible in `target` but have no same-class match."""
    mapped = _transform_boxes(_normalize_boxes(source), transform)
    visible = mapped.clip(0, 1)
    common = _transform_boxes(np.array([[0.0, 0, 1, 1]]), transform)[0]
    target_boxes = _normalize_boxes(target).clip(np.tile(common[:2], 2), np.tile(common[2:], 2))
    overlapping = boxes.compute_box_iou(visible, target_boxes) >= _MATCH_IOU
    matched = (overlapping & (source.class_ids[:, None] == target.class_ids)).any(axis=1)
    return np.flatnonzero(
        ~matched & (boxes.compute_box_areas(visible) >= _MIN_VISIBLE_FRACTION * boxes.compute_box_areas(mapped))
    )


def _normalize_boxes(sample: Sample) -> boxes.Boxes:
    return sample.xyxy / ((sample.width, sample.height) * 2)


def _transform_boxes(xyxy: boxes.Boxes, transform: Transform) -> boxes.Boxes:
    corners = xyxy[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ transform[:2, :2].T + transform[:2, 2]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])
