"""The HTML page of an evaluation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from datatools.core.boxes import compute_box_areas
from datatools.core.dataset import Sample
from datatools.models.commands.eval.error_analysis import Mistake, Mistakes
from datatools.models.commands.eval.result import Evaluation
from datatools.models.evaluation.matching import Matches
from datatools.models.evaluation.metrics import RECALL_STEPS, compute_precision_curve
from datatools.models.nets.model_file import RUN_FILE
from datatools.models.prediction.postprocessing import get_scores
from datatools.report.templating import write_page
from datatools.report.thumbnails import BoxOverlay, Thumbnail, ThumbnailSpec, compute_tight_region, render_thumbnails

_THUMBNAIL_PX = 300
_MAX_THUMBNAILS = 96  # in each gallery, divided among the classes
_MIN_PER_CLASS = 4


@dataclass(frozen=True)
class Gallery:
    name: str
    total: int
    pictures: list[tuple[Thumbnail, str]]


def write_report(path: Path, result: Evaluation, matches: Matches, mistakes: Mistakes) -> None:
    names = list(result.thresholds)
    curves = {
        name: (RECALL_STEPS, compute_precision_curve(matches, class_id)) if name in result.classes else ([], [])
        for class_id, name in enumerate(names)
    }
    by_area = sorted(mistakes.misses, key=lambda m: -compute_box_areas(m.truth.xyxy)[m.row])
    by_score = sorted(mistakes.false_alarms, key=lambda m: -get_scores(m.predicted)[m.row])
    write_page(
        path,
        "evaluation.html",
        result=result,
        model=format_model_title(result.model),
        curves=curves,
        axis=[*names, "(none)"],
        misses=_build_galleries(by_area, names, predicted=False),
        false_alarms=_build_galleries(by_score, names, predicted=True),
    )


def format_model_title(file: Path) -> str:
    run = file.resolve().parent
    return f"{run.name}/{file.name}" if (run / RUN_FILE).exists() else file.name


def _build_galleries(mistakes: Sequence[Mistake], names: Sequence[str], predicted: bool) -> list[Gallery]:
    by_class = defaultdict(list)
    for mistake in mistakes:
        sample = mistake.predicted if predicted else mistake.truth
        by_class[int(sample.class_ids[mistake.row])].append((mistake, sample))
    galleries = []
    for class_id, group in sorted(by_class.items()):
        views, captions = [], []
        for mistake, sample in group[: max(_MAX_THUMBNAILS // len(by_class), _MIN_PER_CLASS)]:
            marks = [_create_mark(sample, mistake.row, highlighted=True)]
            if mistake.other is not None:
                marks.append(_create_mark(mistake.truth if predicted else mistake.predicted, mistake.other))
            views.append(ThumbnailSpec(mistake.truth, marks, compute_tight_region(marks[0].box, sample), _THUMBNAIL_PX))
            score = f"{get_scores(sample)[mistake.row]:.2f} · " if predicted else ""
            captions.append(f"{score}{mistake.cause} · {mistake.truth.name}")
        captioned = list(zip(render_thumbnails(views), captions, strict=True))
        galleries.append(Gallery(names[class_id], len(group), captioned))
    return galleries


def _create_mark(sample: Sample, row: int, highlighted: bool = False) -> BoxOverlay:
    """Omit the class name, which would hide a small object. The heading and caption show it."""
    x1, y1, x2, y2 = sample.xyxy[row].tolist()
    return BoxOverlay(
        (x1, y1, x2, y2),
        "#ffd400" if highlighted else "#fff",
        dashed=sample.guessed,
        faint=not highlighted,
        lit=highlighted,
    )
