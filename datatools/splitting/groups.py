"""Group photos by the --group-by pattern."""

import re
from collections.abc import Hashable, Sequence

from datatools.core.dataset import Sample
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.dedup.union_find import group_indices
from datatools.io.file_index import get_base_name


def compute_group_keys(photos: Sequence[Sample], group_by: str) -> list[Hashable]:
    """Return each photo's group key, or None where `group_by` does not match."""
    try:
        pattern = re.compile(r"^(.*/|)" if group_by == "folder" else group_by)
    except re.error as error:
        raise UsageError(f"--group-by takes `folder` or a regular expression: {error}.") from error

    def get_group_key(photo: Sample) -> Hashable:
        name_match = None if "/" in pattern.pattern else pattern.search(get_base_name(photo.origin))
        match = name_match or pattern.search(photo.origin)
        return match and (photo.source if group_by == "folder" else "", match.groups() or match[0])

    return list(map(get_group_key, photos))


def group_by_pattern(photos: Sequence[Sample], group_by: str | None) -> tuple[list[list[int]], list[Finding]]:
    if not group_by:
        return [], []
    groups = compute_group_keys(photos, group_by)
    unmatched = tuple(p.file for p, group in zip(photos, groups, strict=True) if group is None)
    if len(unmatched) == len(photos):
        raise UsageError(f"--group-by '{group_by}' matches no photo, such as {photos[0].origin}.")
    message = f"--group-by '{group_by}' does not match these, so each forms a separate group."
    return group_indices(groups), [Finding("ungrouped", "warning", unmatched, message)] if unmatched else []
