"""`inspect`: measure objects in millimetres, give each part a verdict, and write a report."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from difflib import get_close_matches
from itertools import islice
from pathlib import Path

from datatools.core.errors import UsageError
from datatools.core.findings import Finding, merge_findings, sort_by_severity
from datatools.core.text import pluralize
from datatools.inspection import csv_output, sources
from datatools.inspection.image_analysis import AnalysisTask, process_photo
from datatools.inspection.limits import Limit, parse_limits
from datatools.inspection.part_ids import assign_part_ids, build_part_id_parser, load_calibrations, validate_length
from datatools.inspection.report import InspectionMethod, write_report
from datatools.inspection.results import VERDICTS, InspectedPart, InspectedPhoto, Inspection
from datatools.inspection.schedule import Schedule, normalize_class_name, read_schedule
from datatools.inspection.sources import InspectionSource, Predictor
from datatools.inspection.verdicts import Criteria, PartResult, evaluate_part
from datatools.io.file_index import normalize_file_name
from datatools.io.files import StrPath
from datatools.measurement.sizes import is_crack_name
from datatools.runtime.parallel import parallel_map, reuse_process_pool

_PHOTOS_PER_PROCESS = 20  # Measuring makes many small NumPy calls, which hold the GIL.


def inspect(
    source: StrPath,
    out: StrPath,
    *,
    finders: Sequence[Predictor] = (),
    mm_per_px: float | StrPath | None = None,
    marker: float | None = None,
    schedule: StrPath | None = None,
    limits: Mapping[str, float] | None = None,
    part_by: str | None = None,
    strict: bool = False,
    title: str = "Inspection report",
) -> Inspection:
    """Measure the objects in `source`, judge each part, and write the tables and the report.

    `finders` are models from `datatools.models.load_finder`; without any, the source's labels are
    measured. Each photo is calibrated from markers with a side of `marker` millimetres, else from a
    line labelled as `scale 100 mm`, else from `mm_per_px`: a number, or a table with one per photo.
    `limits` are upper limits in millimetres, such as {"crack.max_width": 0.3}. A failed part gives
    an error finding, and with `strict` so does a part that needs review.
    """
    source, out = Path(source), Path(out)
    parsed_limits, parse_part_id = parse_limits(limits or {}), build_part_id_parser(part_by)
    if marker is not None:
        validate_length("--marker", marker)
    tables = [Path(t) for t in (schedule, mm_per_px) if t and not isinstance(t, int | float)]
    csv_output.validate_output_directory(out, tables)

    with sources.open_inspection_source(source, out, finders) as loaded, ExitStack() as stack:
        parts, findings = assign_part_ids(loaded.photos, loaded.root_name, parse_part_id)
        plans = None if schedule is None else read_schedule(Path(schedule), parts)
        criteria = _build_criteria(plans, parsed_limits, loaded.names, bool(finders))
        calibrations = load_calibrations(mm_per_px, loaded.photos)
        detected = sources.run_predictors(loaded, finders)

        width_limited = {normalize_class_name(limit.name) for limit in parsed_limits if limit.size == "max_width"}
        crack_classes = frozenset(
            n for n in detected.names if is_crack_name(n) or normalize_class_name(n) in width_limited
        )
        photo_counts = Counter(map(normalize_file_name, parts))
        multi_view_parts = {key for key in plans or () if photo_counts[key] > 1}
        tasks = [
            AnalysisTask(
                photo, calibration, marker, crack_classes, bool(finders), normalize_file_name(part) in multi_view_parts
            )
            for part, photo, calibration in zip(parts, detected.photos, calibrations, strict=True)
        ]
        stack.enter_context(reuse_process_pool(len(tasks), _PHOTOS_PER_PROCESS))
        part_results = _evaluate_parts(parts, tasks, criteria)

        findings += [*detected.findings, *(finding for part in part_results for finding in part.findings)]
        findings += _iter_setup_findings(part_results, criteria, detected, finders, marker)
        findings += _iter_verdict_findings(part_results, strict) if criteria else ()
        result = _build_result(out, part_results, criteria, sort_by_severity(merge_findings(findings)))
        csv_output.write_tables(out, result.objects, result.parts)
        schedule_name = None if schedule is None else Path(schedule).name
        method = InspectionMethod(source.resolve().name, finders, schedule_name, parsed_limits)
        write_report(result.report, title, part_results, method)
    return result


def _evaluate_parts(parts: Sequence[str], tasks: Sequence[AnalysisTask], criteria: Criteria) -> list[PartResult]:
    """Return failures first. Photos are processed by part to bound the keypoints in memory."""
    by_part: dict[str, tuple[str, list[AnalysisTask]]] = {}
    for part, task in zip(parts, tasks, strict=True):
        by_part.setdefault(normalize_file_name(part), (part, []))[1].append(task)
    for key, plan in (criteria.schedule or {}).items():
        by_part.setdefault(key, (plan.part, []))
    ordered = [task for _, part_tasks in by_part.values() for task in part_tasks]
    analyses = parallel_map(process_photo, ordered, "Measuring", python_bound=True)
    part_results = [
        evaluate_part(part, islice(analyses, len(part_tasks)), criteria) for part, part_tasks in by_part.values()
    ]
    next(analyses, None)  # exhaust the iterator to close its pool
    return sorted(part_results, key=lambda part: (VERDICTS.index(part.verdict), normalize_file_name(part.part)))


def _build_criteria(plans: Schedule | None, limits: Sequence[Limit], names: Sequence[str], by_model: bool) -> Criteria:
    """Reject a limit on an unknown class, since a misspelling would let every part pass.

    Labels may legitimately lack a class, as an intact wall has no crack. That is accepted only if
    the schedule or a limit covers every labelled class, and none has a similar name.
    """
    known = frozenset(map(normalize_class_name, names))
    scheduled = frozenset(key for plan in (plans or {}).values() for key in plan.requirements)
    unchecked = known - scheduled - {normalize_class_name(limit.name) for limit in limits}
    for limit in limits:
        key = normalize_class_name(limit.name)
        if key not in known and (by_model or unchecked or get_close_matches(key, known, cutoff=0.8)):
            raise UsageError(
                f"--limit names '{limit.name}', but the classes of the"
                f" {'model' if by_model else 'labels'} are {', '.join(names)}. Correct the name, or"
                " remove the limit."
            )
    return Criteria(plans, limits, known if by_model else None, scheduled)


def _iter_setup_findings(
    part_results: Sequence[PartResult],
    criteria: Criteria,
    source: InspectionSource,
    predictors: Sequence[Predictor],
    marker: float | None,
) -> Iterator[Finding]:
    photos = [photo for part in part_results for photo in part.photos]
    if uncalibrated := tuple(photo.photo.name for photo in photos if not photo.scale):
        remedy = (
            "Retake it with the markers fully visible, including their white borders."
            if marker
            else "Give --mm-per-px or --marker, or draw a line labelled as: scale 100 mm"
        )
        yield Finding("no-scale", "warning", uncalibrated, f"no scale, so sizes are in pixels. {remedy}")
    if unknown := criteria.scheduled - set(map(normalize_class_name, source.names)):
        message = (
            f"The schedule names {', '.join(sorted(unknown))}, but the classes are"
            f" {', '.join(source.names) or 'none'}. Check the spelling."
        )
        yield Finding("unknown-class", "warning", (), message)
    for predictor in predictors:
        if not predictor.has_bands:
            message = (
                f"The model {predictor.title} has no uncertainty bands, so wide"
                " defaults are used and"
                " more parts go to review. Run `datatools eval` to calibrate them."
            )
            yield Finding("default-bands", "note", (), message)
        if oversized := tuple(p.photo.name for p in photos if predictor.is_downscaled_heavily(*p.size)):
            message = "far larger than the model's input, where fine detail is lost. Try --tile."
            yield Finding("far-larger", "note", oversized, message)


def _iter_verdict_findings(part_results: Sequence[PartResult], strict: bool) -> Iterator[Finding]:
    totals = Counter(part.verdict for part in part_results)
    if totals["fail"]:
        yield Finding("part-failed", "error", (), f"{pluralize(totals['fail'], 'part')} failed.")
    if totals["review"]:
        message = f"{pluralize(totals['review'], 'part')} must be reviewed by a person."
        yield Finding("part-to-review", "error" if strict else "warning", (), message)


def _build_result(
    output_directory: Path, part_results: Sequence[PartResult], criteria: Criteria, findings: list[Finding]
) -> Inspection:
    conditions = {"as scheduled": criteria.schedule is not None, "within the limits": criteria.limits}
    pass_reason = " and ".join(text for text, is_set in conditions.items() if is_set)
    photos = sorted(((p, part.part) for part in part_results for p in part.photos), key=lambda p: p[0].photo.name)
    return Inspection(
        report=output_directory / csv_output.REPORT_FILE,
        objects_file=output_directory / csv_output.OBJECTS_FILE,
        parts_file=output_directory / csv_output.PARTS_FILE,
        verdicts={v: sum(part.verdict == v for part in part_results) for v in VERDICTS},
        parts=[
            InspectedPart(
                part.part,
                part.verdict,
                "; ".join(map(str, part.reasons())) or pass_reason,
                {row.name: row.sure for row in part.counts},
            )
            for part in part_results
        ],
        photos=[
            InspectedPhoto(p.photo.name, part, p.scale.source if p.scale else None, p.mm_per_px) for p, part in photos
        ],
        objects=[
            csv_output.build_object_row(part, observation) for p, part in photos for observation in p.observations
        ],
        findings=findings,
    )
