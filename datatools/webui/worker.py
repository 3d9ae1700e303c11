"""The worker process that runs the checks, so that they do not slow the server.

It reads pickled tasks from stdin and writes pickled `(message_type, *payload)` tuples to stdout.
"""

import gc
import os
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any

from datatools.checks.issues import Issue
from datatools.checks.runner import CheckRunner, create_ingest_issues
from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError, FileError
from datatools.runtime.progress import redirect_progress
from datatools.store.filters import iter_usable_images
from datatools.store.history import find_head_commit
from datatools.store.loader import load_dataset
from datatools.store.manifest import read_manifest
from datatools.store.records import get_shard_index
from datatools.store.state import DatasetState
from datatools.store.transaction import read_lock
from datatools.webui.index import FileStamp, IndexBlock, read_shard_stamp
from datatools.webui.remedies import QueueItemBuilder

_ITEMS_PER_MESSAGE = 1000
_PROGRESS_INTERVAL_SECONDS = 0.2

Snapshot = tuple[DatasetState, list[Sample], dict[int, FileStamp]]


class CheckWorker:
    def __init__(self, output: IO[bytes]) -> None:
        self._output, self._last_report_time = output, 0.0

    def run(self, root: Path, imgsz: int, with_model: bool) -> None:
        state, photos, stamps = self._load_consistent_snapshot(root)
        for shard, shard_photos in groupby(photos, lambda photo: get_shard_index(photo.id)):
            self.send_message("block", shard, IndexBlock(list(shard_photos), stamps.get(shard)))
        images = sorted(iter_usable_images(state, photos), key=lambda image: image.name)
        checks = CheckRunner(Dataset(state.names, tuple(images)), state.settings, imgsz)
        builder = QueueItemBuilder(photos, state.settings)
        families: dict[str, Iterable[Issue]] = {
            "Reading the dataset": create_ingest_issues(state.findings),
            "Checking labels": checks.check_labels(),
            "Checking pictures": checks.check_images(),
            "Looking for copies": checks.check_duplicates(),
        }
        for family, issues in families.items():
            self._send_family(family, builder, issues)
        if with_model:
            self._send_family("Asking the model", builder, checks.check_with_model(self._request_predictions))

    def send_message(self, *message: Any) -> None:
        pickle.dump(message, self._output)
        self._output.flush()

    def report_progress(self, title: str, done: int, total: int) -> None:
        if time.monotonic() > self._last_report_time + _PROGRESS_INTERVAL_SECONDS:
            self._last_report_time = time.monotonic()
            self.send_message("progress", title, done, total)

    def _send_family(self, family: str, builder: QueueItemBuilder, issues: Iterable[Issue]) -> None:
        self.send_message("progress", family, 0, 0)
        items = builder.build_items(issues)
        while batch := list(islice(items, _ITEMS_PER_MESSAGE)):
            self.send_message("cases", batch)
        self.send_message("family", family)

    def _request_predictions(self, photos: Sequence[Sample]) -> Dataset:
        """Request predictions from the server process, which has the model."""
        self.send_message("predict", photos)
        return pickle.load(sys.stdin.buffer)

    def _load_consistent_snapshot(self, root: Path) -> Snapshot:
        """Load optimistically without the read lock, which blocks edits; retry with it on failure.

        A concurrent edit can only make files appear missing, which yields a finding or an error.
        """
        with read_lock(root):
            commit = find_head_commit(root)
        with suppress(FileError, OSError):
            snapshot = self._load_snapshot(root)
            with read_lock(root):
                load_findings = [f for f in snapshot[0].findings if f not in snapshot[0].layout.findings]
                if not load_findings or find_head_commit(root) == commit:
                    return snapshot
        with read_lock(root):
            return self._load_snapshot(root)

    def _load_snapshot(self, root: Path) -> Snapshot:
        total = read_manifest(root).photos
        stamps = {n: read_shard_stamp(root, n) for n in range(get_shard_index(total) + 1)}
        state, records = load_dataset(root)
        photos = []
        for photo in records:
            photos.append(photo)
            self.report_progress("Reading the dataset", len(photos), total)
        return state, sorted(photos, key=lambda photo: photo.id), stamps


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the server kills this process
    warnings.filterwarnings("ignore", module="PIL")
    gc.set_threshold(100_000)
    worker = CheckWorker(os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # keep library output out of the pickle stream
    with suppress(EOFError, BrokenPipeError), redirect_progress(worker.report_progress):
        while True:
            task = pickle.load(sys.stdin.buffer)
            try:
                worker.run(*task)
            except (DatatoolsError, OSError) as error:
                worker.send_message("failed", error)
            else:
                worker.send_message("done")


if __name__ == "__main__":
    main()
