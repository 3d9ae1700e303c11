import os
import shutil
import subprocess

import pytest
from labelme_samples import CLI_COMMAND, run_cli, snapshot_files, write_labelled_photos
from repository_paths import FIXTURES

import datatools
from datatools.store.transaction import open_transaction

pytestmark = pytest.mark.slow


@pytest.fixture
def dataset_root(tmp_path):
    datatools.convert(write_labelled_photos(tmp_path / "labelme", 6), tmp_path / "out")
    return tmp_path / "out"


def test_read_lock_allows_readers_and_blocks_writers(dataset_root):
    before = snapshot_files(dataset_root)
    with datatools.open_dataset(dataset_root):  # holds the read lock, as train does
        assert datatools.stats(dataset_root).total.photos == 6
        assert run_cli("stats", cwd=dataset_root).returncode == 0
        refused = run_cli("split", cwd=dataset_root)
    assert (refused.returncode, "in use" in refused.stderr) == (1, True)
    assert snapshot_files(dataset_root) == before
    assert run_cli("split", cwd=dataset_root).returncode == 0


def test_write_lock_blocks_other_commands(dataset_root):
    with open_transaction(dataset_root):
        assert "is changing" in run_cli("stats", cwd=dataset_root).stderr
        with pytest.raises(datatools.DatatoolsError, match="in use"):
            datatools.augment(dataset_root)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize("pattern", ["**/", "labels/all", "format 1"])
def test_read_only_dataset_is_readable_and_unmodified(dataset_root, pattern):
    if pattern == "format 1":
        shutil.rmtree(dataset_root)
        shutil.copytree(FIXTURES / "dataset_v1", dataset_root)
        pattern = "**/"
    prefix = []
    if os.geteuid() == 0:  # root ignores permissions unless it drops CAP_DAC_OVERRIDE
        if not shutil.which("setpriv"):
            pytest.skip("setpriv is needed to drop root's privileges")
        prefix = ["setpriv", "--bounding-set=-dac_override"]
    before = snapshot_files(dataset_root)
    for directory in (locked := list(dataset_root.glob(pattern))):
        directory.chmod(0o555)
    stats, split = (
        subprocess.run([*prefix, *CLI_COMMAND, name], cwd=dataset_root, capture_output=True, encoding="utf-8")
        for name in ("stats", "split")
    )
    for directory in locked:
        directory.chmod(0o755)
    assert (stats.returncode, split.returncode) == (0, 1)
    assert "Permission denied" in split.stderr and "Traceback" not in split.stderr
    assert snapshot_files(dataset_root) == before
