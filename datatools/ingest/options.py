"""The options for reading and merging a source."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from datatools.core.errors import UsageError
from datatools.core.outlines import BoxFormat
from datatools.core.settings import SourceSettings
from datatools.formats.shape_validation import ShapeRules
from datatools.formats.source import Source


@dataclass(frozen=True)
class IngestOptions:
    classes: Sequence[str] | None = None
    renames: Mapping[str, str] = field(default_factory=dict)
    merge_groups: bool | None = None  # None keeps the source's saved setting
    trust_guesses: bool = False
    prefer: str | None = None  # the side that wins a conflict: source or dataset
    prune: bool = False
    restore: bool = False
    lenient: bool = False  # downgrade source errors to warnings, since the user cannot fix them
    box_format: BoxFormat | None = None  # None keeps the source's saved setting

    def __post_init__(self) -> None:
        if self.prefer not in (None, "source", "dataset"):
            raise UsageError(f"--prefer takes source or dataset, not '{self.prefer}'.")

    def build_rules(self, saved: SourceSettings, source: Source) -> ShapeRules:
        renames = saved.add_renames(self.renames).renames
        if self.classes and source.format == "yolo" and all(map(str.isdecimal, source.names)):
            # The source has only ids, so line N of --classes names id N.
            renames = {str(index): name for index, name in enumerate(self.classes)} | renames
        if self.classes and source.format == "masks" and not source.names:
            from datatools.formats.masks.label_map import build_value_renames

            renames = build_value_renames(self.classes) | renames
        return ShapeRules(
            renames,
            None if self.classes is None else frozenset(self.classes),
            saved.merge_groups if self.merge_groups is None else self.merge_groups,
            # The pre-labels of a datatools dataset were already trusted on import.
            self.trust_guesses or source.format == "datatools",
            self.box_format or saved.box_format,
        )
