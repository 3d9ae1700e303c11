"""The queue of open findings, ordered by priority."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass, field

from datatools.checks.registry import get_finding_priority
from datatools.core.dataset import Sample
from datatools.core.findings import Finding, Severity
from datatools.webui.index import FindingTargets
from datatools.webui.queue_item import QueueItem

Section = tuple[Severity, str]  # severity and finding kind


@dataclass
class FamilyResults:
    """The findings of one family of checks in one run."""

    sections: dict[Section, list[QueueItem]] = field(default_factory=lambda: defaultdict(list))
    by_key: dict[str, tuple[QueueItem, int]] = field(default_factory=dict)  # with index in section
    by_photo: dict[int, list[tuple[QueueItem, str]]] = field(default_factory=lambda: defaultdict(list))
    stale: dict[QueueItem, set[int]] = field(default_factory=dict)  # ids of the changed photos

    def add_items(self, items: Iterable[QueueItem]) -> None:
        for item in (item for item in items if item.key not in self.by_key):
            section = self.sections[item.severity, item.kind]
            self.by_key[item.key] = item, len(section)
            section.append(item)
            for photo_id, evidence in zip(item.photos, item.evidence, strict=True):
                self.by_photo[photo_id].append((item, evidence))


@dataclass(frozen=True)
class QueuePosition:
    item: QueueItem
    index: int  # in the whole queue
    section_index: int


class FindingQueue:
    def __init__(self) -> None:
        self._families: dict[str, FamilyResults] = {}
        self._dismissed: Set[str] = frozenset()
        self._list_cache: dict[tuple[str, Section, bool], list[QueueItem]] = {}
        self.revision = 0

    def set_results(self, family: str, results: FamilyResults, edited_photos: Iterable[Sample]) -> None:
        """Replace a family's results. `edited_photos` were edited while the checks ran."""
        self._families[family] = results
        self._list_cache = {key: items for key, items in self._list_cache.items() if key[0] != family}
        self.revision += 1
        self.update_staleness(edited_photos)

    def update_staleness(self, photos: Iterable[Sample]) -> bool:
        """Mark the findings of `photos` as stale or valid. Return whether any state changed."""
        revision = self.revision
        for photo in photos:
            for family, results in self._families.items():
                for item, evidence in results.by_photo.get(photo.id, ()):
                    self._set_stale(family, item, photo.id, item.hash_evidence(photo) != evidence)
        return self.revision != revision

    def close_item(self, item: QueueItem) -> None:
        """Hide `item` until the next run, since one of its photos or classes no longer exists."""
        for family, results in self._families.items():
            if item.key in results.by_key:
                self._set_stale(family, item, 0, True)

    def set_dismissed(self, keys: Set[str]) -> None:
        changed_keys, self._dismissed = keys ^ self._dismissed, keys
        for family, results in self._families.items():
            for key in changed_keys & results.by_key.keys():
                self._invalidate_section(family, results.by_key[key][0])

    def count_by_section(self, dismissed: bool) -> dict[Section, int]:
        counts: dict[Section, int] = defaultdict(int)
        for _, section, items in self._list_sections(dismissed):
            counts[section] += len(items)
        return {section: count for section, count in counts.items() if count}

    def find_item(self, key: str, index: int, step: int, dismissed: bool) -> QueuePosition | None:
        """Return the item `step` positions from `key`, or from its former position if closed.

        `index` is the fallback for an unknown `key`. Positions wrap around.
        """
        lists, start = self._list_sections(dismissed), 0
        for family, section, items in lists:
            by_key = self._families[family].by_key
            if (entry := by_key.get(key)) and (entry[0].severity, entry[0].kind) == section:
                offset = bisect_left(items, entry[1], key=lambda item: by_key[item.key][1])
                is_listed = entry[0] in items[offset : offset + 1]
                index = start + offset + (step if is_listed else min(step, 0))
            start += len(items)
        index, preceding_counts = index % (start or 1), dict[Section, int]()
        offset = index
        for _, section, items in lists:
            if offset < len(items):
                return QueuePosition(items[offset], index, preceding_counts.get(section, 0) + offset)
            offset -= len(items)
            preceding_counts[section] = preceding_counts.get(section, 0) + len(items)
        return None

    def collect_targets(self, kind_or_key: str) -> FindingTargets:
        key_matches = [r.by_key[kind_or_key][0] for r in self._families.values() if kind_or_key in r.by_key]
        kind_matches = (items for _, (_, kind), items in self._list_sections(False) if kind == kind_or_key)
        items = key_matches or [item for section_items in kind_matches for item in section_items]
        return FindingTargets(
            {photo_id for item in items for photo_id in item.photos},
            {(item.owner, object_id) for item in items for object_id in item.objects},
        )

    def _list_sections(self, dismissed: bool) -> list[tuple[str, Section, list[QueueItem]]]:
        lists = []
        for family, results in self._families.items():
            for section, items in results.sections.items():
                if (key := (family, section, dismissed)) not in self._list_cache:
                    stale, keys = results.stale, self._dismissed
                    self._list_cache[key] = [
                        item for item in items if (item.key in keys) == dismissed and item not in stale
                    ]
                lists.append((family, section, self._list_cache[key]))
        return sorted(lists, key=lambda entry: get_finding_priority(Finding(entry[1][1], entry[1][0], (), "")))

    def _set_stale(self, family: str, item: QueueItem, photo_id: int, has_changed: bool) -> None:
        stale = self._families[family].stale
        old_ids = stale.pop(item, set())
        if new_ids := old_ids | {photo_id} if has_changed else old_ids - {photo_id}:
            stale[item] = new_ids
        if bool(new_ids) != bool(old_ids):
            self._invalidate_section(family, item)

    def _invalidate_section(self, family: str, item: QueueItem) -> None:
        self.revision += 1
        for dismissed in (False, True):
            self._list_cache.pop((family, (item.severity, item.kind), dismissed), None)
