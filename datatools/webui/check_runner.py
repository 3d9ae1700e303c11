"""Run the checks in a worker process, and rerun them after the dataset changes."""

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from datatools.checks.options import Detector
from datatools.core.dataset import Dataset, Sample
from datatools.core.errors import DatatoolsError
from datatools.core.objects import Objects
from datatools.io.locking import LockBusyError
from datatools.runtime.progress import redirect_progress
from datatools.webui.index import DatasetIndex
from datatools.webui.queue import FamilyResults, FindingQueue

_MIN_DEBOUNCE_SECONDS = 1.0  # after an edit
_NICENESS = 10
_PREDICTION_BATCH_SIZE = 8
_NO_PREDICTIONS = Objects.from_boxes(scores=())


@dataclass(frozen=True)
class CheckProgress:
    title: str = "Reading the dataset"  # empty once the checks have ended
    done: int = 0
    total: int = 0
    problem: str = ""


class CheckRunner:
    """Drives the worker from a thread that accesses `queue` and `index` only under `lock`."""

    def __init__(
        self,
        root: Path,
        imgsz: int,
        detector: Detector | None,
        queue: FindingQueue,
        index: DatasetIndex,
        lock: threading.RLock,
    ) -> None:
        self._task, self._detector = (root, imgsz, detector is not None), detector
        self._queue, self._index, self._lock = queue, index, lock
        self.progress = CheckProgress()
        self._next_run_time: float | None = 0.0
        self._last_duration = 0.0
        self._edited_photos: dict[int, Sample] = {}  # since this run began
        self._predictions: dict[str, Objects] = {}  # by image digest
        self._model_class_names: tuple[str, ...] = ()
        self._process: subprocess.Popen[bytes] | None = None
        self._is_aborted = False
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_scheduler, daemon=True)
        self._thread.start()

    def schedule_rerun(self, photos: Sequence[Sample]) -> None:
        """Debounce the next run by the duration of the last one, to limit the CPU load."""
        self._edited_photos |= {photo.id: photo for photo in photos}
        self._next_run_time = time.monotonic() + max(_MIN_DEBOUNCE_SECONDS, self._last_duration)

    def restart_checks(self) -> None:
        """Rerun now. A run in progress is aborted, since its files may have moved."""
        self._next_run_time = 0.0
        if self.progress.title:
            self._kill_worker()
        self.progress = CheckProgress()

    def close(self) -> None:
        self._closing.set()
        while self._thread.is_alive():  # the thread may be about to spawn a new worker
            self._kill_worker()
            self._thread.join(0.1)
        self._reap_worker()

    def _run_scheduler(self) -> None:
        while not self._closing.wait(0.05):
            with self._lock:
                if self._next_run_time is None or time.monotonic() < self._next_run_time:
                    continue
                self._next_run_time, self._edited_photos, self.progress = None, {}, CheckProgress()
                if self._is_aborted:
                    self._reap_worker()
            start, error_message = time.monotonic(), ""
            try:
                with redirect_progress(lambda *_: None):
                    self._run_checks()
            except LockBusyError:
                self._next_run_time = time.monotonic() + _MIN_DEBOUNCE_SECONDS
            except (EOFError, BrokenPipeError, pickle.UnpicklingError):
                error_message = "" if self._is_aborted else "The checks crashed. See the terminal."
                self._kill_worker()
            except Exception as error:  # a model can raise anything, and the page must report it
                error_message = str(error) if isinstance(error, DatatoolsError | OSError) else repr(error)
                self._kill_worker()
            with self._lock:
                self._last_duration = time.monotonic() - start
                if self._next_run_time != 0:
                    self.progress = CheckProgress("", problem=error_message)

    def _run_checks(self) -> None:
        if self._process is None:
            command = [sys.executable, "-P", "-Xutf8", "-m", "datatools.webui.worker"]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            with suppress(AttributeError, OSError):  # Windows has no setpriority
                os.setpriority(os.PRIO_PROCESS, self._process.pid, _NICENESS)
        requests, responses = self._process.stdin, self._process.stdout
        assert requests and responses
        pickle.dump(self._task, requests)
        requests.flush()
        results, predicted_count = FamilyResults(), 0
        while True:
            message_type, *payload = pickle.load(responses)
            if message_type == "predict":
                pickle.dump(self._predict_photos(payload[0], predicted_count), requests)
                requests.flush()
                predicted_count += len(payload[0])
                continue
            with self._lock:
                match message_type:
                    case "progress":
                        self.progress = CheckProgress(*payload)
                    case "block":
                        self._index.set_block(*payload)
                    case "cases":
                        results.add_items(*payload)
                    case "family":
                        self._queue.set_results(payload[0], results, self._edited_photos.values())
                        results = FamilyResults()
                    case "failed":
                        raise payload[0]
                    case _:
                        return

    def _predict_photos(self, photos: Sequence[Sample], progress_offset: int) -> Dataset:
        """Predict each image once across runs. Files that were deleted meanwhile are skipped."""
        assert self._detector
        with self._lock:
            cache, total = self._predictions, sum(self._index.count_facets()["split"].values())
        for start in range(0, len(photos), _PREDICTION_BATCH_SIZE):
            if self._is_aborted:
                raise EOFError
            self.progress = CheckProgress("Asking the model", progress_offset + start, total)
            batch = photos[start : start + _PREDICTION_BATCH_SIZE]
            if uncached := [p for p in batch if p.digest not in cache and os.path.exists(p.path)]:
                predictions = self._detector(uncached)
                self._model_class_names = predictions.names
                cache |= {p.digest: s.objects for p, s in zip(uncached, predictions.samples, strict=True)}
        samples = (photo.with_objects(cache.get(photo.digest, _NO_PREDICTIONS)) for photo in photos)
        return Dataset(self._model_class_names, tuple(samples))

    def _kill_worker(self) -> None:
        if process := self._process:
            self._is_aborted = True
            process.kill()

    def _reap_worker(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                pass
        self._process, self._is_aborted = None, False
