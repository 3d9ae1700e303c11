"""Three-way merge of one photo: the source and the dataset against their last common state."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from datatools.core.dataset import Provenance, Sample
from datatools.core.errors import FileError, ImageError
from datatools.core.findings import Finding, Severity
from datatools.core.objects import Objects
from datatools.formats.source import ExportDigests
from datatools.formats.yolo.labels import encode_yolo_boxes
from datatools.ingest.options import IngestOptions
from datatools.io.files import hash_bytes, read_bytes
from datatools.merge.decisions import Action, Change, choose_action, classify_change
from datatools.store.external_edits import has_same_aspect_ratio, report_image_changed
from datatools.store.label_files import normalize_rows
from datatools.store.mutations import relabel_photo, replace_image, report_lost_edits

_UNREADABLE_LABEL_KINDS = ("damaged-label", "unreadable-file", "unreadable-row")
_FORMAT_1_DIGEST_LENGTH = 32  # characters; format 1 hashed the written rows, not the source's labels


@dataclass
class PhotoMerger:
    options: IngestOptions
    rules_changed: bool
    boxes_only: bool  # the source's format may omit outlines
    initial_findings: Sequence[Finding]  # from loading the dataset
    findings: list[Finding] = field(default_factory=list)
    repaired_files: set[str] = field(default_factory=set)  # whose `initial_findings` no longer apply

    def __post_init__(self) -> None:
        self._changed_images, self._corrupt_labels = (
            {file for finding in self.initial_findings if finding.kind == kind for file in finding.files}
            for kind in ("picture-changed", "damaged-label")
        )

    def list_unresolved_findings(self) -> list[Finding]:
        remaining = [
            (f, tuple(file for file in f.files if file not in self.repaired_files)) for f in self.initial_findings
        ]
        return [replace_fields(finding, files=files) for finding, files in remaining if files or not finding.files]

    def restore_labels(self, photo: Sample) -> Sample:
        """With --restore, schedule a corrupt label file to be rewritten from the record."""
        if not (self.options.restore and photo.label_file in self._corrupt_labels):
            return photo
        self.repaired_files.add(photo.label_file)
        return replace(photo, rows="", aside="" if photo.aside == "damaged-label" else photo.aside)

    def merge_photo(
        self, existing: Sample, new: Sample, current: Provenance, export: ExportDigests | None
    ) -> Sample | None:
        """Return the merged photo, or None if `new` is a different photo from `existing`."""
        if new.guessed and not (existing.guessed or existing.unlabelled):
            self._report_finding("guess-not-taken", "note", current.file, "the photo keeps its own labels.")
            return existing
        if existing.file in self._changed_images and _is_same_view(existing, new):
            self.repaired_files.add(existing.file)
        base = _find_merge_base(existing, current)
        source_changed, dataset_changed = _detect_label_changes(existing, new, base, current, export)
        image_changed = base is not None and current.image not in (base.image, existing.digest)
        same_view = not image_changed or _is_same_view(existing, new)
        if source_changed and not same_view and not _is_same_photo(existing, new):
            return None
        if existing.gone:
            source_change = classify_change(labels=source_changed, image=image_changed)
            if not self._should_restore(existing, current, choose_action(source=source_change, dataset=Change.DELETED)):
                return existing

        photo = self._merge_image(existing, new, image_changed)
        # Labels are read again after a change of the rules, unless the dataset's have been edited.
        needs_rebuild = base is not None and (self.rules_changed or _is_format_1(base)) and not dataset_changed
        must_compare = source_changed or needs_rebuild or not same_view or existing.unlabelled
        objects = self._merge_objects(photo, new, same_view) if must_compare else None
        action = choose_action(
            source=classify_change(labels=objects is not None, image=image_changed),
            dataset=classify_change(labels=dataset_changed, image=_has_edited_image(existing, base)),
        )
        if action is Action.CONFLICT and self.options.prefer is None:
            self._report_conflict(existing, current)
            return existing
        if action is Action.CONFLICT and self.options.prefer == "dataset":
            return _record_provenance(existing, replace(current, superseded=True, shapes=()))

        if objects is not None:
            if base is None and not (existing.guessed or export):
                message = f"replaces the labels that the same photo had from {existing.source or 'before'}."
                self._report_finding("labels-replaced", "warning", current.file, message)
            photo = self._apply_objects(photo, objects)
            self.repaired_files.add(existing.label_file or existing.file)
        if not (same_view or source_changed):
            self.findings.append(report_image_changed(current.origin))

        if base is None and not source_changed:
            if export:  # An unedited export is no new merge base.
                return photo
            is_in_sync = any(seen.labels == current.labels and not seen.superseded for seen in existing.seen)
        else:
            is_in_sync = source_changed or objects is not None or not (dataset_changed or (base or current).superseded)
        return _advance_merge_base(photo, new, base, replace(current, superseded=not is_in_sync), objects is not None)

    def _should_restore(self, existing: Sample, current: Provenance, action: Action) -> bool:
        if self.options.restore or (action is Action.CONFLICT and self.options.prefer == "source"):
            return True
        if existing.gone == "pruned" and existing.source == current.source:
            return True
        remedy = "To restore it, convert with --restore."
        if action is Action.CONFLICT and self.options.prefer is None:
            message = f"has changed since its photo was removed from the dataset. {remedy}"
            self._report_finding("edit-conflict", "error", current.file, message)
        else:
            message = f"its photo was removed from the dataset, and is not added again. {remedy}"
            self._report_finding("stays-out", "note", current.file, message)
        return False

    def _apply_objects(self, photo: Sample, objects: Objects) -> Sample:
        self.findings += report_lost_edits(photo)
        photo = relabel_photo(photo, objects)
        return replace(photo, aside="") if photo.aside in (*_UNREADABLE_LABEL_KINDS, "unlabelled") else photo

    def _merge_image(self, existing: Sample, new: Sample, image_changed: bool) -> Sample:
        is_lost = existing.gone or existing.aside == "unreadable-image"
        is_lost = is_lost or (self.options.restore and existing.aside in ("absent-image", "size-mismatch"))
        if not (image_changed or is_lost):
            return existing
        photo = replace(existing, path=new.path) if new.digest == existing.digest else replace_image(existing, new)
        if existing.aside in _UNREADABLE_LABEL_KINDS:
            return photo
        if is_lost:
            self.repaired_files.add(existing.file)
            self._report_finding("photo-restored", "note", existing.file or new.origin, "restored from the source.")
        if existing.gone:  # assigned like a new photo, since the dataset may have been split again
            variants = tuple(replace(v, gone="", digest="") for v in photo.variants if v.file)
            photo = replace(photo, gone="", rows="", split=new.split, fold=None, variants=variants)
            photo = photo if existing.file else replace(photo, name=new.name)
        return replace(photo, aside="")

    def _merge_objects(self, existing: Sample, new: Sample, same_view: bool) -> Objects | None:
        """Return the source's objects matched to those of `existing`, or None if they are equal."""
        objects = new.objects.scale_geometry(existing.width / new.width, existing.height / new.height)
        if existing.unlabelled or existing.aside in _UNREADABLE_LABEL_KINDS or existing.guessed != new.guessed:
            return objects
        if objects.compute_digest() == existing.objects.compute_digest():
            return None
        from datatools.core.object_matching import (
            has_same_objects,  # needs NumPy
            reconcile_objects,
        )

        objects = reconcile_objects(existing.objects, objects, boxes_only=self.boxes_only and same_view)
        return None if has_same_objects(existing.objects, objects) else objects

    def _report_conflict(self, existing: Sample, current: Provenance) -> None:
        message = (
            f"was changed in the dataset, and {current.file} has changed too. The"
            " dataset's is kept."
            " Convert with --prefer source to take the source's, or --prefer dataset to keep it."
        )
        self._report_finding("edit-conflict", "error", existing.label_file or existing.file, message)

    def _report_finding(self, kind: str, severity: Severity, file: str, message: str) -> None:
        self.findings.append(Finding(kind, severity, (file,), message))


def _find_merge_base(existing: Sample, current: Provenance) -> Provenance | None:
    """Return the merge base: this source's last provenance, preferably from the same location."""
    from_source = [provenance for provenance in reversed(existing.seen) if provenance.source == current.source]
    same_location = (provenance for provenance in from_source if provenance.place == current.place)
    same_content = (
        provenance
        for provenance in from_source
        if (provenance.labels, provenance.image) == (current.labels, current.image)
    )
    return next(same_location, None) or next(same_content, None) or next(iter(from_source), None)


def _detect_label_changes(
    existing: Sample, new: Sample, base: Provenance | None, current: Provenance, export: ExportDigests | None
) -> tuple[bool, bool]:
    """Return whether the source's labels have changed, and whether the dataset's have."""
    if base is None:
        source_changed = all(provenance.labels != current.labels for provenance in existing.seen)
        # Format 1 recorded only a photo's last source, which may be the corrected one.
        dataset_changed = all(provenance.superseded or _is_format_1(provenance) for provenance in existing.seen)
    elif _is_format_1(base):
        source_changed, dataset_changed = (
            base.labels != hash_bytes(normalize_rows(encode_yolo_boxes(new))),
            base.superseded,
        )
    else:
        source_changed, dataset_changed = base.labels != current.labels, base.superseded
    if export and (base is None or dataset_changed):
        objects_digest = existing.objects.compute_digest()
        if export.objects in (objects_digest, *existing.earlier):
            source_changed, dataset_changed = (
                source_changed and current.labels != export.stated,
                export.objects != objects_digest,
            )
    can_overwrite = existing.guessed or (existing.path and not existing.label_file) or existing.gone
    return source_changed, (
        dataset_changed and not (can_overwrite and source_changed)
    ) or existing.aside in _UNREADABLE_LABEL_KINDS


def _has_edited_image(existing: Sample, base: Provenance | None) -> bool:
    return base is not None and not existing.gone and (existing.digest != base.image or not existing.path)


def _advance_merge_base(
    photo: Sample, new: Sample, base: Provenance | None, current: Provenance, is_relabelled: bool
) -> Sample:
    """Record `current` as the next merge base, unless `base` already says the same."""
    if base and base.labels == current.labels and not is_relabelled:
        current = replace(current, shapes=base.shapes)
    else:
        current = replace(current, shapes=_order_shape_numbers(photo, new, current.shapes))
    is_recorded = base and replace(base, place=current.place, file=current.file) == current
    return photo if is_recorded else _record_provenance(photo, current)


def _order_shape_numbers(photo: Sample, new: Sample, shape_numbers: Sequence[int]) -> tuple[int, ...]:
    """Reorder `shape_numbers`, given per row of `new`, by the object ids of `photo`."""
    ids, new_objects = photo.objects.ids, new.objects
    pairs = {row: row for row in range(len(new_objects))}
    if photo.objects.boxes != new_objects.boxes:
        from datatools.core.object_matching import match_objects  # needs NumPy

        scaled = new_objects.scale_geometry(photo.width / new.width, photo.height / new.height)
        pairs = match_objects(photo.objects, scaled)
    by_id = {ids[pairs[row]]: shape_number for row, shape_number in enumerate(shape_numbers) if row in pairs}
    return tuple(by_id.get(object_id, 0) for object_id in range(1, max(by_id, default=0) + 1))


def _is_format_1(provenance: Provenance) -> bool:
    return len(provenance.labels) == _FORMAT_1_DIGEST_LENGTH


def _record_provenance(photo: Sample, current: Provenance) -> Sample:
    others = (s for s in photo.seen if (s.source, s.place) != (current.source, current.place))
    is_primary_source = photo.source == current.source
    return replace(photo, seen=(*others, current), origin=current.origin if is_primary_source else photo.origin)


def _is_same_view(existing: Sample, new: Sample) -> bool:
    """Return whether one image is a re-encoding of the other, at any scale."""
    from datatools.io.images import is_same_image  # needs OpenCV

    try:
        images = read_bytes(existing.path), read_bytes(new.path)
        return has_same_aspect_ratio(existing, new) and is_same_image(*images, existing.width, existing.height)
    except (FileError, ImageError):
        return False


def _is_same_photo(existing: Sample, new: Sample) -> bool:
    """Tell a rotated or cropped copy from a different photo whose file name a camera reused."""
    from datatools.dedup import find_duplicates

    duplicates = find_duplicates([existing, new]) if existing.path else None
    return bool(duplicates and (duplicates.groups or duplicates.links))
