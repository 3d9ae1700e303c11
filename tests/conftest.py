import os

import pytest

pytest_plugins = ["dataset_fixtures", "detector_fixtures", "hub_fixtures", "unet_fixtures"]

# Avoid oversubscription: xdist workers that each use every core are many times slower.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def isolated_cache(tmp_path_factory):
    """Isolate the test suite and its subprocesses from the user's cache."""
    os.environ["DATATOOLS_CACHE"] = str(tmp_path_factory.mktemp("cache"))
