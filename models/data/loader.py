"""The base of both dataloaders: where decoded images are stored, and who builds the batches.

Images that fit stay on the training device, and a batch is assembled there from slices of them.
Otherwise worker threads decode them through an LRU cache, and assemble the same batches on the
host. A batch depends only on the seed and its position, so a run resumes exactly.
"""

import threading
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor

from datatools.models.config.recipes import Recipe
from datatools.models.environment.devices import get_available_memory
from datatools.runtime.parallel import map_locally
from datatools.runtime.pools import count_cores

Batch = tuple[Tensor, ...]
Image = TypeVar("Image")

_CACHE_MEMORY_FRACTION = 0.25


@dataclass(frozen=True)
class Shard:
    """One process's part of the training."""

    device: torch.device
    batch_size: int  # in this process
    rank: int = 0
    world_size: int = 1


class Loader(ABC, Generic[Image]):
    batch_count: int  # in an epoch

    def __init__(self, recipe: Recipe, shard: Shard, image_count: int, total_bytes: int, working_set: int) -> None:
        """`working_set` is the number of images that consecutive batches draw on."""
        self.recipe, self.shard, self.image_count = recipe, shard, image_count
        host_budget = _CACHE_MEMORY_FRACTION * get_available_memory() / shard.world_size
        device_budget = _CACHE_MEMORY_FRACTION * get_available_memory(shard.device)
        budget = device_budget if shard.device.type == "cuda" else host_budget
        self.is_resident = recipe.cache and total_bytes <= budget
        self.storage_device = shard.device if self.is_resident else torch.device("cpu")
        self.worker_count = max(min(recipe.workers, count_cores() // shard.world_size), 1)
        affordable = int(recipe.cache * host_budget / total_bytes * image_count)
        self._capacity = max(affordable, working_set + 2 * self.worker_count)
        self._resident_images: list[Image] = []
        self._cache: OrderedDict[int, Future[Image]] = OrderedDict()
        self._lock = threading.Lock()
        self._decoders = ThreadPoolExecutor(self.worker_count)
        self._builders = ThreadPoolExecutor(self.worker_count)

    @abstractmethod
    def load_image(self, index: int) -> Image:
        """Decode an image, with its pixels on `storage_device`."""

    @abstractmethod
    def build_batch(self, epoch: int, batch_index: int, schedule_fraction: float) -> Batch: ...

    def create_rng(self, epoch: int, batch_index: int) -> np.random.Generator:
        return np.random.default_rng([self.recipe.seed, epoch, batch_index, 1 + self.shard.rank])

    def preload_images(self) -> None:
        if self.is_resident and not self._resident_images:
            indices = range(self.image_count)
            self._resident_images = map_locally(self.load_image, indices, "Loading images")

    def get_image(self, index: int) -> Image:
        return self._resident_images[index] if self.is_resident else self._request(index).result()

    def prefetch_images(self, indices: Iterable[int]) -> None:
        for index in () if self.is_resident else indices:
            self._request(index)

    def iterate_epoch(self, epoch: int, get_schedule_fraction: Callable[[], float]) -> Iterator[Batch]:
        def build_pinned_batch(batch_index: int) -> Batch:
            batch = self.build_batch(epoch, batch_index, get_schedule_fraction())
            is_cuda = self.shard.device.type == "cuda"  # A copy from pageable memory would block.
            return tuple(x.pin_memory() if is_cuda and x.is_cpu else x for x in batch)

        self.preload_images()
        if self.is_resident:
            yield from map(build_pinned_batch, range(self.batch_count))
            return
        pending: deque[Future[Batch]] = deque()
        for batch_index in range(self.batch_count):
            pending.append(self._builders.submit(build_pinned_batch, batch_index))
            while len(pending) > (self.worker_count if batch_index + 1 < self.batch_count else 0):
                yield pending.popleft().result()

    def close(self) -> None:
        for pool in (self._builders, self._decoders):
            pool.shutdown(cancel_futures=True)

    def _request(self, index: int) -> Future[Image]:
        with self._lock:
            future = self._cache.pop(index, None) or self._decoders.submit(self.load_image, index)
            self._cache[index] = future
            if len(self._cache) > self._capacity:
                self._cache.popitem(last=False)
            return future
