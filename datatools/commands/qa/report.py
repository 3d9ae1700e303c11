"""The QA report."""

from collections.abc import Sequence
from pathlib import Path

from datatools.checks.issues import Issue
from datatools.commands.qa.galleries import build_class_gallery, build_variant_gallery
from datatools.commands.qa.plots import render_plots
from datatools.commands.qa.sections import build_sections
from datatools.core.box_table import BoxTable
from datatools.core.statistics import compute_statistics
from datatools.ingest.loader import OpenedDataset
from datatools.ingest.unlabelled import UNLABELLED_FORMAT
from datatools.io.files import StrPath
from datatools.report.templating import write_page
from datatools.report.thumbnails import render_thumbnails


def write_report(
    path: StrPath, opened: OpenedDataset, issues: Sequence[Issue], verdict: str, imgsz: int, dismissed_count: int = 0
) -> Path:
    """`issues` must be sorted with the most urgent first."""
    dataset = opened.dataset
    counts = compute_statistics(dataset.names, dataset.samples)
    report_sections = build_sections(issues, opened)
    cards = [card for section in report_sections for card in section.cards]
    class_rows = list(build_class_gallery(BoxTable(dataset.photos().samples), dataset.names))
    variant_rows = list(build_variant_gallery(dataset))
    views = [view for _, row in (*class_rows, *variant_rows) for view, _ in row]
    views += (view for card in cards for view in card.views)
    thumbnails_by_id = dict(zip(map(id, views), render_thumbnails(views), strict=True))
    return write_page(
        path,
        "qa.html",
        name=opened.root.name,
        format=opened.format,
        verdict=verdict,
        dismissed=dismissed_count,
        is_labelled=opened.format != UNLABELLED_FORMAT,
        counts=counts,
        plots=list(render_plots(BoxTable(dataset.without_tiles().samples), counts, dataset.names, imgsz)),
        classes=class_rows,
        families=variant_rows,
        sections=report_sections,
        cards=cards,
        drawn=lambda view: thumbnails_by_id[id(view)],
    )
