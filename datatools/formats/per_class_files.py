"""Detection of datasets that have one label file per class for each image."""

from collections.abc import Iterable

from datatools.core.outlines import Box


def is_labelled_per_class(classes: Iterable[Iterable[str]], boxes: Iterable[Iterable[Box]]) -> bool:
    """Return whether an image's label files are complementary, as opposed to alternative versions.

    Per file, `classes` has the classes that its group of files uses anywhere in the source, and
    `boxes` its boxes in this image. The same boxes with different classes count as a version.
    """
    class_sets = [{name.casefold() for name in file_items} for file_items in classes]
    if len(set().union(*class_sets)) < sum(map(len, class_sets)):
        return False
    box_sets = [{tuple(round(value, 0) for value in box) for box in file_items} for file_items in boxes]
    duplicate_count = sum(map(len, box_sets)) - len(set().union(*box_sets))
    return not duplicate_count or 2 * duplicate_count < sum(map(len, box_sets)) - max(map(len, box_sets))
