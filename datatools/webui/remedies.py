"""Convert check issues to queue items, each with its remedy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from datatools.checks.duplicate_ranking import DuplicateRanker, select_redundant_row
from datatools.checks.issues import Issue
from datatools.checks.registry import DUPLICATE_KINDS, IMAGE_QUALITY_KINDS
from datatools.core.dataset import Sample
from datatools.core.geometry import build_region, region_to_outline
from datatools.core.settings import Settings
from datatools.webui.queue_item import QueueItem

_MAX_LISTED_FILES = 6

# The action of "accept" for each finding kind; static/remedies.js builds the change from it.
_REMEDIES = {
    **dict.fromkeys(DUPLICATE_KINDS, "keep-photo"),
    **dict.fromkeys(IMAGE_QUALITY_KINDS, "drop-photo"),
    **dict.fromkeys(("tiny-box", "likely-spurious-label"), "drop-object"),
    # These usually need correction rather than deletion, so they have no accept action.
    **dict.fromkeys(("thin-box", "size-outlier", "sparse-polygon"), "doubt-object"),
    **dict.fromkeys(("near-identical-boxes", "conflicting-classes"), "keep-object"),
    "likely-wrong-class": "reclass",
    "likely-missing-label": "add",
    "similar-class-names": "merge-classes",
}


class QueueItemBuilder:
    def __init__(self, photos: Iterable[Sample], settings: Settings) -> None:
        """`photos` includes the excluded photos."""
        self._photos = {photo.id: photo for photo in photos if not photo.gone}
        self._settings = settings

    @cached_property
    def _ranking(self) -> DuplicateRanker:
        return DuplicateRanker([p for p in self._photos.values() if p.usable], self._settings)

    @cached_property
    def _photo_ids_by_file(self) -> Mapping[str, int]:
        return {file: p.id for p in self._photos.values() for file in (p.file, p.label_file)}

    def build_items(self, issues: Iterable[Issue]) -> Iterator[QueueItem]:
        return map(self._build_item, issues)

    def _build_item(self, issue: Issue) -> QueueItem:
        finding = issue.to_keyed_finding()
        files = () if issue.classes else finding.files
        photo_ids = finding.photos or (self._photo_ids_by_file.get(file, 0) for file in files)
        photos = [self._photos[photo_id] for photo_id in dict.fromkeys(photo_ids) if photo_id]
        owner, objects = finding.photos[0] if finding.photos else 0, finding.objects
        remedy = _select_remedy(issue, photos)
        best_index = 0
        if finding.kind == "copies-disagree":  # its message refers to the photos by order
            best_index = photos.index(self._ranking.rank_duplicates(photos)[0])
        elif remedy == "keep-photo":
            photos = self._ranking.rank_duplicates(photos)
        elif remedy == "keep-object" and select_redundant_row(issue) == issue.rows[0]:
            objects = objects[::-1]
        item = QueueItem(
            finding.key,
            finding.kind,
            finding.severity,
            finding.message,
            finding.files[:_MAX_LISTED_FILES],
            max(len(finding.files) - _MAX_LISTED_FILES, 0),
            str(finding.origins[0]) if len(finding.origins) == 1 else "",
            remedy,
            tuple(issue.classes),
            tuple(photo.id for photo in photos),
            best_index,
            owner,
            objects,
            issue.predicted,
            issue.outline and region_to_outline(build_region(issue.outline.bounds(), issue.outline)),
        )
        item.evidence = tuple(map(item.hash_evidence, photos))
        return item


def _select_remedy(issue: Issue, photos: Sequence[Sample]) -> str:
    """An issue in a derived image has no remedy, since the original photo may be correct."""
    remedy = _REMEDIES.get(issue.finding.kind, "")
    if remedy == "keep-photo":
        return remedy if len(photos) > 1 else ""
    if remedy == "drop-photo":
        return remedy if len(issue.photos) == 1 else ""
    return remedy if issue.photos or not issue.samples else ""
