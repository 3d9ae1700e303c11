"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

ProgressListener = Callable[[str, int, int], None]  # title, completed count, total count

_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=None)


@contextmanager
def redirect_progress(listener: ProgressListener) -> Iterator[None]:
    """Send progress to `listener` instead of the progress bar."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def track_progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    if listener := _listener.get():
        completed = 0

        def advance_progress(increment: int) -> None:
            nonlocal completed
            completed += increment
            listener(title, completed, total)

        yield advance_progress
        return
    if not (total and sys.stderr and sys.stderr.isatty()):
        yield lambda increment: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total)
        yield lambda increment: bar.advance(task, increment)
