"""Findings: the errors, warnings and notes that a command reports while it continues."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_LINE_BASED_SUFFIXES = (".txt", ".csv", ".tsv")


@dataclass(frozen=True, slots=True)
class Origin:
    """The source location of a photo's labels, where a correction is permanent."""

    source: str  # name of the converted directory; empty if the source is read in place
    file: str  # relative to the source
    # 1-based positions of the affected objects: line numbers in a text file, otherwise indices
    # among the photo's shapes. An object that was added in the dataset has no entry.
    shapes: tuple[int, ...] = ()

    def __str__(self) -> str:
        noun = "line" if self.file.lower().endswith(_LINE_BASED_SUFFIXES) else "shape"
        shapes = "".join(f", {noun} {number}" for number in self.shapes)
        return "/".join(filter(None, (self.source, self.file))) + shapes


@dataclass(frozen=True, slots=True)
class Finding:
    """An error, warning or note about one or more files.

    `files` are relative to the directory that the user passed, with forward slashes. `message`
    gives the cause and the remedy, and is displayed after the files.
    """

    kind: str
    severity: Severity
    files: tuple[str, ...]
    message: str
    # `qa` adds the ids of the affected photos and objects, and a key that is stable across runs.
    photos: tuple[int, ...] = ()
    objects: tuple[int, ...] = ()
    key: str = ""
    origins: tuple[Origin, ...] = ()  # of `photos`

    def format_line(self, max_files: int) -> str:
        files = ", ".join(self.files[:max_files])
        if len(self.files) > max_files:
            files += f" and {len(self.files) - max_files:,} more"
        if self.origins and self.origins[0].shapes:
            files += f" (from {self.origins[0]})"
        return ": ".join(filter(None, (files, self.message)))


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (SEVERITIES.index(finding.severity), finding.kind))


def merge_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Merge findings with equal kind, severity and message, concatenating their files."""
    files: dict[tuple[str, Severity, str], list[str]] = {}
    for finding in findings:
        files.setdefault((finding.kind, finding.severity, finding.message), []).extend(finding.files)
    return [Finding(kind, level, tuple(paths), text) for (kind, level, text), paths in files.items()]
