"""Infer or verify the box format (xywh, xyxy or cxcywh) of a source.

One photo is rarely conclusive: a small box near the top left corner fits in every format. So the
source is evaluated as a whole and then, since datasets get merged, per directory or per table.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from datatools.core.errors import DatatoolsError
from datatools.core.findings import Finding, Severity
from datatools.core.outlines import BoxFormat
from datatools.core.text import pluralize
from datatools.formats.box_formats import BOX_FORMAT_DESCRIPTIONS, BOX_FORMATS, MAX_MISFIT_FRACTION, BoxFormatFit
from datatools.ingest.sample_builder import SampleResult

_MIN_MISFIT_PHOTOS = 5  # that contradict the declared format, to override it for their whole group
_MIN_MISFIT_FRACTION = 0.1
_MIN_MISFIT_BOXES = 3  # sufficient if every photo contradicts the declared format
_MIN_XYWH_FRACTION = 0.8

Fits = dict[int, BoxFormatFit]  # by result index


@dataclass
class BoxFormatDecision:
    reparse: dict[BoxFormat, list[int]] = field(default_factory=lambda: defaultdict(list))
    rejected: list[int] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)


def infer_box_formats(
    results: Sequence[SampleResult], *, is_declared: bool, requested: BoxFormat | None
) -> BoxFormatDecision:
    """`is_declared`: the file format defines a box format. `requested` is --box-format."""
    fits = {index: result.fit for index, result in enumerate(results) if result.fit}
    checker = _BoxFormatChecker(results)
    if requested:
        checker.check_requested(fits, requested)
    elif fits and not is_declared:
        checker.infer_format(fits)
    else:
        for used in BOX_FORMATS:
            checker.check_declared({i: fit for i, fit in fits.items() if fit.box_format == used}, used)
    if scaled := [index for index, result in enumerate(results) if result.is_normalized]:
        message = (
            "all coordinates are between 0 and 1, so they are read as normalized, although the"
            " format specifies pixels. To see the boxes, run: datatools qa"
        )
        checker.report_finding("fractions-for-pixels", "warning", scaled, message)
    return checker.decision


def _find_fitting_formats(fits: Iterable[BoxFormatFit]) -> list[BoxFormat]:
    """Return the formats with few misfits or, failing that, far fewer than the format in use.
    cxcywh in pixels is rare, so it is returned only if no other format fits."""
    fits = list(fits)
    misfit_counts = {f: sum(fit.count_misfits(f) for fit in fits) for f in BOX_FORMATS}
    tolerance = MAX_MISFIT_FRACTION * sum(fit.box_count for fit in fits)
    formats = [f for f in BOX_FORMATS if misfit_counts[f] <= tolerance]
    relaxed_tolerance = sum(fit.count_misfits(fit.box_format) for fit in fits) / 5
    formats = formats or [f for f in BOX_FORMATS if misfit_counts[f] <= relaxed_tolerance]
    if len(formats) > 1 and not any(fit.is_normalized for fit in fits):
        return [f for f in formats if f != "cxcywh"]
    return formats


def _describe_formats(formats: Iterable[BoxFormat]) -> str:
    return " or ".join(BOX_FORMAT_DESCRIPTIONS[f] for f in formats)


class _BoxFormatChecker:
    def __init__(self, results: Sequence[SampleResult]) -> None:
        self.results, self.decision = results, BoxFormatDecision()

    def report_finding(self, kind: str, severity: Severity, indices: Iterable[int], message: str) -> None:
        files = tuple(dict.fromkeys(self.results[index].file for index in indices))
        self.decision.findings.append(Finding(kind, severity, files, message))

    def check_requested(self, fits: Fits, requested: BoxFormat) -> None:
        if not fits and any(result.photo and result.shape_count for result in self.results):
            message = "--box-format changes nothing here: no box is written as four numbers."
            self.report_finding("box-format-unused", "warning", (), message)
        misfits = [index for index, fit in fits.items() if fit.count_misfits(requested)]
        if misfits and (fitting := _find_fitting_formats(fits.values())) and requested not in fitting:
            message = (
                f"read as {requested}, as --box-format specifies, but the boxes do not fit their"
                f" images. They fit as {_describe_formats(fitting)}."
            )
            self.report_finding("box-format-doubted", "warning", misfits, message)

    def infer_format(self, fits: Fits) -> None:
        fitting = _find_fitting_formats(fits.values())
        if len(fitting) != 1:
            cause = f"both as {' and as '.join(fitting)}" if fitting else "in no supported format"
            raise DatatoolsError(
                f"{self.results[min(fits)].file}: the boxes fit their images {cause}. Look the"
                f" format up where the data came from, and add --box-format with"
                f" {_describe_formats(BOX_FORMATS)}."
            )
        self.decision.reparse[fitting[0]] += (i for i in fits if fits[i].box_format != fitting[0])
        message = f"Boxes are read as {fitting[0]}, the only box format that fits the images."
        self.report_finding("box-format", "note", (), message)
        self._check_swapped({i: fit for i, fit in fits.items() if fit.box_format == fitting[0]})

    def check_declared(self, fits: Fits, used: BoxFormat) -> None:
        if not any(fit.count_misfits(used) for fit in fits.values()):
            return
        photo_counts = Counter(self.results[index].file for index in fits)
        groups: dict[str, Fits] = defaultdict(dict)
        for index, fit in fits.items():
            file = self.results[index].file
            groups[file if photo_counts[file] > 1 else posixpath.dirname(file)][index] = fit
        remaining: Fits = {}
        fitting = _find_fitting_formats(fits.values())
        consistent: Fits = {}
        for group in groups.values():
            group_formats = _find_fitting_formats(group.values())
            if used not in fitting and fitting and (not group_formats or set(group_formats) & set(fitting)):
                consistent |= group
            elif not self._try_override(group, used):
                remaining |= group
        if not self._try_override(consistent, used):
            remaining |= consistent
        misfits = [index for index, fit in remaining.items() if fit.count_misfits(used)]
        fitting = _find_fitting_formats(remaining.values())
        if used != "xyxy" and len(misfits) > 1 and fitting and used not in fitting:
            self._reject_photos(misfits, used, fitting)
        self._check_swapped(remaining)

    def _try_override(self, fits: Fits, used: BoxFormat) -> bool:
        misfits = [fit for fit in fits.values() if fit.count_misfits(used)]
        many_misfit = len(misfits) >= max(_MIN_MISFIT_PHOTOS, _MIN_MISFIT_FRACTION * len(fits))
        all_misfit = len(misfits) == len(fits) > 1
        all_misfit = all_misfit and sum(fit.count_misfits(used) for fit in misfits) >= _MIN_MISFIT_BOXES
        if not (many_misfit or all_misfit) or used in (fitting := _find_fitting_formats(fits.values())) or not fitting:
            return False
        if len(fitting) > 1:
            self._reject_photos(list(fits), used, fitting)
            return True
        if others := [i for i, fit in fits.items() if fit.count_misfits(fitting[0]) > fit.count_misfits(used)]:
            self._reject_photos(others, fitting[0], [used])
        self.decision.reparse[fitting[0]] += fits
        message = (
            f"the boxes are read as {BOX_FORMAT_DESCRIPTIONS[fitting[0]]}. As {used}, which the"
            " format specifies,"
            f" those of {pluralize(len(misfits), 'photo')} do not fit. To see them,"
            " run: datatools qa."
            f" If they are wrong, convert with --box-format {used}"
        )
        self.report_finding("box-format", "warning", fits, message)
        return True

    def _check_swapped(self, fits: Fits) -> None:
        """Some tools store corners in drag order. Such boxes rarely fit as xywh."""
        swapped = [index for index, fit in fits.items() if fit.swapped]
        fit_as_xywh = [index for index in swapped if not fits[index].count_misfits("xywh")]
        if fit_as_xywh and len(fit_as_xywh) >= _MIN_XYWH_FRACTION * len(swapped):
            self._reject_photos(fit_as_xywh, "xyxy", ["xywh"])
        elif swapped:
            message = "a box has its second corner before its first, so the two are swapped."
            self.report_finding("corners-swapped", "warning", swapped, message)

    def _reject_photos(self, indices: list[int], used: BoxFormat, fitting: list[BoxFormat]) -> None:
        self.decision.rejected += indices
        message = (
            f"{pluralize(len(indices), 'photo')} skipped: the boxes do not fit as"
            f" {BOX_FORMAT_DESCRIPTIONS[used]},"
            f" but fit as {_describe_formats(fitting)}. Correct them or, if the whole"
            " source uses one box"
            " format, specify it with --box-format."
        )
        self.report_finding("doubtful-box-format", "error", indices, message)
