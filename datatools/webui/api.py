"""The request handlers of the JSON API. Each takes the decoded request as a Struct."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np

from datatools.checks.registry import get_kind_title
from datatools.core.errors import DatatoolsError
from datatools.editing.commit import ChangeSet, CommitResult
from datatools.editing.operations import EditConflictError
from datatools.io.files import hash_bytes_64
from datatools.report.charts import COLOURS
from datatools.store.filenames import escape_surrogates
from datatools.webui.index import Filter, FindingTargets
from datatools.webui.queue_item import QueueItem
from datatools.webui.serializers import Json, serialize_photo
from datatools.webui.workspace import Workspace

if TYPE_CHECKING:
    from datatools.webui.prelabels import Prelabel, PrelabelDirectory

_MAX_DISPLAYED_PHOTOS = 12  # per finding, unless the user must choose among its photos
_SEARCH_TIMEOUT_SECONDS = 2.0
_EXAMPLES_PER_CLASS = 12

_NonNegativeInt = Annotated[int, msgspec.Meta(ge=0, le=1 << 53)]


class EmptyRequest(msgspec.Struct):
    pass


class FindingRequest(msgspec.Struct):
    key: str = ""
    index: _NonNegativeInt = 0
    step: int = 0
    dismissed: bool = False


class GridRequest(Filter, frozen=True):
    of: Literal["photos", "objects"] = "photos"
    start: _NonNegativeInt = 0
    length: Annotated[int, msgspec.Meta(ge=1, le=500)] = 60


class PhotoRequest(Filter, frozen=True):
    photo: _NonNegativeInt = 0
    step: Literal[-1, 0, 1] = 0


class IdRequest(msgspec.Struct):
    number: _NonNegativeInt


class AcceptRequest(msgspec.Struct):
    changes: list[ChangeSet]


class RenameRequest(msgspec.Struct):
    rename: dict[str, str]


class ApiHandlers:
    def __init__(self, workspace: Workspace, prelabels: PrelabelDirectory | None) -> None:
        self._workspace, self._prelabels = workspace, prelabels
        self._cached_status: Json = {}

    def get_status(self, _: EmptyRequest) -> Json:
        """Return the cached status if a long commit holds the lock."""
        if self._workspace.lock.acquire(timeout=0.3 if self._cached_status else -1):
            try:
                self._cached_status = self._build_status()
            finally:
                self._workspace.lock.release()
        return self._cached_status

    def _build_status(self) -> Json:
        workspace, error_message, is_locked = self._workspace, "", False
        try:
            if not (is_locked := workspace.is_locked()):
                workspace.sync_with_disk()
        except (DatatoolsError, OSError) as error:
            error_message = escape_surrogates(str(error))
        progress = workspace.check_runner.progress
        return {
            "dataset": hash_bytes_64(escape_surrogates(str(workspace.root)).encode()),
            "name": escape_surrogates(workspace.root.name),
            "prelabels": self._prelabels and escape_surrogates(self._prelabels.path.name),
            "classes": workspace.names,
            "colours": COLOURS,
            "facets": workspace.index.count_facets(),
            "indexed": workspace.index.is_complete,
            "held": is_locked,
            "problem": error_message,
            "checks": asdict(progress) | {"problem": escape_surrogates(progress.problem)},
            **self._serialize_sections(),
            "revision": workspace.revision,
            "queueRevision": workspace.queue.revision,
            "catalogueRevision": workspace.index.revision,
        }

    def _serialize_sections(self) -> Json:
        return {
            name: [
                {"severity": severity, "kind": kind, "title": get_kind_title(kind), "count": count}
                for (severity, kind), count in self._workspace.queue.count_by_section(dismissed).items()
            ]
            for name, dismissed in (("sections", False), ("dismissed", True))
        }

    def get_finding(self, request: FindingRequest) -> Json:
        with self._workspace.lock:
            finding = self._find_valid_finding(request)
            return {"finding": finding, **self._serialize_sections()}

    def _find_valid_finding(self, request: FindingRequest) -> Json | None:
        """Skip the findings that turn out to be stale once their photos are read."""
        workspace = self._workspace
        workspace.sync_with_disk()
        deadline = time.monotonic() + _SEARCH_TIMEOUT_SECONDS
        while position := workspace.queue.find_item(request.key, request.index, request.step, request.dismissed):
            item, revision = position.item, workspace.queue.revision
            ids = item.photos if item.remedy == "keep-photo" else item.photos[:_MAX_DISPLAYED_PHOTOS]
            photos = workspace.read_photos(ids)
            if len(photos) < len(ids) or not set(item.classes) <= set(workspace.names):
                workspace.queue.close_item(item)
            if workspace.queue.revision == revision:
                serialized_photos = [serialize_photo(photos[n], workspace.names, item.objects) for n in ids]
                details = {"index": position.index, "inSection": position.section_index, "photos": serialized_photos}
                class_names = () if item.photos else item.classes
                return _serialize_item(item) | details | {"examples": [*map(self._describe_class, class_names)]}
            if time.monotonic() > deadline:  # many are stale, as after a split; a rerun follows
                break
        return None

    def _describe_class(self, label: str) -> Json:
        examples = self.get_grid_page(GridRequest(label=label, of="objects", length=_EXAMPLES_PER_CLASS))
        return {
            "label": label,
            "splits": self._workspace.index.count_class_by_split(self._workspace.names.index(label)),
        } | examples

    def get_grid_page(self, request: GridRequest) -> Json:
        workspace, page = self._workspace, range(request.start, request.start + request.length)
        with workspace.lock:
            targets = self._prepare_query(request)
            if request.of == "photos":
                ids = workspace.index.find_photos(request, workspace.names, targets)
                total, pairs = len(ids), [(n, 0) for n in ids[page.start : page.stop].tolist()]
            else:
                total, pairs = workspace.index.find_objects(request, workspace.names, targets, page)
            photos, names = (workspace.read_photos({photo_id for photo_id, _ in pairs}), workspace.names)
        # A label file may have been edited externally since it was indexed.
        pairs = [
            (photo_id, object_id)
            for photo_id, object_id in pairs
            if photo_id in photos and photos[photo_id].usable and object_id in (0, *photos[photo_id].objects.ids)
        ]
        serialized_photos = {
            photo_id: serialize_photo(photos[photo_id], names, {object_id for n, object_id in pairs if n == photo_id})
            for photo_id in dict(pairs)
        }
        items = [{"photo": photo_id, "object": object_id} for photo_id, object_id in pairs]
        return {"total": total, "items": items, "photos": serialized_photos}

    def get_photo(self, request: PhotoRequest) -> Json:
        """Return the photo, or with `step` the previous or next one that matches the filter."""
        workspace = self._workspace
        with workspace.lock:
            ids = workspace.index.find_photos(request, workspace.names, self._prepare_query(request))
            photo_id = request.photo
            if request.step and len(ids):
                insertion_index = np.searchsorted(ids, photo_id, "right" if request.step > 0 else "left")
                photo_id = int(ids[(insertion_index - (request.step < 0)) % len(ids)])
            if not (photo := workspace.read_photos([photo_id]).get(photo_id)):
                raise EditConflictError(f"The dataset has no photo with id {photo_id}.")
            index = int(np.searchsorted(ids, photo_id))
            position = index + 1 if photo_id in ids[index : index + 1] else 0
            return {"photo": serialize_photo(photo, workspace.names, None), "place": position, "total": len(ids)}

    def _prepare_query(self, query: Filter) -> FindingTargets | None:
        self._workspace.sync_with_disk()
        self._workspace.index.refresh_blocks(0)
        return self._workspace.queue.collect_targets(query.finding) if query.finding else None

    def list_prelabels(self, _: EmptyRequest) -> Json:
        directory = self._require_prelabels()
        labelled_digests = self._workspace.index.filter_labelled({g.photo.digest for g in directory.by_id.values()})

        def get_state(prelabel: Prelabel) -> str:
            if prelabel.photo.digest in labelled_digests:
                return "accepted"
            return "rejected" if prelabel.key in self._workspace.dismissed else "waiting"

        return {
            "photos": [{"id": n, "state": get_state(prelabel)} for n, prelabel in directory.by_id.items()],
            "problems": [escape_surrogates(finding.format_line(1)) for finding in directory.findings],
        }

    def get_prelabel(self, request: IdRequest) -> Json:
        """Takes no lock, so the next photo can load while the previous one is imported."""
        prelabel = self._require_prelabels().reload_prelabel(request.number)
        return {"photo": serialize_photo(prelabel.photo, prelabel.names, None, "prelabels"), "key": prelabel.key}

    def apply_change(self, change: ChangeSet) -> Json:
        with self._workspace.lock:
            return _serialize_commit(self._workspace.apply_change(change))

    def accept_prelabels(self, request: AcceptRequest) -> Json:
        directory, errors = self._require_prelabels(), {}

        def import_prelabels() -> CommitResult:
            committed, reasons = directory.accept_prelabels([c for c in request.changes if c.edits])
            errors.update({photo_id: escape_surrogates(reason) for photo_id, reason in reasons.items()})
            return committed

        with self._workspace.lock:
            return _serialize_commit(self._workspace.run_commit(import_prelabels)) | {"refused": errors}

    def rename_classes(self, request: RenameRequest) -> Json:
        with self._workspace.lock:
            return _serialize_commit(self._workspace.rename_classes(request.rename))

    def undo_commit(self, request: IdRequest) -> Json:
        with self._workspace.lock:
            return _serialize_commit(self._workspace.undo_commit(request.number))

    def restart_checks(self, _: EmptyRequest) -> Json:
        with self._workspace.lock:
            self._workspace.check_runner.restart_checks()
        return {}

    def _require_prelabels(self) -> PrelabelDirectory:
        if self._prelabels is None:
            raise EditConflictError("This page has no pre-labels. Run: datatools review DIRECTORY")
        return self._prelabels


def _serialize_item(item: QueueItem) -> Json:
    return msgspec.structs.asdict(item) | {
        "title": get_kind_title(item.kind),
        "message": escape_surrogates(item.message),
        "files": list(map(escape_surrogates, item.files)),
        "photoCount": len(item.photos),
        "evidence": None,
        # An unusable photo must be repaired or dropped. A leak may be a false positive.
        "canDismiss": item.severity != "error" or item.kind == "leak",
    }


def _serialize_commit(committed: CommitResult) -> Json:
    messages = [escape_surrogates(f.format_line(1)) for f in committed.findings if f.severity != "note"]
    return {"number": committed.number, "summary": committed.summary, "remarks": messages}
