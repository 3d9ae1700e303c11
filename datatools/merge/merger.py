"""Add a source's new photos to a dataset, and update the existing ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from datatools.core.dataset import Provenance, Sample, crop_objects_to_variants
from datatools.core.findings import Finding, Severity, merge_findings
from datatools.formats.yolo.labels import encode_yolo_boxes
from datatools.ingest.in_place_names import assign_class_ids, assign_names
from datatools.ingest.pipeline import Ingestion
from datatools.ingest.sample_builder import SampleResult
from datatools.io.file_index import get_stem
from datatools.merge.sample_matching import match_photos
from datatools.merge.source_identity import SourceIdentity
from datatools.merge.three_way import PhotoMerger
from datatools.store.filenames import escape_surrogates
from datatools.store.transaction import Transaction

Incoming = tuple[SampleResult, Sample]


@dataclass
class SourceMerger:
    """Mutates `photos` in place, and clears `SampleResult.photo` for each rejected photo."""

    transaction: Transaction
    photos: list[Sample]
    identity: SourceIdentity
    photo_merger: PhotoMerger
    imported: dict[int, list[SampleResult]] = field(default_factory=dict)  # by photo id, with its variants
    findings: list[Finding] = field(default_factory=list)

    def merge_photos(self, ingestion: Ingestion, names: Sequence[str]) -> None:
        ids = {name: index for index, name in enumerate(names)}
        incoming = [(r, assign_class_ids(r, photo, ids)) for r, photo in ingestion.list_photos()]
        parents = {get_stem(result.path) for result, photo in incoming if not photo.variant}
        originals: list[Incoming] = []
        variants: dict[str, list[Incoming]] = defaultdict(list)
        for result, photo in incoming:
            is_variant = photo.variant and photo.variant.parent in parents
            (variants[photo.photo] if is_variant else originals).append((result, photo))

        matches = match_photos(self.photos, [photo for _, photo in originals], self.identity.name)
        image_digests = {i.digest for photo in self.photos for i in (photo, *photo.variants)}
        additions: list[Incoming] = []
        for index, (result, photo) in enumerate(originals):
            family = [(result, photo), *variants.pop(get_stem(result.path), ())]
            if index in matches and self._update_photo(matches[index], family):
                continue
            if photo.guessed and photo.digest in image_digests:
                message = "the dataset already has this image, so the predictions are skipped."
                self._report_finding("guess-not-taken", "note", [result.file], message)
                _reject_results([result for result, _ in family])
            else:
                additions += family
        existing_count = len(self.photos)
        self._add_photos(additions)
        self.photos[existing_count:] = map(_sync_tile_objects, self.photos[existing_count:])
        self.findings = merge_findings([*self.findings, *self.photo_merger.findings])

    def _build_provenance(self, result: SampleResult, photo: Sample) -> Provenance:
        name, location_index, file = (self.identity.name, self.identity.location_index, escape_surrogates(result.file))
        return Provenance(
            name, file, photo.origin, photo.digest, result.digest, location_index, shapes=result.shape_numbers
        )

    def _update_photo(self, index: int, family: list[Incoming]) -> bool:
        (result, new), existing = family[0], self.photos[index]
        photo = self.photo_merger.merge_photo(existing, new, self._build_provenance(result, new), result.exported)
        if photo is None:
            message = "is a different photo with a previously used name, so the dataset has both."
            self._report_finding("name-used-again", "warning", [new.origin], message)
            return False
        self.photos[index] = photo
        results = [result for result, _ in family]
        if photo.gone or (new.guessed and not photo.guessed):
            _reject_results(results)
        else:
            self.imported[photo.id] = results
        edited = [r.file for r in results[1:] if r.exported and r.exported.stated != r.digest]
        message = "this variant was corrected, but variants follow their photo. Correct the photo."
        self._report_finding("variant-not-taken", "warning", edited, message)
        return True

    def _add_photos(self, additions: list[Incoming]) -> None:
        ids = count(max((photo.id for photo in self.photos), default=0) + 1)
        samples = assign_names(additions, self.transaction.create_name_allocator(self.photos))
        for (result, _), sample in zip(additions, samples, strict=True):
            sample = replace(sample, file="", label_file="")
            if not sample.variant:
                provenances = (self._build_provenance(result, sample),)
                self.photos.append(replace(sample, id=next(ids), source=self.identity.name, seen=provenances))
                self.imported[self.photos[-1].id] = [result]
                continue
            photo = self.photos[-1]  # each photo precedes its variants
            if not sample.moves_boxes and (rows := encode_yolo_boxes(sample)) != encode_yolo_boxes(photo):
                sample = replace(sample, typed=rows.decode())
            self.photos[-1] = replace(photo, variants=(*photo.variants, sample))
            self.imported[photo.id].append(result)

    def roll_back_photos(self, ids: set[int], kind: str, message: str) -> None:
        """Remove the newly added photos in `ids`, and renumber the rest to keep ids contiguous."""
        first_id = min(ids)
        self._report_finding(kind, "warning", [self.imported[photo_id][0].file for photo_id in sorted(ids)], message)
        tail = [photo for photo in self.photos if photo.id >= first_id]
        results = {photo.id: self.imported.pop(photo.id) for photo in tail}
        _reject_results([result for photo_id in ids for result in results[photo_id]])
        del self.photos[-len(tail) :]
        for photo_id, photo in enumerate((p for p in tail if p.id not in ids), first_id):
            self.photos.append(replace(photo, id=photo_id))
            self.imported[photo_id] = results[photo.id]

    def handle_missing_photos(self, ingestion: Ingestion, prune: bool) -> None:
        """Report, and optionally prune, this source's photos that it no longer provides."""
        invalid_files = {file for f in ingestion.source.findings if f.severity == "error" for file in f.files}
        rejected = [result for result in ingestion.results if not result.photo]
        origins = {escape_surrogates(result.origin) for result in rejected}
        files = {escape_surrogates(r.file) for r in rejected if get_stem(r.file) == get_stem(r.origin or r.file)}
        failed, missing = [], []
        for index, photo in enumerate(self.photos):
            if photo.source != self.identity.name or photo.gone or photo.id in self.imported:
                continue
            provenances = [provenances for provenances in photo.seen if provenances.source == photo.source]
            if any(s.origin in origins or s.file in files or s.file in invalid_files for s in provenances):
                failed.append(photo.file)
                continue
            missing.append(photo.file)
            if prune:
                self.photos[index] = replace(photo, gone="pruned", aside="")
        message = "stays as it was last converted, until the source provides it again."
        self._report_finding("kept-as-before", "note", failed, message)
        if prune:
            message = "removed, as the source no longer has it. To revert, run: datatools undo"
            self._report_finding("photo-removed", "warning", missing, message)
        else:
            message = "is no longer in the source, and stays. To remove it, convert with --prune."
            self._report_finding("left-source", "note", missing, message)

    def _report_finding(self, kind: str, severity: Severity, files: Sequence[str], message: str) -> None:
        if files:
            self.findings.append(Finding(kind, severity, tuple(files), message))


def _sync_tile_objects(photo: Sample) -> Sample:
    """Recompute the tiles' objects, since `photo` may have been corrected after their export."""
    if not any(variant.window for variant in photo.variants):
        return photo
    visible = zip(photo.variants, crop_objects_to_variants(photo.objects, photo.variants), strict=True)
    variants = (v.with_objects(objects) if v.window and not v.is_from_pipeline else v for v, objects in visible)
    return replace(photo, variants=tuple(variants))


def _reject_results(results: list[SampleResult]) -> None:
    for result in results:
        result.photo = None
