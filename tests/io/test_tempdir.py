import os
import subprocess
import sys
import tempfile

from datatools.io.tempdir import open_temp_directory

KILLED_SCRIPT = """
import os
from datatools.io.tempdir import open_temp_directory
with open_temp_directory() as directory:
    (directory / "unpacked.jpg").touch()
    os._exit(0)
"""


def test_only_abandoned_temp_directories_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (unrelated := tmp_path / "datatools-notes").mkdir()
    with open_temp_directory() as in_use:
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", KILLED_SCRIPT], env=environment, check=True)
        assert len(list(tmp_path.glob("*/files/unpacked.jpg"))) == 1
        for lock in tmp_path.glob("*/lock"):
            os.utime(lock, (0, 0))
        with open_temp_directory() as latest:
            assert set(tmp_path.iterdir()) == {unrelated, in_use.parent, latest.parent}
    assert list(tmp_path.iterdir()) == [unrelated]
