import subprocess
import sys

import pytest

from datatools.runtime import parallel, pools

pytestmark = pytest.mark.slow

EARLY_CLOSE_SCRIPT = """
import time
from datatools.runtime import parallel, pools
pools.count_cores = lambda: 2
results = parallel.parallel_map(time.sleep, [0.005] * 5000, "Sleeping", python_bound=True)
next(results)
results.close()
print("stopped")
"""


def test_closing_a_map_early_prints_no_traceback():
    process = subprocess.run([sys.executable, "-c", EARLY_CLOSE_SCRIPT], capture_output=True)
    assert (process.stdout.strip(), process.returncode) == (b"stopped", 0)
    assert b"Traceback" not in process.stderr


def test_nested_block_can_start_a_larger_pool(monkeypatch):
    pool_sizes = []
    monkeypatch.setattr(pools, "count_cores", lambda: 16)
    monkeypatch.setattr(pools, "open_process_pool", lambda n: pool_sizes.append(n) or pools.open_thread_pool(1))
    with parallel.reuse_process_pool(40, 20):
        for items_per_process in (20, 40, 5, 20):
            with parallel.reuse_process_pool(40, items_per_process):
                results = parallel.parallel_map(abs, range(40), "Counting", python_bound=True)
                assert list(results) == list(range(40))
    assert pool_sizes == [2, 8]
