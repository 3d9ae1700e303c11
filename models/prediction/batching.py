"""Dynamic batching: single images from many threads reach a GPU as batches.

Each thread decodes a photo or cuts a tile, and calls the network as if it were alone. While one
batch runs, the others' requests queue up and form the next.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from datatools.models.environment.devices import is_out_of_memory

Array = NDArray[np.float32]

_MAX_BATCH_PIXELS = 16 * 640 * 640


@dataclass(eq=False)
class _Request:
    image: Array  # (1, 3, H, W)
    output: Array | None = None


class DynamicBatcher:
    """A `Forward` for a torch network. A CPU takes one image at a time, on all its cores."""

    def __init__(
        self, network: Callable[[Tensor], Tensor], device: torch.device, max_batch_size: int | None = None
    ) -> None:
        self._network, self._device = network, device
        self.is_on_gpu = device.type != "cpu"
        self._max_batch_size = max_batch_size or (16 if self.is_on_gpu else 1)
        self._queue: list[_Request] = []
        self._condition = threading.Condition()
        self._is_busy = False

    def __call__(self, image: Array) -> Array:
        """A waiting thread runs the next batch itself, so there is no thread to start or stop."""
        request = _Request(image)
        with self._condition:
            self._queue.append(request)
            self._condition.wait_for(lambda: request.output is not None or not self._is_busy)
            if request.output is not None:
                return request.output
            self._is_busy = True
            matching = [r for r in self._queue if r is not request and r.image.shape == image.shape]
        try:
            return self._run_requests([request, *matching])
        finally:
            with self._condition:
                self._queue = [r for r in self._queue if r is not request and r.output is None]
                self._is_busy = False
                self._condition.notify_all()

    def _run_requests(self, requests: list[_Request]) -> Array:
        """Answer as many as fit in a batch, and return the first one's output."""
        limit = max(_MAX_BATCH_PIXELS // requests[0].image[0, 0].size, 1)
        while True:
            # A power of two, since each batch size needs its own kernels and CUDA graph.
            batch_size = 1 << min(len(requests), limit, self._max_batch_size).bit_length() - 1
            try:
                outputs = self._run_batch([request.image for request in requests[:batch_size]])
                break
            except RuntimeError as error:
                if batch_size == 1 or not is_out_of_memory(error):
                    raise
                self._max_batch_size = batch_size // 2
        for request, output in zip(requests, outputs, strict=False):
            request.output = output[None]
        return outputs[:1]

    @torch.inference_mode()
    def _run_batch(self, images: list[Array]) -> Array:
        batch = torch.cat([torch.from_numpy(image).to(self._device) for image in images])
        output = self._network(batch.contiguous(memory_format=torch.channels_last))
        return output.float().cpu().numpy()
