"""Rename, merge or drop classes in a dataset and in later imports from its sources."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.core.settings import Settings, SourceSettings
from datatools.formats.shape_validation import RESERVED_LABELS, normalize_class_name
from datatools.merge.class_renames import check_rewritable, remap_class_ids
from datatools.store.state import DatasetState

DROPPED_CLASS = RESERVED_LABELS[0]


@dataclass(frozen=True)
class ClassRemapping:
    names: tuple[str, ...]
    photos: list[Sample]
    settings: Settings
    renames: dict[str, str]  # only those that had an effect
    findings: list[Finding]


def parse_renames(rename: Mapping[str, str], drop_class: Iterable[str]) -> dict[str, str]:
    renames = {normalize_class_name(old): normalize_class_name(new) for old, new in rename.items()}
    if not all(old and new for old, new in renames.items()):
        raise UsageError("--rename requires two names, as in --rename Bolt=bolt")
    dropped = dict.fromkeys(map(normalize_class_name, drop_class), DROPPED_CLASS)
    if conflicts := dropped.keys() & {*renames, *renames.values()}:
        raise UsageError(f"'{min(conflicts)}' is in both --rename and --drop-class. Omit one of them.")
    return {old: DROPPED_CLASS if new in RESERVED_LABELS else new for old, new in renames.items()} | dropped


def remap_classes(state: DatasetState, photos: Sequence[Sample], requested: Mapping[str, str]) -> ClassRemapping:
    """Apply all renames at once, which allows swaps. Ids shift only past a removed class."""
    findings = [_report_unknown_class(state, old) for old in requested if old not in state.names]
    renames = {old: new for old, new in requested.items() if old in state.names and old != new}
    if not renames:
        return ClassRemapping(state.names, list(photos), state.settings, {}, findings)
    targets = [renames.get(name, name) for name in state.names]
    unchanged_names = {name for name in state.names if name not in renames}
    ordered_names = (
        new for old, new in zip(state.names, targets, strict=True) if old == new or new not in unchanged_names
    )
    names = tuple(name for name in dict.fromkeys(ordered_names) if name != DROPPED_CLASS)
    if not names:
        raise UsageError("These options would drop every class. Keep at least one.")
    new_ids = [-1 if name == DROPPED_CLASS else names.index(name) for name in targets]
    remapped = [photo if photo.unlabelled else remap_class_ids(photo, new_ids) for photo in photos]
    check_rewritable(remapped, state.findings, new_ids != [*range(len(new_ids))])
    if any(new not in (-1, old) for old, new in enumerate(new_ids) if state.names[old] in unchanged_names):
        message = f"The label files have new class ids, in this order: {', '.join(names)}"
        findings.append(Finding("classes-renumbered", "note", (), message))
    sources = {name: _compose_renames(source, renames) for name, source in state.settings.sources.items()}
    return ClassRemapping(names, remapped, replace(state.settings, sources=sources), renames, findings)


def _compose_renames(source: SourceSettings, renames: Mapping[str, str]) -> SourceSettings:
    """Apply the dataset's `renames` after the source's own."""
    source_renames = {label: source.renames.get(label, label) for label in {*source.renames, *renames}}
    composed = {label: renames.get(name, name) for label, name in sorted(source_renames.items())}
    return replace(source, renames={old: new for old, new in composed.items() if old != new})


def _report_unknown_class(state: DatasetState, name: str) -> Finding:
    if not any(name in source.renames for source in state.settings.sources.values()):
        raise UsageError(f"The dataset has no class '{name}'. It has: {', '.join(state.names[:50])}")
    return Finding("class-gone", "note", (), f"'{name}' was already renamed or dropped.")
