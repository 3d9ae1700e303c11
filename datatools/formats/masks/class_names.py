"""Mapping of mask values to class names, and findings about that mapping."""

from collections.abc import Iterable, Iterator

from datatools.core.findings import Finding
from datatools.formats.masks.label_map import BLACK, WHITE, format_mask_value
from datatools.formats.masks.quantization import MAX_CLASS_INDEX
from datatools.formats.masks.statistics import MaskStatistics


def map_values_to_names(stats: MaskStatistics, mask_values: Iterable[int], path_class: str = "") -> dict[int, str]:
    """Return the class name of each value in one mask. An empty name means no object."""
    label_map, values = stats.label_map, list(mask_values)
    names = {value: label_map.names.get(value, format_mask_value(value)) for value in values}
    if WHITE in values and WHITE not in label_map.names and _has_indices(stats, values):
        names[WHITE] = ""  # void label, as around Pascal VOC's objects
    elif len(values) == 1 and (label_map.is_list or values[0] not in label_map.names):
        names[values[0]] = path_class or _get_single_class(stats, values[0]) or names[values[0]]
    return names


def _has_indices(stats: MaskStatistics, values: Iterable[int]) -> bool:
    if stats.palette:
        return any(value <= MAX_CLASS_INDEX for value in (*stats.hard, *values))
    return any(value <= MAX_CLASS_INDEX and stats.label_map.names.get(value) for value in values)


def _get_single_class(stats: MaskStatistics, value: int) -> str:
    """Return the only listed class if the masks have one value; 1 and 255 count as the same."""
    classes, values = stats.label_map.list_classes(), {*stats.hard, *stats.levels, value}
    has_one_value = len(values) == 1 or values == {1, WHITE}
    return classes[0] if len(classes) == 1 and stats.label_map.is_list and has_one_value else ""


def report_mask_findings(stats: MaskStatistics, by_value: bool) -> Iterator[Finding]:
    """`by_value` is true if some masks get no class from their path."""
    label_map, background = stats.label_map, stats.background
    files, values = tuple(filter(None, [label_map.file])), sorted({*stats.hard, *stats.levels})
    if background != BLACK and background not in label_map.names:
        message = (
            f"Most of each mask has the value {format_mask_value(background)}, which is read as"
            " the background."
            " If that is wrong, write a classes.txt with lines such as '0 background', '255 crack'."
        )
        yield Finding("mask-background", "warning", (), message)
    if not by_value:
        return
    if stats.has_soft and len(stats.levels) > 1:
        message = (
            "The masks have soft edges and several classes, so a thin or narrow object may get the"
            " wrong one. Use the original PNG masks if you have them, or look with: datatools qa"
        )
        yield Finding("soft-classes", "warning", (), message)
    names = {v: map_values_to_names(stats, [v] if stats.is_binary else values)[v] for v in values}
    if names.get(WHITE) == "" and WHITE not in label_map.names:
        message = (
            "In masks of class ids, the value 255 is read as unlabelled. If it is a class, write"
            " lines such as '1 rust', '255 crack' in classes.txt."
        )
        yield Finding("void-pixels", "warning", files, message)
    if unnamed := [n for v, n in names.items() if n == format_mask_value(v) and v not in label_map.names]:
        message = (
            f"The masks' values {', '.join(unnamed[:10])} have no class names. Convert with"
            f" --rename {unnamed[0]}=NAME, or write lines such as '255 crack' in classes.txt."
        )
        yield Finding("unnamed-classes", "warning" if files else "note", files, message)
    max_value = max(label_map.names, default=0)
    if label_map.is_list and BLACK not in label_map.names and values[-1:] == [max_value - 1]:
        message = (
            f"is read with 1 as '{label_map.names[1]}', and no sampled mask shows"
            f" '{label_map.names[max_value]}'. If the first line is the value 0, call"
            " it background."
        )
        yield Finding("class-list-start", "warning", files, message)
