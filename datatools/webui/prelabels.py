"""A read-only directory of pre-labels. Accepted photos are imported as checked labels."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.objects import Objects
from datatools.core.settings import SourceSettings
from datatools.core.text import pluralize
from datatools.editing.commit import ChangeSet, CommitResult, add_classes
from datatools.editing.operations import EditConflictError, PhotoEdit, apply_edit, compute_labels_version
from datatools.formats.autodetect import NoLabelsError
from datatools.formats.shape_validation import ShapeRules
from datatools.formats.source import Annotation, Source
from datatools.ingest.options import IngestOptions
from datatools.ingest.sample_builder import IngestContext, SampleResult, build_sample
from datatools.ingest.sources import OpenedSource, open_source
from datatools.ingest.unlabelled import UNLABELLED_FORMAT, build_unlabelled_readers
from datatools.io.file_index import FileIndex, build_file_index
from datatools.io.files import hash_bytes_64
from datatools.io.tempdir import open_temp_directory
from datatools.merge.importer import import_in_transaction
from datatools.merge.merger import SourceMerger
from datatools.merge.source_identity import SourceLocations
from datatools.runtime.parallel import parallel_map
from datatools.store.history import find_head_commit
from datatools.store.manifest import read_manifest
from datatools.store.mutations import relabel_photo
from datatools.store.staging import StagingArea
from datatools.store.transaction import open_transaction

_ID_HEX_DIGITS = 13  # 52 bits, which a JavaScript number represents exactly

AnnotationReader = Callable[[], Annotation]


@dataclass(frozen=True)
class Prelabel:
    """One pre-labelled photo. Its id differs from the id that it gets in the dataset."""

    reader: AnnotationReader
    photo: Sample
    names: tuple[str, ...]  # class names, indexed by class id

    @property
    def key(self) -> str:
        """The dismissal key that records its rejection."""
        return f"prelabel-{self.photo.digest}"


@contextmanager
def open_prelabels(directory: Path, root: Path) -> Iterator["PrelabelDirectory"]:
    with ExitStack() as stack:
        try:
            opened = stack.enter_context(open_source(directory))
        except NoLabelsError:
            opened = OpenedSource(build_file_index(directory), Source(UNLABELLED_FORMAT, []))
        stage = StagingArea(stack.enter_context(open_temp_directory()), ".").create_directories()
        yield PrelabelDirectory(directory.resolve(), opened, stage, root)


class PrelabelDirectory:
    def __init__(self, directory: Path, opened: OpenedSource, stage: StagingArea, root: Path) -> None:
        self.path, self._opened, self._root = directory, opened, root
        self._context = IngestContext(
            str(opened.tree.root), stage, self._build_rules(), opened.confined, copy_images=False
        )
        readers = list(opened.source.readers)
        results = self._read_samples(readers)
        referenced_files = {file for result in results for file in (result.file, *result.related)}
        referenced_files.update(opened.source.support_files)
        unlabelled_readers = build_unlabelled_readers(
            file for file in opened.tree.list_images() if file not in referenced_files
        )
        results += self._read_samples(unlabelled_readers)
        self.findings = [f for result in results if not result.photo for f in result.findings]
        valid_pairs = [pair for pair in zip(readers + unlabelled_readers, results, strict=True) if pair[1].photo]
        self.by_id = {(n := self._compute_id(pair[1])): _build_prelabel(n, *pair) for pair in valid_pairs}
        if not self.by_id:
            cause = f" {self.findings[0].format_line(1)}" if self.findings else ""
            raise UsageError(f"{directory} contains no photo that can be reviewed.{cause}")

    def reload_prelabel(self, photo_id: int) -> Prelabel:
        """Read the label file again, since another tool may have edited it."""
        if photo_id not in self.by_id:
            raise EditConflictError(f"The pre-label directory has no photo with id {photo_id}.")
        reader = self.by_id[photo_id].reader
        if not (result := build_sample(self._context, reader)).photo:
            raise EditConflictError(" ".join(finding.format_line(1) for finding in result.findings))
        self.by_id[photo_id] = _build_prelabel(photo_id, reader, result)
        return self.by_id[photo_id]

    def accept_prelabels(self, changes: Sequence[ChangeSet]) -> tuple[CommitResult, dict[int, str]]:
        """Import one pre-label per change in one commit. Also return the errors by photo id."""
        accepted: dict[str, Prelabel] = {}  # by image digest
        errors: dict[int, str] = {}
        with open_transaction(self._root) as transaction:
            labelled = (photo for photo in transaction.photos if not photo.guessed)
            photos_by_digest = {d: p for p in labelled for d in (p.digest, *(seen.image for seen in p.seen))}
            for change in changes:
                try:
                    prelabel = self._apply_change(change, transaction.state.names)
                    if duplicate := photos_by_digest.get(prelabel.photo.digest):
                        raise _build_duplicate_error(duplicate)
                    photos_by_digest[prelabel.photo.digest], accepted[prelabel.photo.digest] = (
                        prelabel.photo,
                        prelabel,
                    )
                except DatatoolsError as error:
                    errors[change.edits[0].photo] = str(error)
            if not accepted:
                return CommitResult(None, "", (), []), errors
            readers = [partial(_read_as_checked, prelabel.reader) for prelabel in accepted.values()]
            source = replace_fields(self._opened.source, readers=readers, findings=())
            opened = replace_fields(self._opened, tree=FileIndex(self._opened.tree.root, ()), source=source)
            previous_commit, correction = find_head_commit(self._root), _CorrectionHook(accepted)
            source_identity = (self.path.name, str(self.path))
            result = import_in_transaction(
                transaction,
                opened,
                self._root,
                *source_identity,
                IngestOptions(),
                "review",
                correction.apply_corrections,
            )
            commit_number = find_head_commit(self._root)
        for prelabel in correction.list_skipped():
            files = {prelabel.photo.label_file, prelabel.photo.file}
            reasons = (f.format_line(1) for f in result.findings if files.intersection(f.files))
            errors[prelabel.photo.id] = " ".join(reasons) or "The import skipped this photo."
        summary = f"accepted {pluralize(len(changes) - len(errors), 'photo')}"
        return CommitResult(None if commit_number == previous_commit else commit_number, summary, None, []), errors

    def _apply_change(self, change: ChangeSet, classes: Sequence[str]) -> Prelabel:
        edit: PhotoEdit = replace(change.edits[0], checked=True, drop=False)
        prelabel = self.reload_prelabel(edit.photo)
        names = add_classes((*prelabel.names, *classes), change.new_classes)
        return Prelabel(prelabel.reader, apply_edit(prelabel.photo, edit, names), names)

    def _compute_id(self, result: SampleResult) -> int:
        """The id is stable across restarts, since the browser stores unsaved edits by id."""
        identity = ascii((str(self.path), result.file, result.path))
        return int(hash_bytes_64(identity.encode())[:_ID_HEX_DIGITS], 16)

    def _read_samples(self, readers: Sequence[AnnotationReader]) -> list[SampleResult]:
        read_sample = partial(build_sample, self._context)
        return list(parallel_map(read_sample, readers, "Reading", python_bound=True))

    def _build_rules(self) -> ShapeRules:
        """Build the validation rules from the dataset's stored settings for this directory."""
        settings = read_manifest(self._root).settings
        known_source = SourceLocations(self._root, settings, str(self.path)).find_by_location()
        source_settings = settings.sources[known_source.name] if known_source else SourceSettings()
        return IngestOptions(trust_guesses=True).build_rules(source_settings, self._opened.source)


class _CorrectionHook:
    """Merge hook: stores corrections as edits of the imported file, so `convert` keeps them."""

    def __init__(self, accepted: Mapping[str, Prelabel]) -> None:
        self._accepted = accepted

    def apply_corrections(self, merge: SourceMerger) -> tuple[str, ...]:
        self._merge, existing_by_id = merge, {photo.id: photo for photo in merge.transaction.photos}
        names = merge.transaction.state.names
        for index, photo in enumerate(merge.photos):
            if photo.id not in merge.imported:
                continue
            if (existing := existing_by_id.get(photo.id)) and not existing.guessed:
                raise _build_duplicate_error(existing)
            result = merge.imported[photo.id][0]
            if not (result.photo and (prelabel := self._accepted.get(result.photo.digest))):
                raise EditConflictError(f"The image {photo.origin} changed after it was displayed.")
            used_names = [prelabel.names[class_id] for class_id in prelabel.photo.objects.classes]
            names = tuple(dict.fromkeys((*names, *used_names)))
            objects = _remap_classes(names, prelabel)
            file_version = compute_labels_version(result.photo, result.labels)
            is_unedited = not existing and file_version == compute_labels_version(prelabel.photo, prelabel.names)
            merge.photos[index] = photo.with_objects(objects) if is_unedited else relabel_photo(photo, objects)
        return names

    def list_skipped(self) -> list[Prelabel]:
        imported_digests = {o[0].photo.digest for o in self._merge.imported.values() if o[0].photo}
        return [prelabel for digest, prelabel in self._accepted.items() if digest not in imported_digests]


def _remap_classes(names: Sequence[str], prelabel: Prelabel) -> Objects:
    return prelabel.photo.objects.remap_classes([names.index(n) if n in names else -1 for n in prelabel.names])


def _build_prelabel(photo_id: int, reader: AnnotationReader, result: SampleResult) -> Prelabel:
    assert result.photo
    return Prelabel(reader, replace(result.photo, id=photo_id), tuple(result.labels))


def _read_as_checked(reader: AnnotationReader) -> Annotation:
    return replace(reader(), guessed=False)


def _build_duplicate_error(photo: Sample) -> EditConflictError:
    consequence = "it was removed" if photo.gone else "its labels are kept"
    return EditConflictError(f"This image was already imported as {photo.name}, and {consequence}.")
