"""An ordered parallel map, on local cores or on any `concurrent.futures.Executor`."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from contextvars import Context, ContextVar
from functools import cache
from typing import TypeVar

from datatools.core.errors import DatatoolsError, build_missing_extra_error
from datatools.runtime.progress import track_progress

Item = TypeVar("Item")
Result = TypeVar("Result")

MIN_ITEMS_PER_PROCESS = 750  # with fewer, process start-up costs more than it saves
_MIN_POOL_ITEMS = 16  # fewer items are not worth sending even to a running process
_MAX_SERIAL_SECONDS = 0.001  # per item; below this, GIL contention makes threads slower
_WARM_UP_SECONDS = 0.03
_executor: ContextVar[Executor | None] = ContextVar("executor", default=None)
_shared_pool: ContextVar[Callable[[], Executor] | None] = ContextVar("kept", default=None)
_shared_pool_size: ContextVar[int] = ContextVar("most_kept", default=0)
_thread_state = threading.local()


@contextmanager
def run_on(executor: Executor) -> Iterator[None]:
    """Run per-photo tasks on `executor`, whose workers must see the same paths as this process."""
    token = _executor.set(executor)
    try:
        yield
    finally:
        _executor.reset(token)


@contextmanager
def cluster(address: str) -> Iterator[None]:
    """Run per-photo tasks on the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError as error:
        raise build_missing_extra_error("cluster", "--scheduler") from error
    try:
        client = Client(address, timeout=10, set_as_default=False)
        client.wait_for_workers(1, timeout=30)
    except (OSError, ValueError) as error:
        raise DatatoolsError(
            f"No Dask scheduler with workers answers at {address} ({error}). Start `dask scheduler`"
            " and `dask worker ADDRESS`, or omit --scheduler."
        ) from error
    with client, run_on(client.get_executor(pure=False)):
        yield


@contextmanager
def reuse_process_pool(item_count: int, items_per_process: int = 0) -> Iterator[None]:
    """Share one lazily started process pool among the `python_bound` maps in this block. A nested
    block gets its own pool only if it allows more workers."""
    max_workers = item_count // (items_per_process or MIN_ITEMS_PER_PROCESS)
    with ExitStack() as stack:
        if max_workers > _shared_pool_size.get() and not _executor.get():
            stack.callback(_shared_pool_size.reset, _shared_pool_size.set(max_workers))
            stack.callback(_shared_pool.reset, _shared_pool.set(_create_lazy_pool(max_workers, stack)))
        yield


def _create_lazy_pool(max_workers: int, stack: ExitStack) -> Callable[[], Executor] | None:
    @cache
    def get_pool() -> Executor:
        from datatools.runtime import pools  # slow to import

        workers = min(max_workers, pools.count_cores())
        return stack.enter_context((pools.open_process_pool if workers > 1 else pools.open_thread_pool)(workers))

    return get_pool if max_workers > 1 else None


def parallel_map(
    function: Callable[[Item], Result], items: Sequence[Item], title: str, *, python_bound: bool = False
) -> Iterator[Result]:
    """Yield `function(item)` in order. Both must be picklable, and paths must be absolute.

    Threads are the default and suit OpenCV or I/O. Set `python_bound` if `function` holds the GIL.
    """
    with track_progress(title, len(items)) as advance:
        completed = 0
        serial_limit = _MIN_POOL_ITEMS if _shared_pool.get() else 2 * MIN_ITEMS_PER_PROCESS
        if python_bound and len(items) < serial_limit and not _executor.get():
            deadline = time.perf_counter() + _WARM_UP_SECONDS
            while completed < len(items) and time.perf_counter() < deadline + completed * _MAX_SERIAL_SECONDS:
                yield function(items[completed])
                advance(1)
                completed += 1
        if completed < len(items):
            with closing(_map_batches(function, items[completed:], python_bound)) as batches:
                for results in batches:
                    advance(len(results))
                    yield from results


def map_locally(function: Callable[[Item], Result], items: Sequence[Item], title: str) -> list[Result]:
    """Map on local threads even under --scheduler, for a `function` that cannot be pickled.

    Of nested maps, such as over photos and tiles, only the outermost multi-item one uses threads.
    """
    if len(items) < 2 or hasattr(_thread_state, "is_worker"):
        return list(map(function, items))

    def run_in_worker(item: Item) -> Result:
        _thread_state.is_worker = True
        return function(item)

    return Context().run(lambda: list(parallel_map(run_in_worker, items, title)))


def _map_batches(
    function: Callable[[Item], Result], items: Sequence[Item], python_bound: bool
) -> Generator[list[Result], None, None]:
    from datatools.runtime import pools  # slow to import

    workers = pools.count_cores()
    pending: deque[Future[list[Result]]] = deque()
    with ExitStack() as stack:
        get_pool = _shared_pool.get() or _create_lazy_pool(len(items) // MIN_ITEMS_PER_PROCESS, stack)
        if executor := _executor.get():
            batch_size, max_pending = min(max(len(items) // 64, 1), 64), 1024
        elif python_bound and get_pool and len(items) >= _MIN_POOL_ITEMS:
            executor = get_pool()
            batch_size, max_pending = min(len(items) // (16 * workers) + 1, 64), 4 * workers
        else:
            executor = stack.enter_context(pools.open_thread_pool(workers))
            batch_size, max_pending = min(max(len(items) // 1000, 1), 8), 8 * workers
        # A process pool fails its pending futures itself on shutdown.
        if _executor.get() or isinstance(executor, ThreadPoolExecutor):
            stack.callback(lambda: [future.cancel() for future in pending])
        for start in range(0, len(items), batch_size):
            pending.append(executor.submit(_run_batch, function, items[start : start + batch_size]))
            while len(pending) > (max_pending if start + batch_size < len(items) else 0):
                yield pending.popleft().result()


def _run_batch(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    return [function(item) for item in items]
