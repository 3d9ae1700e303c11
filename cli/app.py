"""The `datatools` command."""

import atexit
import gc
import io
import os
import sys
import warnings
from typing import Annotated

import typer

from datatools.cli import (
    curation,
    data,
    demo,
    evaluation,
    history,
    hub,
    inspection,
    pick,
    prediction,
    qa,
    tile,
    training,
)

app = typer.Typer(
    no_args_is_help=True,
    context_settings={"max_content_width": 100},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich would double the time that --help takes
)
for command in (
    demo.demo,
    *(data.convert, data.augment, tile.tile, data.split, data.stats),
    *(qa.qa, curation.fix, curation.review, pick.pick),
    *(history.history, history.undo, hub.pull, hub.push),
    *(training.models, training.train),
    *(evaluation.eval, evaluation.compare, prediction.predict, prediction.export),
    *(inspection.inspect, inspection.marker),
):
    app.command()(command)


def _print_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        typer.echo(f"datatools {version('datatools')}")
        raise typer.Exit


@app.callback()
def _configure_process(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """From labelled photos to a checked YOLO dataset, a trained model and an inspection report."""
    if context.invoked_subcommand in ("compare", "demo", "eval", "inspect", "pick", "predict", "train"):
        from datatools.runtime.allocator import retain_freed_memory

        retain_freed_memory()


def main() -> None:
    if sys.getfilesystemencoding() != "utf-8" and not sys.flags.utf8_mode:
        # Dataset file names are UTF-8, and the file system encoding is fixed at startup.
        os.execve(sys.executable, [sys.executable, "-Xutf8", *sys.orig_argv[1:]], os.environ)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Corrupt images are already reported as findings, with their file names.
    warnings.filterwarnings("ignore", module="PIL")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "OFF")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the worker pools use all cores
    # Imports and labels allocate many objects but few cycles, so frequent collection wastes time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    app(prog_name="datatools")
