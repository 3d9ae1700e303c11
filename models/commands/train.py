"""`train`."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datatools.core.errors import UsageError
from datatools.io.files import StrPath

if TYPE_CHECKING:
    from datatools.models.training.run_directory import Trained


def train(
    model: StrPath | None = None,
    data: StrPath | None = None,
    *,
    recipe: StrPath | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    imgsz: int | None = None,
    batch: int | None = None,
    device: str | int | None = None,
    backbone: StrPath | None = None,
    weights: StrPath | None = None,
    seed: int | None = None,
    out: StrPath | None = None,
    resume: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    ratio: str | None = None,
) -> "Trained":
    """Train `model`, a name or a YAML file, and save its best epoch in the run directory `out`.

    Omitted options come from `recipe`, which defaults to that of the model's paper. `settings` are
    those of `--set`. `resume` continues a run directory, and returns at once if it is finished.
    `ratio` splits an unsplit dataset, in place of the paper's ratio. `minutes` shortens the whole
    schedule to fit. `backbone` is a pretrained timm network's name, directory or file.
    """
    start_time = time.time()  # before torch is imported, which takes seconds
    from datatools.models.nets.backbones import find_backbone
    from datatools.models.nets.registry import find_architecture
    from datatools.models.training.run import resume_run, start_run
    from datatools.models.training.run_config import apply_resume_overrides
    from datatools.models.training.run_directory import read_run_card

    options = {"epochs": epochs, "minutes": minutes, "imgsz": imgsz, "batch": batch, "seed": seed}
    overrides = dict(settings or {}) | {key: value for key, value in options.items() if value is not None}
    if resume is not None:
        card = read_run_card(Path(resume))
        unchanged = {
            "model": model in (None, card.name) or find_architecture(model or "")[0] == card.name,
            "--recipe": recipe is None or str(recipe) == card.recipe,
            "--weights": weights is None or str(Path(weights).resolve()) == card.weights,
            "--backbone": backbone is None or find_backbone(backbone).source == card.backbone,
            "--out": out is None or Path(out).resolve() == Path(resume).resolve(),
        }
        return resume_run(Path(resume), apply_resume_overrides(card, overrides, unchanged), data, device, start_time)
    if model is None:
        raise UsageError("Name a model, as in `datatools train mbav`, or a run to --resume.")
    return start_run(
        model,
        data,
        recipe=recipe,
        settings=overrides,
        weights=weights,
        backbone=backbone,
        ratio=ratio,
        device=device,
        output_directory=out,
        start_time=start_time,
    )
