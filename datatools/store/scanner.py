"""Reconcile a dataset's records with the files on disk, never assuming that a file is unwanted."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import FileError
from datatools.core.findings import Finding, Severity, merge_findings
from datatools.io.file_index import get_stem, normalize_file_name
from datatools.io.files import MAX_TEXT_BYTES, hash_bytes, read_bytes
from datatools.store import external_edits
from datatools.store.filenames import NameAllocator, escape_surrogates, to_label_path
from datatools.store.label_files import hash_rows
from datatools.store.mutations import mark_outdated, rename_photo
from datatools.store.records import has_shared_objects
from datatools.store.state import DatasetState

TimestampedRecord = tuple[Sample, int]  # a record, and when its images were last verified, in ns

_UNCOMPRESSED_SUFFIXES = (".bmp", ".tif", ".tiff")
_FINDING_MESSAGES: dict[str, tuple[Severity, str]] = {
    "absent-image": (
        "warning",
        "is missing, so its photo is excluded and its labels are kept. Restore it, or run:"
        f" {external_edits.RESTORE_COMMAND}. To remove the photo, delete its label file too.",
    ),
    "deleted-photo": (
        "warning",
        "is missing and so is its label file, so the photo counts as deleted. To recover it with"
        f" its labels, restore the image or run: {external_edits.RESTORE_COMMAND}",
    ),
    "absent-variant": ("note", "this variant is missing. `datatools augment` regenerates it."),
    "absent-tile": ("note", "this tile is missing. `datatools tile` regenerates it."),
    "in-no-split": ("warning", "is in no split of data.yaml, so it is excluded. List it there."),
    "missing-label": (
        "warning",
        "has no label file. datatools uses its recorded labels, and the next change to the dataset"
        " writes the file again. If the photo shows no object, save a file with one blank line.",
    ),
    "unlabelled": ("error", "has no label file, so it is excluded. Convert its source again, or save an empty one."),
    "label-without-image": ("warning", "has no image. Restore the image, or delete this file."),
}


class FullScanRequired(Exception):
    """A partial load met a moved file, which only a full scan can locate."""


class Scanner:
    def __init__(self, state: DatasetState, *, is_full_scan: bool) -> None:
        self.state, self.is_full_scan = state, is_full_scan
        self.base = f"{state.root}{os.sep}"
        self.unclaimed_images = state.layout.list_images() if is_full_scan else set()
        self.unclaimed_labels = set(state.layout.list_files("labels", (".txt",)) if is_full_scan else ())
        self.names: list[str] = []

    def iter_photos(self, records: Iterable[TimestampedRecord]) -> Iterator[Sample]:
        """Yield photos at their recorded paths first, so that only moved ones are buffered."""
        displaced = []
        for record, verified_ns in records:
            family = (record, *record.variants)
            self.names += (image.name for image in family)
            files = [self._claim_file(image) for image in family]
            if all(files):
                yield self._scan_photo(record, files, verified_ns)
            else:
                displaced.append((record, files, verified_ns))
        self._find_moved([(record, files) for record, files, _ in displaced])
        names = NameAllocator(self.names if displaced or self.unclaimed_images else ())
        for record, files, verified_ns in displaced:
            if files[0] and get_stem(files[0]) not in names:
                record = rename_photo(record, names.allocate_name(get_stem(files[0])))
            yield self._scan_photo(record, files, verified_ns)
        yield from self._import_untracked(names)
        for file in sorted(self.unclaimed_labels):
            self._report_finding("label-without-image", file)
        self.state.untracked_files = self.unclaimed_images | self.unclaimed_labels
        self.state.findings[:] = merge_findings(self.state.findings)

    def _claim_file(self, image: Sample) -> str:
        """Claim and return the recorded file of `image`, or return "" if it is not there."""
        if image.file in self.unclaimed_images and (image.variant or not image.gone):
            self.unclaimed_images.remove(image.file)
            return image.file
        if self.is_full_scan or image.gone or not image.digest:
            return ""
        if not (self.state.layout.find_split(image.file) and os.path.isfile(self.base + image.file)):
            raise FullScanRequired
        return image.file

    def _find_moved(self, families: list[tuple[Sample, list[str]]]) -> None:
        """Match by name and digest, then by digest, then (except deleted images) by name."""
        missing = [
            (image, files, index)
            for record, files in families
            for index, image in enumerate((record, *record.variants))
            if not files[index]
        ]
        if sys.getfilesystemencoding() != "utf-8" and not all(i.file.isascii() for i, *_ in missing):
            reason = "has file names that this locale cannot encode. Set PYTHONUTF8=1."
            raise FileError(self.state.root, reason)
        sizes = {image.size for image, *_ in missing}
        digests = {file: self._hash_candidate(file, sizes) for file in sorted(self.unclaimed_images) if missing}
        for by_name, by_digest in ((True, True), (False, True), (True, False)):
            files_by_key = defaultdict(list)
            for file in reversed(digests):
                if file in self.unclaimed_images:
                    files_by_key[by_name and normalize_file_name(get_stem(file)), by_digest and digests[file]].append(
                        file
                    )
            for image, files, index in missing:
                key = (by_name and normalize_file_name(get_stem(image.file)), by_digest and (image.digest or "-"))
                if not files[index] and (by_digest or not image.gone) and (candidates := files_by_key.get(key)):
                    files[index] = candidates.pop()
                    self.unclaimed_images.remove(files[index])

    def _hash_candidate(self, file: str, sizes: set[int]) -> str:
        with suppress(FileError, OSError):
            if os.path.getsize(self.base + file) in sizes:
                return hash_bytes(read_bytes(self.base + file))
        return ""

    def _scan_photo(self, record: Sample, files: list[str], verified_ns: int) -> Sample:
        variants = []
        for stored, file in zip(record.variants, files[1:], strict=True):
            objects = record.objects if has_shared_objects(stored) else stored.objects
            variant = replace(stored, objects=objects, id=record.id, origin=record.origin, source=record.source)
            variants.append(self._scan_sample(variant, file, verified_ns, bool(files[0])))
        return self._scan_sample(replace(record, variants=tuple(variants)), files[0], verified_ns, True)

    def _scan_sample(self, image: Sample, file: str, verified_ns: int, report_missing: bool) -> Sample:
        """Reconcile `image` with `file` ("" if missing, a finding only if `report_missing`)."""
        label_file, text = self._read_label_file(image, file)
        if image.gone and text is not None and self._has_stale_class_ids(image, text):
            text, image = None, replace(image, rows="")
        if not file:
            image = self._handle_missing_image(replace(image, label_file=label_file), report_missing)
        else:
            if file != image.file:
                self.state.edited_files.add(image.file)
            split = self.state.layout.find_split(file)
            image = replace(
                image, path=self.base + file, file=file, label_file=label_file, split=split or image.split, gone=""
            )
            if not split:
                self._report_finding("in-no-split", file)
                return replace(image, aside="in-no-split")
            image = self._verify_image(image, verified_ns)
        if text is None:
            return self._handle_missing_label(image) if file and not label_file else image
        is_as_recorded = hash_rows(text) == image.rows
        if is_as_recorded and len(self.state.names) >= len(self.state.manifest.names):
            return image
        if not is_as_recorded:
            self.state.edited_files.add(label_file)
        if image.gone or (image.variant and not image.digest):
            return image
        edited, findings = external_edits.reconcile_labels(image, text, self.state.names)
        if not (edited.unlabelled or edited.objects is image.objects):
            changed = external_edits.report_image_changed(file)
            if self.state.findings[-1:] == [changed]:
                self.state.findings.pop()
        self.state.findings += findings
        return edited

    def _has_stale_class_ids(self, image: Sample, text: bytes) -> bool:
        """Return whether class ids were renumbered while this label file was missing."""
        file_class_ids = [row.split()[0] for row in text.splitlines() if row.strip()]
        is_as_recorded = hash_rows(text) == image.rows
        return is_as_recorded and file_class_ids != [b"%d" % n for n in image.objects.classes]

    def _read_label_file(self, image: Sample, file: str) -> tuple[str, bytes | None]:
        """Return the label file's path and bytes, trying the old path too for a moved image."""
        candidates = [to_label_path(file)] if file else []
        if image.file not in ("", file) and not os.path.exists(self.base + image.file):
            candidates.append(to_label_path(image.file))
        for label_path in candidates:
            try:
                text = read_bytes(self.base + label_path, MAX_TEXT_BYTES)
            except FileError as error:
                if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
                    continue
                raise
            self.unclaimed_labels.discard(label_path)
            return label_path, text
        return "", None

    def _handle_missing_image(self, image: Sample, report_missing: bool) -> Sample:
        if image.gone and (image.variant or not image.label_file):
            return image
        if image.variant and not image.digest:
            return mark_outdated(image)
        self.state.edited_files.add(image.file)
        if image.label_file and not image.variant:
            self._report_finding("absent-image", image.file)
            return replace(image, aside="absent-image", gone="")
        if report_missing:
            variant_kind = "absent-tile" if image.is_tile else "absent-variant"
            self._report_finding(variant_kind if image.variant else "deleted-photo", image.file)
        return replace(image, gone="deleted")

    def _verify_image(self, image: Sample, verified_ns: int) -> Sample:
        if not image.digest:
            return mark_outdated(image)
        status = os.stat(image.path)
        # Uncompressed images often have equal sizes and a move preserves mtime, so check ctime too.
        moved_at = status.st_ctime_ns if image.file.lower().endswith(_UNCOMPRESSED_SUFFIXES) else 0
        if status.st_size == image.size and max(status.st_mtime_ns, moved_at) <= verified_ns:
            return image
        reconciled, findings = external_edits.reconcile_image(image)
        if reconciled is not image:
            self.state.edited_files.add(image.file)
        self.state.findings += findings
        return reconciled

    def _handle_missing_label(self, image: Sample) -> Sample:
        if image.unlabelled:
            self._report_finding("unlabelled", image.file)
            return replace(image, aside="unlabelled")
        if not image.variant:
            self._report_finding("missing-label", image.file)
        return replace(image, rows="", typed=image.typed if image.variant else None)

    def _import_untracked(self, names: NameAllocator) -> Iterator[Sample]:
        """Yield a new photo for each untracked image that has a label file."""
        ids, layout = count(self.state.manifest.photos + 1), self.state.layout
        for file in sorted(self.unclaimed_images):
            try:
                if not layout.find_split(file):
                    raise FileError(file, "is in no split of data.yaml. List it, or move it away.")
                if escape_surrogates(file) != file:
                    raise FileError(file, "has a name that is not Unicode. Rename it.")
                label_file = to_label_path(file)
                is_claimed = label_file.startswith("labels/") and label_file not in self.unclaimed_labels
                if is_claimed or not os.path.isfile(self.base + label_file):
                    raise FileError(file, "has no label file of its own. Add one, or move it away.")
                photo = external_edits.build_external_sample(self.base + file, read_bytes(self.base + file))
            except FileError as error:
                message = f"is not part of the dataset: it {error.reason}"
                self.state.findings.append(Finding("stray-image", "warning", (file,), message))
                continue
            self.unclaimed_images.remove(file)
            layout.check_symlink_escape(file)
            origin = layout.strip_split_directory(file)
            is_taken = get_stem(file) in names
            name = names.allocate_name(os.path.splitext(origin)[0] if is_taken else get_stem(file))
            photo = replace(photo, name=name, id=next(ids), file=file, origin=origin, unlabelled=True)
            yield self._scan_sample(photo, file, sys.maxsize, True)

    def _report_finding(self, kind: str, file: str) -> None:
        severity, message = _FINDING_MESSAGES[kind]
        self.state.findings.append(Finding(kind, severity, (file,), message))
