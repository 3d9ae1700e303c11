"""A real Dask scheduler and two worker processes, all on loopback."""

import json
import os
import signal
import threading
import time

import pytest
from distributed import Client, LocalCluster
from labelme_samples import run_cli, snapshot_files, write_labelled_photos

import datatools

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster():
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0") as cluster:
        yield cluster


def test_cluster_output_equals_local_output_when_a_worker_dies(tmp_path, cluster):
    source = write_labelled_photos(tmp_path / "labelme", 40)
    local, remote = tmp_path / "local", tmp_path / "remote"
    datatools.convert(source, local)
    datatools.augment(local, factor=30)

    cluster_options = ("--scheduler", cluster.scheduler_address)
    assert run_cli("convert", source, "remote", *cluster_options, cwd=tmp_path).returncode == 0
    with Client(cluster) as client:
        worker_pid = min(client.run(os.getpid).values())
    staged_counts = []

    def kill_worker():
        while not (staged := list(remote.glob(".datatools/stage-*/images/*/*"))):
            time.sleep(0.002)
        os.kill(worker_pid, getattr(signal, "SIGKILL", signal.SIGTERM))
        staged_counts.append(len(staged))

    threading.Thread(target=kill_worker, daemon=True).start()
    assert run_cli("augment", "--factor", 30, *cluster_options, cwd=remote).returncode == 0
    assert 0 < staged_counts[0] < 40 * 29
    assert snapshot_files(remote) == snapshot_files(local)

    reports = []
    for name, options in (("near", ()), ("far", cluster_options)):
        cache = str(tmp_path / f"{name}-cache")
        (directory := tmp_path / name).mkdir()
        process = run_cli("qa", "--data", remote, "--json", *options, cwd=directory, DATATOOLS_CACHE=cache)
        reports.append((json.loads(process.stdout)["findings"], (directory / "qa.html").read_bytes()))
    assert reports[0] == reports[1]
    assert cluster.scheduler.n_tasks > 3 * 40  # each command sent its photos


def test_tile_fix_pick_and_inspect_match_local_results(tmp_path, cluster):
    source = write_labelled_photos(tmp_path / "labelme", 12)
    write_labelled_photos(tmp_path / "new", 8, start=100)
    steps = [
        ("tile", "--data", "out", "--size", 64),
        ("fix", "--data", "out", "--drop", "copies"),
        ("pick", "../new", "next", "--data", "out", "--count", 3),
        ("inspect", source, "inspection", "--mm-per-px", 2),
    ]
    results = []
    for name, options in (("near", ()), ("far", ("--scheduler", cluster.scheduler_address))):
        datatools.convert(source, (directory := tmp_path / name) / "out")
        for step in steps:
            task_count, cache = cluster.scheduler.n_tasks, str(tmp_path / f"{name}-cache")
            assert run_cli(*step, *options, cwd=directory, DATATOOLS_CACHE=cache).returncode == 0
            assert (cluster.scheduler.n_tasks > task_count) == bool(options), step
        results.append({k: v for k, v in snapshot_files(directory).items() if not k.endswith(".html")})
    assert results[0] == results[1]
