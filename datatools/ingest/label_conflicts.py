"""Resolve several label files for one photo as duplicates, per-class files or a conflict."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from datatools.core.dataset import Sample
from datatools.core.findings import Finding, Severity
from datatools.core.objects import Objects
from datatools.formats.per_class_files import is_labelled_per_class
from datatools.ingest.sample_builder import SampleResult
from datatools.io.file_index import IMAGE_SUFFIXES, get_stem, normalize_file_name
from datatools.io.files import hash_bytes_64

Candidate = tuple[SampleResult, Sample]


def resolve_label_conflicts(results: list[SampleResult]) -> tuple[list[SampleResult], list[Finding]]:
    """Return `results` without those that were merged into another, and the findings."""
    results_by_name: dict[str, list[SampleResult]] = defaultdict(list)
    for result in results:
        results_by_name[_get_photo_name(result)].append(result)
    ambiguous = {name: group for name, group in results_by_name.items() if len(group) > 1}
    if not ambiguous and not any(result.is_distant for result in results):
        return results, []
    passes, absorbed = _AnnotationPasses(results_by_name), set[int]()
    for name, group in ambiguous.items():
        failed = [
            r for r in group if _has_failed(r) and normalize_file_name(get_stem(r.file)) == normalize_file_name(name)
        ]
        for candidates in _group_by_content([(r, r.photo) for r in group if r.photo]):
            failed_parts = [r for r in failed if candidates[0][0].image_file in r.related]
            if failed_parts and passes.can_merge(name, [*(result for result, _ in candidates), *failed_parts]):
                message = f"is skipped, as {failed_parts[0].file} has the photo's other classes. Correct that."
                for result, _ in candidates:
                    _reject_result(result, "labelled-in-part", "error", message)
            elif len(candidates) > 1 and passes.can_merge(name, [result for result, _ in candidates]):
                absorbed.update(map(id, _merge_candidates(candidates)))
            else:
                for duplicates in _group_by_image_file(candidates):
                    _select_best_candidate(name, duplicates)
    for result in results:
        if result.is_distant and result.photo and id(result) not in absorbed:
            _reject_result(result, "missing-image", "error", _describe_missing_photo(result))
    merged = dict.fromkeys(file for result in results for file in result.merged_files)
    remaining = [result for result in results if id(result) not in absorbed]
    message = "has other classes than its photo's first label file, so the two are read together."
    return remaining, [Finding("files-merged", "note", tuple(merged), message)] if merged else []


def _describe_missing_photo(result: SampleResult) -> str:
    return (
        f"its photo is missing: {result.image_file} has a nearer label file, which differs. Add"
        " the missing photo to its directory, or keep only one of the two label files."
    )


def _get_photo_name(result: SampleResult) -> str:
    if result.photo:
        return get_stem(result.image_file or result.path)
    return get_stem(result.origin or result.file)


def _has_failed(result: SampleResult) -> bool:
    severities = {finding.severity for finding in result.findings}
    return not (result.photo or result.is_unchecked) and ("error" in severities or not severities)


class _AnnotationPasses:
    """The classes of each annotation pass: label files whose paths differ only in photo name."""

    def __init__(self, results_by_name: dict[str, list[SampleResult]]) -> None:
        self.classes: dict[str, set[str]] = defaultdict(set)
        for name, results in results_by_name.items():
            for result in results:
                self.classes[self._get_pass_key(name, result)] |= result.declared_labels

    @staticmethod
    def _get_pass_key(name: str, result: SampleResult) -> str:
        directory, _, file = normalize_file_name(result.file).rpartition("/")
        return f"{directory}/{file.replace(normalize_file_name(name), '', 1)}"

    def can_merge(self, name: str, results: Sequence[SampleResult]) -> bool:
        keys = [self._get_pass_key(name, result) for result in results]
        photos = [result.photo for result in results if result.photo]
        if len({(photo.guessed, photo.split) for photo in photos}) > 1 or len(set(keys)) < len(keys):
            return False
        classes = [self.classes[key] for key in keys]
        path_has_class = [any(normalize_file_name(c) in key for c in self.classes[key]) for key in keys]
        if not all(
            has_class or (_is_named_after(result, name) and not result.is_distant)
            for has_class, result in zip(path_has_class, results, strict=True)
        ):
            return False
        if len(photos) == len(results) and not all(classes):
            return False
        return is_labelled_per_class(classes, [] if all(path_has_class) else [p.objects.list_boxes() for p in photos])


def _is_named_after(result: SampleResult, name: str) -> bool:
    file_stem = get_stem(result.file)
    return normalize_file_name(
        get_stem(file_stem) if file_stem.lower().endswith(IMAGE_SUFFIXES) else file_stem
    ) == normalize_file_name(name)


def _group_by_content(candidates: list[Candidate]) -> Iterable[list[Candidate]]:
    """Group by image content. labelme re-encodes embedded images, so their digests differ."""
    file_digests = {r.embedded_digest: photo.digest for r, photo in candidates if r.embedded_digest and r.image_file}
    groups: dict[str, list[Candidate]] = defaultdict(list)
    for result, photo in candidates:
        groups[file_digests.get(result.embedded_digest, photo.digest)].append((result, photo))
    return groups.values()


def _group_by_image_file(candidates: list[Candidate]) -> Iterator[list[Candidate]]:
    """Group by image file. Identical files are separate photos, left to `qa` and `split`."""
    image_files = {r.embedded_digest: r.image_file for r, _ in candidates if r.embedded_digest and r.image_file}
    groups: dict[object, list[Candidate]] = defaultdict(list)
    for result, photo in candidates:
        embedded = result.embedded_digest
        groups[result.image_file or image_files.get(embedded) or embedded].append((result, photo))
    return (group for group in groups.values() if len(group) > 1)


def _select_best_candidate(name: str, candidates: list[Candidate]) -> None:
    """Keep one label file: any if all agree, else only the nearest one named after the photo."""

    def rank_candidate(candidate: Candidate) -> tuple[bool, bool]:
        return not _is_named_after(candidate[0], name), candidate[0].is_distant or not candidate[0].image_file

    candidates.sort(key=rank_candidate)
    labels = [(r.labels, photo.objects.classes, photo.objects.boxes) for r, photo in candidates]
    all_agree = all(other == labels[0] for other in labels)
    has_clear_best = (
        rank_candidate(candidates[0]) < rank_candidate(candidates[1]) and not rank_candidate(candidates[0])[0]
    )
    image = candidates[0][0].image_file or candidates[0][0].path
    files = tuple(dict.fromkeys(result.file for result, _ in candidates[:4]))
    for result, _ in candidates[1 if all_agree or has_clear_best else 0 :]:
        if result.is_distant and not all_agree:
            continue  # it may belong to another photo
        others = ", ".join(file for file in files if file != result.file) or "it, twice"
        message = f"is skipped: {image} is also labelled by {others}. Keep one of them."
        _reject_result(result, "labelled-twice", "warning" if all_agree else "error", message)


def _reject_result(result: SampleResult, kind: str, severity: Severity, message: str) -> None:
    result.findings.append(Finding(kind, severity, (result.file,), message))
    result.photo = None


def _merge_candidates(candidates: list[Candidate]) -> list[SampleResult]:
    """Merge all candidates into the first, and return the others."""
    candidates.sort(key=lambda candidate: candidate[0].is_distant or not candidate[0].image_file)
    (first, photo), others = candidates[0], [result for result, _ in candidates[1:]]
    labels = list(dict.fromkeys(label for result, _ in candidates for label in result.labels))
    parts = [(result.labels, sample.objects) for result, sample in candidates]
    scores = [score for _, objects in parts for score in objects.confidences or ()]
    first.photo = photo.with_objects(
        Objects.from_boxes(
            [box for _, objects in parts for box in objects.list_boxes()],
            [labels.index(names[n]) for names, objects in parts for n in objects.classes],
            scores=scores if photo.guessed else None,
            outlines=[outline for _, objects in parts for outline in objects.outlines()],
        )
    )
    first.labels = labels
    first.digest = hash_bytes_64(" ".join(result.digest for result, _ in candidates).encode())
    for other in others:
        first.merged_files.append(other.file)
        first.related += [other.file, *other.related]
        first.findings += other.findings
        first.declared_labels |= other.declared_labels
        for field_name in ("shape_count", "dropped_count", "clipped_count", "merged_count", "grouped_count"):
            setattr(first, field_name, getattr(first, field_name) + getattr(other, field_name))
    return others
