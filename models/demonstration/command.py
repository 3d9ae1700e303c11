"""`demo`: runs the whole pipeline on synthetic slabs."""

from dataclasses import dataclass
from pathlib import Path

import datatools
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.inspection.results import Verdict
from datatools.io.file_index import is_empty_directory
from datatools.io.files import StrPath
from datatools.models.commands.eval.command import eval
from datatools.models.commands.predict.command import predict
from datatools.models.commands.train import train
from datatools.models.demonstration.inspection_images import MARKER_MM, write_inspection_photos
from datatools.models.evaluation.evaluator import BoxScores
from datatools.models.prediction.predictor import load_finder
from datatools.models.training.progress import log_message

_MARKER_FILE = ".datatools-demo"
_FAULTS = ("", "missing", "", "misplaced", "", "")  # of the new slabs
_IMGSZ = 192


@dataclass(frozen=True)
class DemoResult(Displayable):
    data: Path
    report: Path
    run: Path
    map50: float  # on test
    scores: Path | None
    picture: Path  # detections on a slab that the model has not seen
    inspection: Path  # the report on new slabs
    planted: int  # the number of new slabs that have a fault
    verdicts: dict[Verdict, int]
    findings: list[Finding]


def demo(folder: StrPath = "demo", *, photos: int = 60, epochs: int = 8) -> DemoResult:
    """Draw labelled slabs in `folder`, convert, augment, split and check them, train MBAV on them,
    and inspect new ones against a schedule."""
    folder = Path(folder)
    if not is_empty_directory(folder) and not (folder / _MARKER_FILE).exists():
        raise UsageError(f"{folder} is not empty. Name a new directory: datatools demo DIR")
    if photos < 10:
        raise UsageError(f"--photos {photos} is too few. Use 10 or more.")
    # Two levels deep, so that dataset discovery does not mistake it for the user's dataset.
    data, labelled, unlabelled = (folder / "slabs/dataset", folder / "slabs/labelme", folder / "slabs/new")
    data.parent.mkdir(parents=True, exist_ok=True)
    (folder / _MARKER_FILE).touch()

    log_message(f"Drawing {photos} synthetic slabs in {labelled}")
    schedule = folder / "slabs/schedule.csv"
    write_inspection_photos(labelled, [""] * photos)
    write_inspection_photos(unlabelled, _FAULTS, seed=1, schedule=schedule)
    log_message(f"Converting, augmenting, splitting and checking them in {data}")
    findings = datatools.convert(labelled, data).findings
    findings += datatools.augment(data).findings
    findings += datatools.split(data).findings
    report = folder / "qa.html"
    findings += datatools.qa(data, report=report, imgsz=_IMGSZ).findings

    run_index = next(n for n in range(1, 10**6) if not (folder / f"run{n}").exists())
    run, detections = folder / f"run{run_index}", folder / f"detections{run_index}"
    trained = train("mbav", data, recipe="fast", epochs=epochs, imgsz=_IMGSZ, out=run)
    scored = eval(run, data)  # also selects the thresholds that `predict` uses
    assert isinstance(scored.overall, BoxScores)
    findings += trained.findings + scored.findings + predict(run, unlabelled, detections).findings
    preview = min((detections / "previews").glob("*.jpg"))

    log_message(f"Inspecting {len(_FAULTS)} new slabs against {schedule}")
    output_directory, finders = folder / f"inspection{run_index}", [load_finder(run)]
    inspected = datatools.inspect(unlabelled, output_directory, finders=finders, marker=MARKER_MM, schedule=schedule)
    # Some slabs fail by design, which must not fail the demo.
    findings += (finding for finding in inspected.findings if not finding.kind.startswith("part-"))
    return DemoResult(
        data=data,
        report=report,
        run=run,
        map50=scored.overall.map50.value,
        scores=scored.report,
        picture=preview,
        inspection=inspected.report,
        planted=sum(map(bool, _FAULTS)),
        verdicts=inspected.verdicts,
        findings=findings,
    )
