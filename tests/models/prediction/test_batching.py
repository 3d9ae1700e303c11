import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from datatools.models.nets.model_file import read_card
from datatools.models.prediction.batching import DynamicBatcher
from datatools.models.prediction.torch_runtime import accelerate_network, load_deployable

CPU = torch.device("cpu")


def run_concurrently(network, widths):
    """The first batch waits until all other requests are queued."""
    is_full = threading.Event()

    def run_batch(images):
        while not is_full.is_set() and len(batcher._queue) < len(widths):
            time.sleep(0.001)
        is_full.set()
        return network(images)

    batcher = DynamicBatcher(run_batch, CPU, max_batch_size=8)
    images = [np.full((1, 3, 4, width), index, np.float32) for index, width in enumerate(widths)]
    with ThreadPoolExecutor(len(widths)) as pool:
        return images, [pool.submit(batcher, image) for image in images]


def test_requests_of_one_shape_are_batched_and_each_gets_its_own_output():
    sizes = []
    images, futures = run_concurrently(lambda x: sizes.append(len(x)) or 2 * x, [4, 6] * 12)
    np.testing.assert_equal([future.result() for future in futures], [2 * x for x in images])
    assert sum(sizes) == 24 and max(sizes) == 8 and set(sizes) <= {1, 2, 4, 8}


def test_the_batch_shrinks_when_memory_runs_out():
    def run_small_batch(images):
        if len(images) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return images

    images, futures = run_concurrently(run_small_batch, [4] * 12)
    np.testing.assert_equal([future.result() for future in futures], images)


def test_an_error_reaches_only_the_requests_that_cause_it():
    def reject_wide_images(images):
        if images.shape[-1] == 6:
            raise ValueError
        return images

    _, futures = run_concurrently(reject_wide_images, [4, 6] * 4)
    assert [future.exception() is not None for future in futures] == [False, True] * 4


@pytest.mark.parametrize(
    ("fault", "expected_dtype"), [("none", torch.float16), ("inaccuracy", torch.float32), ("overflow", torch.float32)]
)
def test_fp16_is_used_only_where_it_is_accurate(fault, expected_dtype, run):
    network, dtypes = load_deployable(run, (64, 64)), []

    def corrupt_fp16(_, inputs, output):
        dtypes.append(output.dtype)
        is_faulty = fault == "inaccuracy" or (fault == "overflow" and len(output) > 1)
        offset = 30 if fault == "inaccuracy" else torch.nan
        return output + offset if is_faulty and output.dtype == torch.float16 else output

    images = torch.rand(2, 3, 64, 64)
    expected = network(images)
    network.model[0].register_forward_hook(corrupt_fp16)
    actual = accelerate_network(network, read_card(run), (64, 64), CPU)(images)
    assert dtypes[-1] == expected_dtype
    torch.testing.assert_close(actual, expected, atol=0.5, rtol=0)
