"""Replays a function as a CUDA graph, after checking the replay against an eager call.

A training step launches thousands of small kernels, and Python launches them more slowly than a
GPU runs them. A graph launches them all with one call.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

Function = Callable[..., Tensor]

# Atomic additions reorder 16-bit sums, so two eager backward passes also differ slightly.
_CHANGE_TOLERANCE = 0.05  # relative to the norm of what the eager call changed
_ROUNDING_TOLERANCE = 1e-6  # relative to the norm of the tensor


class CudaBackend:
    """The CUDA calls that GraphRunner needs. All graphs share one stream and one memory pool."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stream = device, torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()

    def warm_up(self, call: Callable[[], Tensor]) -> Tensor:
        """Run `call` eagerly on the capture stream, and raise if it synchronizes with the host.

        That error is harmless here, whereas during a capture it can leave the allocator unusable.
        """
        with self._use_capture_stream(), warnings.catch_warnings(action="ignore"):
            torch.cuda.set_sync_debug_mode("error")
            try:
                return call()
            finally:
                torch.cuda.set_sync_debug_mode("default")

    def capture(self, call: Callable[[], Tensor]) -> tuple[Callable[[], None], Tensor]:
        """Return the function that replays `call`, and the tensor that each replay fills."""
        graph = torch.cuda.CUDAGraph()
        # In thread_local mode, loader threads may pin memory during the capture.
        with (
            self._use_capture_stream(),
            torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"),
        ):
            output = call()
        return graph.replay, output

    @contextmanager
    def _use_capture_stream(self) -> Iterator[None]:
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()  # Blocks that are cached for one stream cannot serve another.
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            torch.cuda.synchronize(self._device)


def create_backend(device: torch.device) -> CudaBackend | None:
    return CudaBackend(device) if device.type == "cuda" else None


class GraphRunner:
    """Calls functions of tensors, with one graph for each function and set of input shapes.

    The first call with given shapes is eager, and the second captures the graph. After any error or
    difference, `on_fallback` receives the reason and all further calls are eager. `get_state`
    returns every tensor that the functions modify in place. Values that change between calls must
    be tensors, since a graph stores Python numbers as constants.
    """

    def __init__(
        self,
        device: torch.device,
        on_fallback: Callable[[str], None],
        get_state: Callable[[], Sequence[Tensor]] = tuple,
        enabled: bool = True,
    ) -> None:
        self._device, self._get_state, self._on_fallback = device, get_state, on_fallback
        self._backend = create_backend(device) if enabled else None
        self._seen_keys: set[Any] = set()
        self._graphs: dict[Any, tuple[Callable[[], None], Tensor]] = {}
        self._input_buffers: dict[Any, Tensor] = {}

    def run(self, function: Function, *inputs: Tensor) -> Tensor:
        """Return `function(*inputs)` on the device. The next call may overwrite the result."""
        if self._backend is None:
            return function(*(x.to(self._device, non_blocking=x.is_pinned()) for x in inputs))
        key = (function.__name__, *(x.shape for x in inputs))
        buffers = [self._fill_buffer(index, x) for index, x in enumerate(inputs)]
        if key in self._graphs:
            replay, output = self._graphs[key]
            replay()
            return output
        state = list(self._get_state())
        initial = [tensor.detach().clone() for tensor in state]
        try:
            if key in self._seen_keys:
                return self._capture(self._backend, key, lambda: function(*buffers), initial)
            self._seen_keys.add(key)
            return function(*buffers)
        except Exception as error:  # A fault of the function itself recurs in the eager call below.
            reason = str(error).strip().partition("\n")[0].rstrip(".")
        self._backend = None
        self._graphs.clear()
        self._input_buffers.clear()
        _restore_tensors(state, initial)
        output = function(*buffers)
        self._on_fallback(reason)
        return output

    def _fill_buffer(self, index: int, tensor: Tensor) -> Tensor:
        key = index, tensor.shape, tensor.dtype
        if key not in self._input_buffers:
            self._input_buffers[key] = torch.empty_like(tensor, device=self._device)
        return self._input_buffers[key].copy_(tensor, non_blocking=True)

    def _capture(self, backend: CudaBackend, key: Any, call: Callable[[], Tensor], initial: list[Tensor]) -> Tensor:
        state = self._get_state()
        expected = [tensor.detach().clone() for tensor in (backend.warm_up(call), *state)]
        replay, output = backend.capture(call)
        _restore_tensors(state, initial)
        replay()
        _compare_results([torch.zeros_like(output), *initial], expected, [output, *state])
        self._graphs[key] = replay, output
        return output


@torch.no_grad()
def _restore_tensors(tensors: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    for tensor, value in zip(tensors, values, strict=True):
        tensor.copy_(value)


@torch.no_grad()
def _compare_results(initial: Sequence[Tensor], eager: Sequence[Tensor], replayed: Sequence[Tensor]) -> None:
    excesses = []
    for tensors in zip(initial, eager, replayed, strict=True):
        # In fp16, gradients overflow as a matter of course until the loss scale has settled.
        start, expected, actual = (x.float().nan_to_num(0, 0, 0).double() for x in tensors)
        limit = _CHANGE_TOLERANCE * (expected - start).norm()
        excesses.append((actual - expected).norm() - limit - _ROUNDING_TOLERANCE * expected.norm())
    if mismatch_count := int((torch.stack(excesses) > 0).sum()):
        raise RuntimeError(f"a replay differed from the eager result in {mismatch_count} of {len(eager)} tensors")
