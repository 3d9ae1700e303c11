"""Time the data commands and their peers as whole processes, on Linux, and print Markdown.

python -m venv peers && peers/bin/pip install -r benchmarks/peers.txt
python benchmarks/data_speed.py --peers peers LABELME_DIRECTORY...
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

DATATOOLS = Path(sys.executable).with_name("datatools")
PEER_JOBS = Path(__file__).resolve().with_name("peer_jobs.py")
STEPS = ("convert", "augment", "split", "stats", "qa")
PEERS = {"convert": ("labelme2yolo", "globox", "floor"), "augment": ("albumentations", "codec"), "qa": ("cleanvision",)}


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def measure_command(command: list[object], directory: Path, cache: Path) -> Cost:
    """Return the wall time, and the peak RSS summed over the process and its workers."""
    os.sync()
    peak, finished = 0, threading.Event()

    def poll_memory(process: psutil.Process) -> None:
        nonlocal peak
        while not finished.wait(0.2):
            with suppress(psutil.Error):
                processes = (process, *process.children(recursive=True))
                peak = max(peak, sum(child.memory_info().rss for child in processes))

    environment = os.environ | {"DATATOOLS_CACHE": str(cache)}
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = psutil.Popen(list(map(str, command)), cwd=directory, env=environment, stdout=log, stderr=log)
        threading.Thread(target=poll_memory, args=(process,)).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        finished.set()
        if status:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return Cost(seconds, max(peak, usage.ru_maxrss * 1024) / 1e6)


def build_datatools_command(step: str, source: Path, output: str, use_python_api: bool) -> list[object]:
    if use_python_api:
        arguments = (str(source), output) if step == "convert" else (output,)
        return [sys.executable, "-c", f"import datatools; datatools.{step}(*{arguments!r})"]
    return [DATATOOLS, step, *((source, output) if step == "convert" else ("--data", output))]


def build_peer_command(peer: str, environment: Path, source: Path) -> list[object]:
    if peer == "labelme2yolo":
        return [environment / "bin/labelme2yolo", "-d", source, "-o", peer]
    if peer == "floor":
        return [sys.executable, PEER_JOBS.with_name("convert_floor.py"), source, peer]
    return [environment / "bin/python", PEER_JOBS, peer, source if peer == "globox" else "cli", peer]


def run_round(source: Path, options: argparse.Namespace) -> dict[tuple[str, str], Cost]:
    costs = {}
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        for step in options.steps:
            for peer in PEERS.get(step, ()) if step in options.against else ():
                costs[step, peer] = measure_command(
                    build_peer_command(peer, options.peers, source), directory, directory
                )
                shutil.rmtree(directory / peer, ignore_errors=True)
            for interface in ("cli", "python") if options.python else ("cli",):
                command = build_datatools_command(step, source, interface, interface == "python")
                cache = directory / f"{interface}-cache"
                costs[step, interface] = measure_command(command, directory, cache)
                if step == "convert":
                    costs["convert again", interface] = measure_command(command, directory, cache)
                if step == "qa" and interface == "cli":
                    costs["qa again", interface] = measure_command(command, directory, cache)
                    costs["qa, nothing cached", interface] = measure_command(command, directory, directory / "empty")
    return costs


def print_table(source: Path, rounds: list[dict[tuple[str, str], Cost]]) -> None:
    table: dict[str, dict[str, Cost]] = defaultdict(dict)
    for step, tool in rounds[0]:
        costs = [costs[step, tool] for costs in rounds]
        seconds = statistics.median(cost.seconds for cost in costs)
        table[step][tool] = Cost(seconds, max(cost.megabytes for cost in costs))
    if "cleanvision" in table.get("qa", {}):
        table["qa, nothing cached"]["cleanvision"] = table["qa"].pop("cleanvision")
        with suppress(KeyError):
            own_costs = [table[step]["cli"] for step in ("convert", "augment", "split", "qa")]
            peer_costs = [
                table["convert"]["labelme2yolo"],
                table["augment"]["albumentations"],
                table["qa, nothing cached"]["cleanvision"],
            ]
            table["all but stats"] = {
                tool: Cost(sum(c.seconds for c in chain), max(c.megabytes for c in chain))
                for tool, chain in (("cli", own_costs), ("the three chained", peer_costs))
            }

    print(f"\n{source.name}: {sum(1 for _ in source.rglob('*.json')):,} photos\n")
    print("| Work | Command, s | Python, s | MB | Peer | s | MB | Peer's time / ours | memory |")
    print("|---|--:|--:|--:|---|--:|--:|--:|--:|")
    for step, tool_costs in table.items():
        cli_cost, python = tool_costs.pop("cli"), tool_costs.pop("python", None)
        in_python = f"{python.seconds:.2f}" if python else ""
        prefix = f"| {step} | {cli_cost.seconds:.2f} | {in_python} | {cli_cost.megabytes:.0f} "
        for peer, cost in tool_costs.items():
            ratios = f"{cost.seconds / cli_cost.seconds:.2f} | {cost.megabytes / cli_cost.megabytes:.2f}"
            print(f"{prefix}| {peer} | {cost.seconds:.2f} | {cost.megabytes:.0f} | {ratios} |")
            prefix = "| | | | "
        if not tool_costs:
            print(f"{prefix}| | | | | |")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--peers", type=lambda path: Path(path).absolute(), help="their venv")
    parser.add_argument("--against", nargs="*", default=list(PEERS), help="steps to time them on")
    parser.add_argument("--steps", nargs="+", default=STEPS, choices=STEPS)
    parser.add_argument("--rounds", type=int, default=3, help="the median is printed")
    parser.add_argument("--python", action="store_true", help="time the functions too")
    options = parser.parse_args()
    options.against = options.against if options.peers else ()
    cwd = Path.cwd()
    help_seconds = [measure_command([DATATOOLS, "--help"], cwd, cwd).seconds for _ in range(9)]
    print(f"--help: {statistics.median(help_seconds):.3f} s on {len(os.sched_getaffinity(0))} cores")
    for source in options.sources:
        print_table(source, [run_round(source.resolve(), options) for _ in range(options.rounds)])


if __name__ == "__main__":
    main()
