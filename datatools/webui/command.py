"""The `review` command."""

import os
import secrets
import socket
import threading
import zlib
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import uvicorn

from datatools.checks.options import Detector, validate_imgsz
from datatools.core.display import Displayable
from datatools.core.errors import UsageError
from datatools.core.findings import Finding
from datatools.ingest.discovery import locate_native_dataset
from datatools.io.files import StrPath
from datatools.store.manifest import is_dataset
from datatools.webui.server import build_app
from datatools.webui.workspace import Workspace

_LOOPBACK = "127.0.0.1"
_PORTS = range(20000, 30000)  # below the ephemeral port range


@dataclass
class ReviewServer(Displayable):
    """A running review server. It stops on `close` or at the end of a `with` block."""

    url: str
    data: Path
    findings: list[Finding]  # about pre-labels that cannot be displayed

    def __post_init__(self) -> None:
        self._exit_stack, self._closed = ExitStack(), threading.Event()

    def wait(self) -> None:
        """Block until Ctrl-C or `close`."""
        with suppress(KeyboardInterrupt):
            while not self._closed.wait(0.5):  # on Windows, Ctrl-C needs a wait with a timeout
                pass

    def close(self) -> None:
        """Stop the server, after any commit in progress has finished."""
        self._exit_stack.close()
        self._closed.set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def review(
    prelabels: StrPath | None = None,
    data: StrPath | None = None,
    *,
    detector: Detector | None = None,
    imgsz: int = 640,
    port: int | None = None,
) -> ReviewServer:
    """Serve a web page on localhost for reviewing findings and correcting labels.

    Returns immediately; open the result's `url`. `prelabels` is a directory written by `predict`
    or `pick`, whose predictions the page also presents. `detector` and `imgsz` are as for `qa`.
    """
    validate_imgsz(imgsz)
    if prelabels is not None and is_dataset(Path(prelabels)):
        if data is not None:
            raise UsageError(f"{prelabels} is a dataset, not pre-labels. Pass only one dataset.")
        prelabels, data = None, prelabels
    if prelabels is not None and not os.path.isdir(prelabels):
        raise UsageError(f"{prelabels} is not a directory. Pass the output of `datatools predict`.")
    root, token = locate_native_dataset(data), secrets.token_urlsafe(18)
    with ExitStack() as stack:
        listener = stack.enter_context(_open_listener(root, port))
        prelabel_directory = None
        if prelabels is not None:
            from datatools.webui.prelabels import open_prelabels  # slow to import

            prelabel_directory = stack.enter_context(open_prelabels(Path(prelabels), root))
        workspace = stack.enter_context(closing(Workspace(root, imgsz, detector)))
        app = build_app(workspace, prelabel_directory, token)
        server = uvicorn.Server(uvicorn.Config(app, ws="none", lifespan="off", log_config=None, proxy_headers=False))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http://{_LOOPBACK}:{listener.getsockname()[1]}/{token}/"
        thread.start()
        stack.callback(thread.join)
        stack.callback(setattr, server, "should_exit", True)
        review_server = ReviewServer(url, root, prelabel_directory.findings if prelabel_directory else [])
        review_server._exit_stack = stack.pop_all()
        return review_server


def _open_listener(root: Path, port: int | None) -> socket.socket:
    """The default port is stable per dataset, since browser storage is scoped by port."""
    default_port = _PORTS[zlib.crc32(os.fsencode(root)) % len(_PORTS)]
    try:
        listener = socket.create_server((_LOOPBACK, default_port if port is None else port))
    except (OSError, OverflowError) as error:
        if port is not None:
            raise UsageError(f"Port {port} cannot be used. Pass another, or omit it.") from error
        return _open_listener(root, 0)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
