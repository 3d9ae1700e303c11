"""Interrupts a command at seeded random points, and checks what it leaves."""

import os
import random
import shutil
import subprocess
import sys

from labelme_samples import snapshot_files
from repository_paths import ROOT

import datatools
from datatools.store.manifest import is_dataset

FAULT_COUNT = int(os.environ.get("DATATOOLS_FAULTS", "2"))
FAULT_SCRIPT = ROOT / "tests/support/fault_injection.py"


def run_with_fault(directory, fault, fault_index, arguments):
    command = [sys.executable, FAULT_SCRIPT, fault, str(fault_index), *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, encoding="utf-8")


def assert_recovers_from_faults(tmp_path, fault, arguments):
    """`tmp_path / "start"` must contain the working directory's state before the command."""
    start = tmp_path / "start"
    reference = shutil.copytree(start, tmp_path / "undisturbed")
    process = run_with_fault(reference, fault, 0, arguments)
    assert process.returncode == 0, process.stdout + process.stderr
    assert snapshot_files(start) != snapshot_files(reference)
    operation_count = int(process.stderr.split()[-1])
    fault_indices = random.Random(f"{fault}{arguments}").sample(
        range(1, operation_count), min(FAULT_COUNT, operation_count - 1)
    )
    for fault_index in fault_indices:
        directory = shutil.copytree(start, tmp_path / str(fault_index))
        interrupted = run_with_fault(directory, fault, fault_index, arguments)
        assert "Traceback" not in interrupted.stderr
        if fault == "kill":
            assert interrupted.returncode == -9
        elif fault == "full" and interrupted.returncode:
            assert "disk space" in interrupted.stderr
        if is_dataset(directory / "out"):
            assert not [f for f in datatools.stats(directory / "out").findings if f.severity == "error"]
        assert snapshot_files(directory) in (snapshot_files(start), snapshot_files(reference)), fault_index
        if arguments != ("undo",) or snapshot_files(directory) == snapshot_files(start):
            assert run_with_fault(directory, fault, 0, arguments).returncode == 0
        assert snapshot_files(directory) == snapshot_files(reference), fault_index
    print(f"{len(fault_indices)} fault points")
