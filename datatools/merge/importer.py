"""Import a source into a new or existing datatools dataset."""

from collections.abc import Callable, Sequence
from dataclasses import replace as replace_fields
from pathlib import Path

from msgspec.structs import replace

from datatools.augmentation.update import apply_settings
from datatools.core.dataset import UNSPLIT
from datatools.core.findings import Finding
from datatools.core.settings import Settings, SourceSettings
from datatools.ingest.classes import check_class_names, resolve_class_names
from datatools.ingest.options import IngestOptions
from datatools.ingest.pipeline import Ingestion
from datatools.ingest.sources import OpenedSource
from datatools.merge.class_renames import ClassRenamer, apply_fixed_classes, collect_class_ids
from datatools.merge.merger import SourceMerger
from datatools.merge.result_cache import ResultCache
from datatools.merge.results import ChangeCounts, ConvertResult, count_changes, count_contents, report_no_photos
from datatools.merge.source_identity import SourceLocations
from datatools.merge.source_recognition import identify_and_ingest
from datatools.merge.three_way import PhotoMerger
from datatools.runtime.parallel import reuse_process_pool
from datatools.store.file_moves import stage_new_labels
from datatools.store.filenames import escape_surrogates
from datatools.store.transaction import Transaction, open_transaction


def import_source(
    opened: OpenedSource,
    output_directory: Path,
    *,
    label: str,
    location: str,
    options: IngestOptions,
    command: str,
    result_cache: ResultCache | None = None,
) -> ConvertResult:
    """`label` names the source in the records; `location` distinguishes same-named sources."""
    processes = reuse_process_pool(len(opened.source.readers))
    with open_transaction(output_directory.resolve(), verify_images=options.restore) as transaction, processes:
        return import_in_transaction(
            transaction, opened, output_directory, label, location, options, command, result_cache=result_cache
        )


def import_in_transaction(
    transaction: Transaction,
    opened: OpenedSource,
    output_directory: Path,
    label: str,
    location: str,
    options: IngestOptions,
    command: str,
    postprocess: Callable[[SourceMerger], tuple[str, ...]] | None = None,
    result_cache: ResultCache | None = None,
) -> ConvertResult:
    """`postprocess` may relabel the merged photos, and returns the resulting class names."""
    state, old_photos = transaction.state, transaction.photos
    locations = SourceLocations(state.root, state.settings, location)
    identity, rules, ingestion = identify_and_ingest(opened, transaction, locations, escape_surrogates(label), options)
    saved = state.settings.sources.get(identity.name, SourceSettings())
    renamer = ClassRenamer(identity.name, saved, rules.renames, ingestion.collect_declared_labels())
    dataset_classes = set(state.names) - renamer.name_changes.keys() - renamer.unmerged
    findings = _collect_source_findings(ingestion, options, saved, dataset_classes, is_first=not old_photos)
    if not (old_photos or ingestion.list_photos()):
        return ConvertResult(
            output_directory, opened.source.format, (), ingestion.build_summary(), 0, None, None, findings
        )

    renamed, photos = renamer.apply_renames(state.names, old_photos)
    names = resolve_class_names(apply_fixed_classes(renamed, options.classes), ingestion, rules)
    rules_changed = (saved.renames, saved.merge_groups) != (rules.renames, rules.merge_groups)
    photo_merger = PhotoMerger(options, rules_changed, not opened.source.shows_outlines, state.findings)
    merger = SourceMerger(transaction, list(map(photo_merger.restore_labels, photos)), identity, photo_merger)
    merger.merge_photos(ingestion, names)
    names = postprocess(merger) if postprocess else names
    merger.handle_missing_photos(ingestion, options.prune and bool(ingestion.results))
    warnings = list(renamer.iter_warnings(merger.photos, merger.imported, len(old_photos), names))

    settings = _resolve_settings(transaction, opened.source.settings, ingestion)
    warnings += _report_skipped_tiles(ingestion, settings)
    if merger.imported or identity.name in settings.sources:
        labels = renamer.labels
        source = SourceSettings(dict(rules.renames), rules.merge_groups, labels, rules.box_format)
        settings = replace(settings, sources=settings.sources | {identity.name: source})
    split_findings = _assign_new_photos(merger, len(old_photos), names, settings)
    changes, added = count_changes(old_photos, merger.photos, state.names, names, merger.imported)
    if not (changes.added or changes.updated or options.classes):
        # Do not restore an unused class that the user deleted from data.yaml.
        names = names[: max([len(state.names) - 1, *collect_class_ids(merger.photos)]) + 1]
    dataset_findings = photo_merger.list_unresolved_findings()
    names, photos, class_findings = renamer.remove_empty_classes(
        names, merger.photos, old_photos, options.classes or (), dataset_findings
    )
    photos, variant_findings = apply_settings(transaction, photos, settings)
    summary = f"{identity.name}: {changes}"
    photos = stage_new_labels(photos, transaction.stage)
    photos = transaction.commit(photos, command, summary, names=names, settings=settings)
    if identity.name in settings.sources:
        locations.save_location(identity)

    holdings = count_contents(photos, added, changes)
    result = ConvertResult(
        output_directory,
        opened.source.format,
        names,
        ingestion.build_summary(),
        sum(holdings.photos.values()) + holdings.variants + holdings.tiles,
        changes if old_photos else None,
        holdings,
        [
            *findings,
            *warnings,
            *split_findings,
            *dataset_findings,
            *merger.findings,
            *class_findings,
            *variant_findings,
        ],
    )
    is_stable = not (warnings or dataset_findings or merger.findings or class_findings or variant_findings)
    if result_cache and is_stable and (new_saved := settings.sources.get(identity.name)):
        no_changes = ChangeCounts(unchanged=len(merger.imported))
        repeat_result = replace_fields(
            result,
            changes=no_changes,
            holdings=count_contents(photos, (), no_changes),
            findings=_collect_source_findings(ingestion, options, new_saved, set(names), is_first=False),
        )
        result_cache.save_result(ingestion, opened.confined, repeat_result)
    return result


def _collect_source_findings(
    ingestion: Ingestion, options: IngestOptions, saved: SourceSettings, dataset_classes: set[str], *, is_first: bool
) -> list[Finding]:
    previous_labels = (*saved.labels, *saved.renames.values())
    findings = ingestion.findings + check_class_names(ingestion, options.renames, previous_labels, dataset_classes)
    if options.lenient:
        findings = [replace_fields(f, severity="warning") if f.severity == "error" else f for f in findings]
    has_pending_prelabels = not is_first and any(result.is_unchecked for result in ingestion.results)
    return findings if ingestion.list_photos() or has_pending_prelabels else [*findings, report_no_photos()]


def _assign_new_photos(
    merger: SourceMerger, existing_count: int, names: Sequence[str], settings: Settings
) -> list[Finding]:
    """Assign splits and folds to new photos if the dataset has them, and report leakage."""
    if settings.split and settings.split.frozen_test and existing_count:
        new_photos = merger.photos[existing_count:]
        merger.photos[existing_count:] = [replace(p, split=UNSPLIT) if p.split == "test" else p for p in new_photos]
    present = [p for p in merger.photos if p.path and not p.gone and p.aside != "in-no-split"]
    is_split = any(photo.split != UNSPLIT for photo in merger.photos if not photo.gone)
    lacks_split = is_split and any(p.split == UNSPLIT or not p.scene for p in present)
    if not (lacks_split or (settings.folds and any(photo.fold is None for photo in present))):
        return []
    from datatools.splitting.update import (
        SplitAssigner,
        resolve_split_settings,  # needs NumPy and OpenCV
    )

    assigner = SplitAssigner(names, merger.photos)
    rejected = assigner.extend_split(resolve_split_settings(merger.photos, settings)) if is_split else {}
    if rejected_ids := {photo_id for photo_id in rejected if photo_id > existing_count}:
        reason = rejected[min(rejected_ids)]
        merger.roll_back_photos({photo_id for photo_id in rejected_ids if rejected[photo_id] == reason}, *reason)
        return _assign_new_photos(merger, existing_count, names, settings)
    if settings.folds:
        assigner.assign_folds(settings.folds, keep=True, repair=False)
    merger.photos = assigner.get_photos()
    return assigner.findings


def _resolve_settings(transaction: Transaction, from_source: Settings, ingestion: Ingestion) -> Settings:
    """A new dataset inherits its source's settings. Tiles carry theirs in every format."""
    current = transaction.state.settings
    cuts = (image.variant.cut for _, image in ingestion.list_photos() if image.variant)
    from_source = replace(from_source, tile=next((cut.settings for cut in cuts if cut), from_source.tile))
    base = current if transaction.photos else from_source
    return replace(base, sources=current.sources, pulled=current.pulled | from_source.pulled)


def _report_skipped_tiles(ingestion: Ingestion, settings: Settings) -> list[Finding]:
    files = tuple(result.file for result, image in ingestion.list_photos() if image.is_tile)
    message = "this tile is skipped, as the dataset is not tiled. To tile it, run: datatools tile"
    return [Finding("tiles-left-out", "note", files, message)] if files and not settings.tile else []
