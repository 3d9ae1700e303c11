"""Validate every photo of a source, and account for each of its files and shapes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from datatools.core.dataset import Sample
from datatools.core.findings import Finding
from datatools.core.text import pluralize
from datatools.formats.source import Annotation, Source
from datatools.ingest.box_format_inference import infer_box_formats
from datatools.ingest.label_conflicts import resolve_label_conflicts
from datatools.ingest.sample_builder import IngestContext, SampleResult, build_sample
from datatools.io.file_index import IMAGE_SUFFIXES, FileIndex
from datatools.runtime.parallel import parallel_map


@dataclass(frozen=True)
class IngestCounts:
    """`found` is the sum of the other counts."""

    found: int
    written: int
    repaired: int  # also written, after a change that a finding or --merge-groups explains
    left_out: int


@dataclass(frozen=True)
class IngestSummary:
    files: IngestCounts
    photos: IngestCounts
    shapes: IngestCounts


@dataclass(frozen=True)
class Ingestion:
    tree: FileIndex
    source: Source
    results: list[SampleResult]
    findings: list[Finding]
    unlabelled_count: int

    def list_photos(self) -> list[tuple[SampleResult, Sample]]:
        return [(result, result.photo) for result in self.results if result.photo]

    def collect_declared_labels(self) -> set[str]:
        return set().union(*(result.declared_labels for result in self.results))

    def build_summary(self) -> IngestSummary:
        def build_counts(total: int, accepted: int, repaired: int) -> IngestCounts:
            return IngestCounts(total, accepted - repaired, repaired, total - accepted)

        accepted = [result for result, _ in self.list_photos()]
        used = {*self.source.support_files, *(f for r in accepted for f in (r.file, r.image_file))}
        used.update(file for result in accepted for file in result.merged_files)
        repaired = {result.image_file for result in accepted if result.repaired}
        files, foreign_kind = set(self.tree.files), f"not-{self.source.format}"
        foreign_count = sum(f.kind == foreign_kind for result in self.results for f in result.findings)
        photo_count = len(self.results) - foreign_count + self.unlabelled_count
        return IngestSummary(
            build_counts(len(files), len(used & files), len(repaired & files)),
            build_counts(photo_count, len(accepted), sum(result.repaired for result in accepted)),
            build_counts(
                sum(result.shape_count for result in self.results),
                sum(len(photo.objects) + result.merged_count for result, photo in self.list_photos()),
                sum(result.clipped_count + result.merged_count for result in accepted),
            ),
        )


def _build_samples(readers: Sequence[Callable[[], Annotation]], context: IngestContext) -> list[SampleResult]:
    return list(parallel_map(partial(build_sample, context), readers, "Reading", python_bound=True))


def _find_shared_white_levels(results: list[SampleResult]) -> dict[int, int]:
    """Map result index to a shared white level, for images that were scaled by a lower one.
    High-bit-depth images of one size are assumed to share a camera, whose range is the maximum."""
    cameras = defaultdict(list)
    for index, result in enumerate(results):
        if result.white_level and (photo := result.photo):
            cameras[frozenset((photo.width, photo.height))].append(index)
    white_levels: dict[int, int] = {}
    for indices in cameras.values():
        white_level = max(results[index].white_level for index in indices)
        white_levels |= {index: white_level for index in indices if results[index].white_level < white_level}
    return white_levels


def ingest_source(tree: FileIndex, source: Source, context: IngestContext) -> Ingestion:
    results = _build_samples(source.readers, context)
    context.match_cache.save_pairs(
        (r.embedded_digest, r.photo.digest) for r in results if r.photo and r.embedded_digest and r.image_file
    )
    decision = infer_box_formats(results, is_declared=source.states_box_format, requested=context.rules.box_format)
    formats = {index: f for f, indices in decision.reparse.items() for index in indices}
    white_levels = _find_shared_white_levels(results)
    batches = defaultdict(list)
    for index in sorted({*formats, *white_levels}):
        batches[formats.get(index, context.rules.box_format), white_levels.get(index, 0)].append(index)
    for (box_format, white_level), indices in batches.items():
        rules = replace(context.rules, box_format=box_format)
        reparsed = _build_samples(
            [source.readers[i] for i in indices],
            replace(context, rules=rules, white_level=white_level, copy_images=False),
        )
        for index, result in zip(indices, reparsed, strict=True):
            results[index] = result
    for index in decision.rejected:
        results[index].photo, results[index].findings = None, []
    results, merge_findings = resolve_label_conflicts(results)

    findings = [*source.findings, *decision.findings, *merge_findings]
    if context.rules.renames:  # the renames supply the class names
        findings = [f for f in findings if (f.kind, f.severity) != ("unnamed-classes", "note")]
    findings += (finding for result in results for finding in result.findings)
    has_class_names = source.names or context.rules.classes is not None or "0" in context.rules.renames
    if source.format == "yolo" and not has_class_names:
        message = (
            "No data.yaml or classes.txt names the classes, so they are called by their ids. To"
            " name them, convert with --classes FILE or --rename 0=NAME"
        )
        findings.append(Finding("unnamed-classes", "note", (), message))
    used_files = {file for result in results for file in (result.file, *result.related)}
    used_files.update(source.support_files, *(finding.files for finding in source.findings))
    unlabelled: list[str] = []
    other_files: list[str] = []
    for file in tree.files:
        if file not in used_files:
            (unlabelled if file.lower().endswith(IMAGE_SUFFIXES) else other_files).append(file)
    message = "has no labels, so it is skipped. Label it, or save it with no shapes if it is empty."
    findings += (Finding("unlabelled-image", "warning", (file,), message) for file in unlabelled)
    if other_files:
        message = f"not part of a {source.format} dataset, so not read."
        findings.append(Finding("other-files", "note", tuple(other_files), message))

    if with_groups := [result for result in results if result.photo and result.grouped_count]:
        message = (
            f"{pluralize(sum(r.grouped_count for r in with_groups), 'shape')} share a label"
            " and group_id with"
            " another, and each keeps its own box. If a group is one object, convert with"
            " --merge-groups."
        )
        findings.append(Finding("grouped-shapes", "note", tuple(r.file for r in with_groups), message))
    if with_drops := [result for result in results if result.dropped_count]:
        message = (
            f"--rename drops {pluralize(sum(r.dropped_count for r in with_drops), 'shape')}."
            " A photo with no"
            " other shapes becomes a background."
        )
        findings.append(Finding("class-dropped", "note", tuple(r.file for r in with_drops), message))
    if prelabel_files := tuple(result.file for result in results if result.is_unchecked):
        remedy = {
            "labelme": "In labelme, correct each file or tick its flag `checked`.",
            "cvat": "In CVAT, correct each photo or delete its tag `unchecked`.",
            "label-studio": "In Label Studio, open each task and submit it.",
            "csv": "Check each row, and delete the column of scores.",
            "yolo": "Check each row that ends in a score, and delete the score.",
        }.get(source.format, "Correct them in your labelling tool.")
        message = (
            f"{pluralize(len(prelabel_files), 'photo')} held back: the model's predictions"
            " are unchecked."
            f" {remedy} To train on them unchecked, convert with --trust-guesses."
        )
        findings.append(Finding("unchecked-guesses", "warning", prelabel_files, message))
    return Ingestion(tree, source, results, findings, len(unlabelled))
