"""From labelme polygons to a checked, augmented, leak-free YOLO dataset.

Each data command is a function here; the model commands are in `datatools.models`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from datatools.commands.augment import augment
    from datatools.commands.convert.command import convert
    from datatools.commands.fix.command import fix
    from datatools.commands.history import history, undo
    from datatools.commands.inspect import inspect
    from datatools.commands.marker import marker
    from datatools.commands.pick import pick
    from datatools.commands.pull import pull
    from datatools.commands.push import push
    from datatools.commands.qa.command import qa
    from datatools.commands.split import split
    from datatools.commands.stats import stats
    from datatools.commands.tile import tile
    from datatools.core.dataset import Dataset, Sample
    from datatools.core.errors import DatatoolsError, UsageError
    from datatools.core.findings import Finding
    from datatools.ingest.loader import open_dataset
    from datatools.runtime.parallel import cluster, run_on
    from datatools.webui.command import review

__all__ = [
    "Dataset", "DatatoolsError", "Finding", "Sample", "UsageError", "augment", "cluster", "convert",
    "fix", "history", "inspect", "marker", "open_dataset", "pick", "pull", "push", "qa", "review",
    "run_on", "split", "stats", "tile", "undo",
]  # fmt: skip

# Imported on first access, to keep start-up fast.
_EXPORTS_BY_MODULE = {
    "core.dataset": ("Dataset", "Sample"),
    "core.errors": ("DatatoolsError", "UsageError"),
    "core.findings": ("Finding",),
    "ingest.loader": ("open_dataset",),
    "runtime.parallel": ("cluster", "run_on"),
    "commands.augment": ("augment",),
    "commands.convert.command": ("convert",),
    "commands.history": ("history", "undo"),
    "commands.pull": ("pull",),
    "commands.push": ("push",),
    "commands.qa.command": ("qa",),
    "commands.split": ("split",),
    "commands.stats": ("stats",),
    "webui.command": ("review",),
    "commands.fix.command": ("fix",),
    "commands.inspect": ("inspect",),
    "commands.marker": ("marker",),
    "commands.pick": ("pick",),
    "commands.tile": ("tile",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
