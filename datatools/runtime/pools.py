"""Thread and process pools that use all local cores without oversubscription."""

import gc
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import loky

from datatools.runtime.allocator import raise_mmap_threshold

_THREAD_COUNT_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM")


def count_cores() -> int:
    """Return the number of usable cores, given affinity masks and container quotas."""
    return int(loky.cpu_count())


@contextmanager
def open_thread_pool(workers: int) -> Iterator[Executor]:
    raise_mmap_threshold()
    with ExitStack() as stack:
        if cv2 := sys.modules.get("cv2"):  # the pool already uses every core
            stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        yield stack.enter_context(ThreadPoolExecutor(workers))


@contextmanager
def open_process_pool(workers: int) -> Iterator[Executor]:
    # Unlike multiprocessing, loky neither forks nor needs a __main__ guard in users' scripts.
    pool = loky.ProcessPoolExecutor(
        workers,
        initializer=_initialize_worker,
        initargs=(os.getpid(),),
        env=dict.fromkeys(_THREAD_COUNT_VARIABLES, "1"),
    )
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.05)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent stops the workers
    gc.set_threshold(100_000)  # labels allocate many objects but few cycles
    raise_mmap_threshold()
    if os.name == "posix":  # on other systems, an orphan's parent id does not change
        threading.Thread(target=exit_with_parent, daemon=True).start()
