"""Apply a source's new class renames to the photos already imported from it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from datatools.core.dataset import Sample
from datatools.core.errors import DatatoolsError, UsageError
from datatools.core.findings import Finding
from datatools.core.settings import SourceSettings
from datatools.core.shell_quoting import quote_argument
from datatools.core.text import pluralize
from datatools.formats.shape_validation import RESERVED_LABELS
from datatools.ingest.sample_builder import SampleResult
from datatools.store.mutations import relabel_photo, renumber_classes


class ClassRenamer:
    def __init__(
        self, source: str, saved: SourceSettings, renames: Mapping[str, str], declared_labels: Iterable[str]
    ) -> None:
        self.source, self.saved, self.renames = source, saved, renames
        self.labels = tuple(sorted({*saved.labels, *declared_labels}))
        targets = defaultdict(set)
        for label in {*saved.labels, *saved.renames, *renames}:
            targets[saved.renames.get(label, label)].add(renames.get(label, label))
        self.name_changes = {
            old_name: min(new_names)
            for old_name, new_names in sorted(targets.items())
            if len(new_names) == 1 and old_name not in new_names
        }
        self.unmerged = {
            old_name for old_name, new_names in targets.items() if len(new_names) > 1
        }  # undone class merges

    def apply_renames(self, classes: Sequence[str], photos: Sequence[Sample]) -> tuple[list[str], list[Sample]]:
        """Return the new names and photos. A class used only by this source keeps its id."""
        names = list(classes)
        if not (renames_by_id := {classes.index(old): new for old, new in self.name_changes.items() if old in classes}):
            return names, list(photos)
        source_photo_ids = {p.id for p in photos if any(provenance.source == self.source for provenance in p.seen)}
        other_class_ids = collect_class_ids(photo for photo in photos if photo.id not in source_photo_ids)
        new_ids = list(range(len(names)))
        for index, new in renames_by_id.items():
            if new in RESERVED_LABELS:
                new_ids[index] = -1
            elif new in names or new in classes or index in other_class_ids:
                names += [new] * (new not in names)
                new_ids[index] = names.index(new)
            else:
                names[index] = new
        return names, [
            remap_class_ids(p, new_ids) if p.id in source_photo_ids and not p.unlabelled else p for p in photos
        ]

    def iter_warnings(
        self,
        photos: Sequence[Sample],
        imported: Mapping[int, Sequence[SampleResult]],
        existing_count: int,
        names: Sequence[str],
    ) -> Iterator[Finding]:
        """`imported` holds the source's photos by id; `photos[:existing_count]` predate it."""
        saved_renames = self.saved.renames
        declared = {label for results in imported.values() for label in results[0].declared_labels}
        if (applied := declared & saved_renames.keys()) and min(imported) > existing_count:
            pairs = ", ".join(f"{label}={saved_renames[label]}" for label in sorted(applied))
            message = (
                "This directory has none of its previous photos, and its remembered --rename"
                f" {pairs} was applied. If it is another dataset, run `datatools undo` and rename"
                " the directory."
            )
            yield Finding("rename-remembered", "warning", (), message)
        for name in sorted(self.unmerged.intersection(names)):
            files = tuple(
                photo.file
                for photo in photos[:existing_count]
                if photo.source == self.source
                and names.index(name) in photo.objects.classes
                and (photo.id not in imported or all(provenance.superseded for provenance in photo.seen))
            )
            if files:
                message = f"was edited or has left the source, so its '{name}' objects keep that class."
                yield Finding("rename-not-applied", "warning", files, message)

    def remove_empty_classes(
        self,
        names: tuple[str, ...],
        photos: list[Sample],
        old_photos: Sequence[Sample],
        fixed_classes: Collection[str],
        dataset_findings: Sequence[Finding],
    ) -> tuple[tuple[str, ...], list[Sample], list[Finding]]:
        """Remove the classes that the renames have left without objects."""
        in_use = {self.renames.get(label, label) for label in self.labels}
        renamed = {*self.name_changes, *self.unmerged}.intersection(names) - in_use - set(fixed_classes)
        used = collect_class_ids(photos) if old_photos else set()
        findings = []
        for class_id, name in enumerate(names):
            if name in renamed and class_id in used:
                files = tuple(p.file or p.origin for p in photos if class_id in p.objects.classes)
                message = f"'{name}' stays a class, for {pluralize(len(files), 'photo')} of other sources."
                findings.append(Finding("class-kept", "note", files, message))
        for class_id in sorted(collect_class_ids(old_photos) - used):
            if class_id < len(names) and names[class_id] not in renamed:
                drop = quote_argument(f"{names[class_id]}={RESERVED_LABELS[0]}")
                message = f"No photo has '{names[class_id]}' now. To remove it, add: --rename {drop}"
                findings.append(Finding("unused-class", "note", (), message))

        remaining = tuple(name for n, name in enumerate(names) if name not in renamed or n in used)
        ids_shift = remaining != names[: len(remaining)]
        if ids_shift:
            new_ids = [remaining.index(name) if name in remaining else 0 for name in names]
            photos = [renumber_classes(photo, new_ids) for photo in photos]
        check_rewritable(photos, dataset_findings, ids_shift)
        if emptied := [repr(name) for name in names if name not in remaining]:
            message = f"No longer a class: {', '.join(emptied)}."
            message += " The classes after it have new ids in the label files." * ids_shift
            findings.append(Finding("class-removed", "note", (), message))
        return remaining, photos, findings


def apply_fixed_classes(names: list[str], fixed_classes: Sequence[str] | None) -> list[str]:
    if fixed_classes is None:
        return names
    if list(fixed_classes[: len(names)]) != names[: len(fixed_classes)]:
        raise UsageError(
            f"--classes would change the dataset's ids. Start the file with {', '.join(names)}, in"
            " this order, or convert into a new directory."
        )
    return names + list(fixed_classes[len(names) :])


def remap_class_ids(photo: Sample, new_ids: Sequence[int]) -> Sample:
    """Remap class ids, and drop the objects whose new id is negative."""
    images = (photo, *photo.variants)
    if all(new_ids[class_id] >= 0 for image in images for class_id in image.objects.classes):
        return renumber_classes(photo, new_ids)
    objects = photo.objects.remap_classes(new_ids)
    remaining = objects.take([class_id >= 0 for class_id in objects.classes])
    return replace(relabel_photo(photo, remaining), seen=photo.seen)  # a rename is not a dataset edit


def check_rewritable(photos: Sequence[Sample], dataset_findings: Sequence[Finding], ids_shift: bool) -> None:
    """Raise if an unreadable label file needs rewriting: its class ids would become stale."""
    invalid_files = {file for finding in dataset_findings if finding.severity != "note" for file in finding.files}
    for photo in photos:
        is_unreadable = photo.aside == "in-no-split" or (photo.aside and photo.label_file in invalid_files)
        if is_unreadable and (ids_shift or not (photo.rows or photo.unlabelled)):
            raise DatatoolsError(
                f"Changing classes has to rewrite {photo.label_file}, whose photo is excluded."
                " Correct that first. For the reason, run: datatools stats"
            )


def collect_class_ids(photos: Iterable[Sample]) -> set[int]:
    images = (i for p in photos if not p.unlabelled for i in (p, *p.variants) if i.digest)
    return set().union(*(image.objects.classes for image in images))
