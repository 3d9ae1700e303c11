"""`datatools models`: each network's size, with the figures from its paper."""

from collections.abc import Sequence
from dataclasses import dataclass

from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.io.files import StrPath, read_json
from datatools.models.nets.papers import PAPERS, find_paper
from datatools.models.nets.registry import AUTO, BUILTIN_MODELS, CONFIG_DIRECTORY, find_architecture, get_task

# Counting needs torch, which takes seconds to import. A test checks these against `measure_model`.
SIZES_FILE = CONFIG_DIRECTORY / "sizes.json"


@dataclass(frozen=True)
class ListedModel:
    name: str
    classes: int
    params: int
    gflops: float
    paper_params: int | None
    paper_gflops: float | None


@dataclass(frozen=True)
class ListedModels(Displayable):
    models: list[ListedModel]
    findings: list[Finding]


def models(names: Sequence[StrPath] = ()) -> ListedModels:
    """List fused parameters and true GFLOPs at 640 x 640 of `names`, or of all built-in models."""
    return ListedModels([_describe_model(model) for model in names or ("yolov8n", *BUILTIN_MODELS)], [])


def _describe_model(model: StrPath) -> ListedModel:
    name, architecture = find_architecture(model)
    if name == AUTO or get_task(architecture) != "detect":
        raise UsageError(f"The size of {name} depends on its backbone. Name a detector.")
    paper = PAPERS[find_paper(name) or "mbav"]
    params, gflops = read_json(SIZES_FILE, dict[str, tuple[int, float]]).get(str(model)) or measure_model(model)
    row = paper.rows.get(name.removesuffix("-counted"))
    published = (row.params, row.gflops) if row else (None, None)
    return ListedModel(name, paper.classes, params, gflops, *published)


def measure_model(model: StrPath) -> tuple[int, float]:
    from datatools.models.nets.complexity import measure_complexity
    from datatools.models.nets.detection import Network

    name, architecture = find_architecture(model)
    class_count = PAPERS[find_paper(name) or "mbav"].classes
    size = measure_complexity(Network(architecture, [str(i) for i in range(class_count)], model))
    return size.params, round(size.gflops, 2)
