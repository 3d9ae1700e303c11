"""Read a format 1 dataset as records. The next commit stores them as format 2.

Format 1 stored no objects, only each photo's outlines with their original boxes. The objects are
therefore parsed from the label files, and matched to the outlines by IoU.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

import msgspec
import numpy as np
from msgspec.structs import replace

from datatools.core.dataset import SPLITS, UNSPLIT, FileName, Provenance, Sample, SideLength, Variant
from datatools.core.errors import FileError
from datatools.core.findings import Finding
from datatools.core.object_matching import reconcile_objects
from datatools.core.objects import NO_OBJECTS, Objects
from datatools.core.outlines import BOX_TOLERANCE_PIXELS, Box, Outline
from datatools.core.settings import Settings, SourceSettings
from datatools.formats.shape_validation import ShapeRules, validate_shapes
from datatools.formats.yolo.labels import encode_yolo_boxes, parse_yolo_rows
from datatools.io.file_index import MANIFEST_NAME, get_base_name, get_stem, normalize_file_name
from datatools.io.files import MAX_TEXT_BYTES, hash_bytes, read_bytes, read_json
from datatools.store.filenames import build_image_path, to_label_path
from datatools.store.label_files import hash_rows, normalize_rows
from datatools.store.manifest import Manifest
from datatools.store.scanner import TimestampedRecord
from datatools.store.state import DatasetState


class _Settings(Settings, frozen=True):
    renames: dict[str, str] = msgspec.field(default_factory=dict)
    merge_groups: bool = False


class _Record(msgspec.Struct, gc=False):
    name: FileName
    suffix: Annotated[str, msgspec.Meta(pattern=r"^\.\w+$")]
    width: SideLength
    height: SideLength
    digest: str
    size: int
    provenance: Provenance | None = None  # `labels` hashes the written rows, not the source
    variant: Variant | None = None
    parent_image: str = ""  # digests of a variant's photo when the variant was last updated
    parent_labels: str = ""
    fold: int | None = None


class _Manifest(msgspec.Struct):
    names: tuple[str, ...] = ()
    settings: _Settings = _Settings()
    images: list[_Record] = []
    deleted: list[Provenance] = []


def read_format1(state: DatasetState) -> Iterator[TimestampedRecord]:
    """Set `state.manifest` immediately, and return a lazy iterator over the records."""
    old_manifest = read_json(state.root / MANIFEST_NAME, _Manifest)
    photos = [record for record in old_manifest.images if not record.variant]
    provenances = [*(photo.provenance for photo in photos if photo.provenance), *old_manifest.deleted]
    rules = SourceSettings(old_manifest.settings.renames, old_manifest.settings.merge_groups)
    shared_settings = {name: getattr(old_manifest.settings, name) for name in Settings.__struct_fields__}
    settings = replace(Settings(**shared_settings), sources={provenance.source: rules for provenance in provenances})
    state.manifest = Manifest(1, old_manifest.names, settings, len(photos) + len(old_manifest.deleted))
    return _Format1Reader(state, old_manifest).iter_records(photos)


class _Format1Reader:
    def __init__(self, state: DatasetState, old_manifest: _Manifest) -> None:
        self.state, self.old_manifest = state, old_manifest
        self.labels: dict[str, list[str]] = defaultdict(list)
        for file in state.layout.list_files("labels", (".txt",)):
            self.labels[normalize_file_name(get_stem(file))].append(file)
        self.parse_cached = lru_cache(maxsize=1)(self._parse_labels)  # variants mostly repeat their photo's rows
        self.images = {
            normalize_file_name(get_base_name(file)): file for file in sorted(state.layout.list_images())[::-1]
        }
        self.outlines = {normalize_file_name(get_stem(f)): f for f in state.layout.list_files("outlines", (".json",))}

    def iter_records(self, photos: list[_Record]) -> Iterator[TimestampedRecord]:
        verified_ns = os.stat(self.state.root / MANIFEST_NAME).st_mtime_ns
        variants = defaultdict(list)
        for record in self.old_manifest.images:
            if record.variant:
                variants[record.variant.parent].append(record)
        for photo_id, record in enumerate(photos, 1):
            photo, label_digest = self._read_sample(record, self._read_outlines(record))
            provenance = record.provenance and replace(
                record.provenance, superseded=label_digest not in ("", record.provenance.labels)
            )
            if provenance and provenance.superseded and not photo.unlabelled and not len(photo.objects):
                message = "is empty, so the photo is a background. If that is wrong, delete it."
                file = to_label_path(photo.file)
                self.state.findings.append(Finding("labels-edited", "warning", (file,), message))
            photo = replace(
                photo,
                id=photo_id,
                fold=record.fold,
                origin=provenance.origin if provenance else record.name + record.suffix,
                source=provenance.source if provenance else "",
                seen=(provenance,) if provenance else (),
                variants=self._read_variants(variants[record.name], photo, label_digest),
            )
            yield photo, verified_ns
        for photo_id, provenance in enumerate(self.old_manifest.deleted, len(photos) + 1):
            deleted = Sample(f".deleted-{photo_id}", 1, 1, id=photo_id, unlabelled=True, gone="deleted")
            yield (
                replace(deleted, origin=provenance.origin, source=provenance.source, seen=(provenance,)),
                verified_ns,
            )

    def _read_outlines(self, record: _Record) -> Objects:
        if not (file := self.outlines.get(normalize_file_name(record.name))):
            return NO_OBJECTS
        self.state.obsolete_files.append(file)
        outlined = read_json(self.state.root / file, list[tuple[Box, Outline]])
        return Objects.from_boxes([b for b, _ in outlined], [0] * len(outlined), outlines=[o for _, o in outlined])

    def _read_sample(self, record: _Record, outlined: Objects) -> tuple[Sample, str]:
        """Return the sample and the format 1 digest of its label file ("" if that is invalid)."""
        labels = self.labels.get(normalize_file_name(record.name), [])
        candidates = [build_image_path(split, record.name, record.suffix) for split in (*SPLITS, UNSPLIT)]
        labelled = [file for file in candidates if to_label_path(file) in labels]
        existing = self.images.get(normalize_file_name(record.name + record.suffix))
        file = next((f for f in labelled if f == existing), labelled[0] if labelled else existing or candidates[-1])
        image = Sample(
            record.name,
            record.width,
            record.height,
            outlined,
            file=file,
            split=self.state.layout.find_split(file) or UNSPLIT,
            digest=record.digest,
            size=record.size,
            variant=record.variant,
            unlabelled=True,
        )
        with suppress(FileError, UnicodeDecodeError):  # the scanner reports these
            text = read_bytes(self.state.root / to_label_path(file), MAX_TEXT_BYTES)
            if parsed := self.parse_cached(text, record.width, record.height):
                rows, edited_text = parsed
                objects, label_digest = _attach_outlines(rows, outlined), hash_rows(text)
                image = replace(image, objects=objects, unlabelled=False, rows=label_digest, typed=edited_text)
                return image, hash_bytes(normalize_rows(text))
        return image, ""

    def _parse_labels(self, text: bytes, width: int, height: int) -> tuple[Objects, str | None] | None:
        """Return the objects and, if it was edited externally, the text. None for invalid rows."""
        shapes = parse_yolo_rows(text.decode("utf-8-sig"), self.state.names)
        validated = validate_shapes("", shapes, (width, height), ShapeRules(), normalised=True)
        if validated.is_excluded:
            return None
        rows = validated.to_objects({name: n for n, name in enumerate(self.state.names)})
        is_generated = normalize_rows(text) == normalize_rows(encode_yolo_boxes(Sample("rows", width, height, rows)))
        return rows, None if is_generated else text.decode()

    def _read_variants(self, records: list[_Record], photo: Sample, photo_label_digest: str) -> tuple[Sample, ...]:
        """Add tombstones for externally deleted variants, of which format 1 kept no record."""
        variants = [self._read_variant(record, photo, photo_label_digest) for record in records]
        settings = self.old_manifest.settings.augment
        numbers = set(range(1, settings.factor) if settings and records else ())
        for number in sorted(numbers - {r.variant.number for r in records if r.variant}):
            variant = Variant(photo.name, "", number=number)
            variants.append(Sample(f".{photo.name}-{number}", 1, 1, variant=variant, gone="deleted"))
        return tuple(variants)

    def _read_variant(self, record: _Record, photo: Sample, photo_label_digest: str) -> Sample:
        variant, label_digest = self._read_sample(record, NO_OBJECTS)
        is_stale = record.parent_labels != photo_label_digest
        if record.parent_image != photo.digest or (variant.moves_boxes and (is_stale or not label_digest)):
            return replace(variant, digest="", typed=None, unlabelled=False)
        if variant.moves_boxes:
            return replace(variant, typed=None)
        if is_stale or not label_digest:
            return replace(variant, rows="", typed=None, unlabelled=False)
        return replace(
            variant,
            typed=None if label_digest == photo_label_digest else variant.typed or encode_yolo_boxes(variant).decode(),
        )


def _attach_outlines(rows: Objects, outlined: Objects) -> Objects:
    if not (len(outlined) and len(rows)):
        return rows
    if len(outlined) == len(rows) and np.abs(outlined.xyxy - rows.xyxy).max() <= BOX_TOLERANCE_PIXELS:
        return replace(rows, boxes=outlined.boxes, drawn=outlined.drawn)
    outlined = _rescale_outlines(outlined, rows)
    # Format 1 outlines have no class, so matching ignores classes.
    matched = reconcile_objects(outlined, rows.remap_classes([0] * (max(rows.classes) + 1)), boxes_only=True)
    return replace(matched, classes=rows.classes, numbers=None)


def _rescale_outlines(outlined: Objects, rows: Objects) -> Objects:
    """Estimate and apply the image's resize factor, since format 1 did not rescale outlines."""
    scales = [(1.0, 1.0), *(rows.xyxy[:, 2:] / outlined.xyxy[0, 2:]).tolist()]

    def count_matches(scale: tuple[float, float]) -> int:
        if abs(scale[0] / scale[1] - 1) > 0.02:
            return 0
        distances = np.abs((outlined.xyxy[:50] * np.tile(scale, 2))[:, None] - rows.xyxy).max(axis=2)
        return int((distances.min(axis=1) <= 2 * BOX_TOLERANCE_PIXELS).sum())

    return outlined.scale_geometry(*max(scales, key=count_matches))
