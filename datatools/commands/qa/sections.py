"""Select the report's findings and thumbnails, so that its size is bounded for any dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby

import numpy as np

from datatools.checks.issues import Issue
from datatools.checks.registry import get_kind_title
from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding, Severity
from datatools.ingest.loader import OpenedDataset
from datatools.io.file_index import IMAGE_SUFFIXES, build_file_index, pair_by_name
from datatools.io.files import hash_bytes, read_bytes
from datatools.io.image_repair import prepare_image
from datatools.report.thumbnails import BoxOverlay, ThumbnailSpec, build_box_overlays, compute_context_region

_MAX_THUMBNAILS, _THUMBNAILS_PER_CARD, _THUMBNAIL_SIDE_PX = 280, 4, 200
_MAX_CARDS: dict[Severity, int] = {"error": 48, "warning": 24, "note": 6}  # per kind
_MIN_CARDS = 3
_MAX_CONTEXT_MARKS, _MAX_LABELLED_MARKS = 30, 6
_FLAGGED_COLOUR, _PREDICTED_COLOUR = "#e5261f", "#0b74de"


@dataclass(frozen=True)
class Card:
    finding: Finding
    classes: list[str]
    splits: list[str]
    views: list[ThumbnailSpec]


@dataclass
class Section:
    """The findings of one kind and severity."""

    kind: str
    severity: Severity
    flags: list[Issue]
    cards: list[Card] = field(default_factory=list)

    @property
    def title(self) -> str:
        return get_kind_title(self.kind)


def build_sections(issues: Sequence[Issue], opened: OpenedDataset) -> list[Section]:
    """Allocate thumbnails round-robin, so that a common kind cannot starve a rare one."""
    grouped = groupby(issues, lambda issue: (issue.finding.kind, issue.finding.severity))
    report_sections = [Section(kind, severity, list(group)) for (kind, severity), group in grouped]
    resolver = _IssueResolver(opened)
    queues = [_select_diverse_issues(s.flags, _MAX_CARDS[s.severity]) for s in report_sections]
    section_cards: list[dict[int, Card]] = [{} for _ in report_sections]
    thumbnail_count = 0
    for rank in range(max(_MAX_CARDS.values())):
        for section, queue, cards in zip(report_sections, queues, section_cards, strict=True):
            within_budget = thumbnail_count < _MAX_THUMBNAILS
            if rank < len(queue) and (within_budget or rank < _MIN_CARDS):
                card = _build_card(resolver.resolve_issue(section.flags[queue[rank]]), opened.dataset.names)
                cards[queue[rank]] = card if within_budget else replace(card, views=[])
                thumbnail_count += len(card.views)
    for section, cards in zip(report_sections, section_cards, strict=True):
        section.cards = [cards[index] for index in sorted(cards)]
    return report_sections


def _select_diverse_issues(issues: Sequence[Issue], max_count: int) -> list[int]:
    """Return indices in order of urgency, but one per class and split first: filters need one."""
    key_counts: Counter[tuple[str, ...]] = Counter()
    is_repeat = []
    for issue in issues:
        key = (*issue.classes[:1], *(sample.split for sample in issue.samples[:1]))
        is_repeat.append(key_counts[key] > 0)
        key_counts[key] += 1
    return np.argsort(is_repeat, kind="stable")[:max_count].tolist()


def _build_card(issue: Issue, names: Sequence[str]) -> Card:
    splits = list(dict.fromkeys([s.split for s in issue.samples] or filter(None, [issue.split])))
    # Show one image of each split first, so that a leak is visible.
    first_per_split = [next(s for s in issue.samples if s.split == split) for split in splits if issue.samples]
    samples = list(dict.fromkeys([*first_per_split, *issue.samples[:_THUMBNAILS_PER_CARD]]))[:_THUMBNAILS_PER_CARD]
    classes = issue.classes or [names[i] for s in samples for i in np.unique(s.class_ids)]
    views = [_build_view(issue, sample, names) for sample in samples]
    return Card(issue.finding, list(dict.fromkeys(classes)), splits, views)


def _build_view(issue: Issue, sample: Sample, names: Sequence[str]) -> ThumbnailSpec:
    marks = build_box_overlays(sample, names, faint=True)[:_MAX_CONTEXT_MARKS]
    flagged = []
    if sample is issue.samples[0]:
        for index, row in enumerate(issue.rows):
            box, name = tuple(sample.xyxy[row].tolist()), names[sample.class_ids[row]]
            flagged.append(BoxOverlay(box, _PREDICTED_COLOUR if index else _FLAGGED_COLOUR, name, index > 0))
        if issue.predicted:
            flagged.append(BoxOverlay(issue.predicted[0], _PREDICTED_COLOUR, issue.predicted[1], dashed=True))
    if not flagged:
        relevant = [m for m in build_box_overlays(sample, names) if not issue.classes or m.label in issue.classes]
        marks = relevant if len(relevant) <= _MAX_LABELLED_MARKS else marks
    region = compute_context_region(flagged[0].box, sample) if flagged and len(issue.samples) == 1 else None
    return ThumbnailSpec(sample, [*marks, *flagged], region, _THUMBNAIL_SIDE_PX)


class _IssueResolver:
    """Looks up the samples and classes of findings that have only file names."""

    def __init__(self, opened: OpenedDataset) -> None:
        self.opened = opened
        samples = opened.dataset.samples
        self.by_file = {s.label_file: s for s in samples} | {s.file: s for s in samples}

    def resolve_issue(self, issue: Issue) -> Issue:
        if issue.samples or issue.classes:
            return issue
        files = issue.finding.files
        known_files = [file for file in files if file in self.by_file]
        # Prefer image files, since one label file may cover many images.
        known_files = [file for file in known_files if self.by_file[file].file == file] or known_files
        samples = [self.by_file[file] for file in known_files]
        if not samples and files and issue.finding.kind != "other-files":
            samples = self._load_excluded_sample(files[0])
        names = self.opened.dataset.names
        classes = [name for name in names if f"'{name}'" in issue.finding.message]
        return replace(issue, samples=samples, classes=classes)

    @cached_property
    def _images_by_file(self) -> dict[str, list[str]]:
        """Map each file that has a finding but no usable sample to its candidate images."""
        files = {file for finding in self.opened.findings for file in finding.files[:1]}
        return pair_by_name(files - self.by_file.keys(), build_file_index(self.opened.root).list_images())

    def _load_excluded_sample(self, file: str) -> list[Sample]:
        try:
            is_image = file.lower().endswith(IMAGE_SUFFIXES)
            file = file if is_image else self._images_by_file.get(file, [""])[0]
            path = self.opened.root / file
            image = prepare_image(read_bytes(path), path.suffix)
        except DatatoolsError:
            return []
        if image.repair:
            return []
        return [Sample(file, image.width, image.height, path=str(path), digest=hash_bytes(image.data), file=file)]
