"""Time the dataset maintenance commands as whole processes, in the order of the printed table.

    python benchmarks/command_speed.py LABELME_DIRECTORY... [--run RUN]

The dataset starts with all but 20 of the photos, and is split. Then 10 are added, and `pick`
selects from the other 10. With --run, the model commands are timed on that run.
"""

import argparse
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from data_speed import DATATOOLS, measure_command

NEW_PHOTO_COUNT = 10
# Row title -> (command line, equivalent Python call).
DATA_COMMANDS = {
    "`convert`, 10 new photos": ("convert source out", "convert('source', 'out')"),
    "`qa`": ("qa", "qa()"),
    "`pick`": ("pick pool picked --count 3", "pick('pool', 'picked', count=3)"),
    "`fix --drop`": ("fix --drop thin-box", "fix(drop='thin-box')"),
    "`tile`": ("tile", "tile()"),
    "`history`": ("history", "history()"),
    "`undo` of that `tile`": ("undo", "undo()"),
    "`inspect`, on labels": ("inspect source report --mm-per-px 1", "inspect('source', 'report', mm_per_px=1)"),
}
MODEL_COMMANDS = {
    "`models`": ("models", "models()"),
    "`eval`, the first time": ("eval run --data data", "eval('run', 'data')"),
    "`eval`": ("eval run --data data", "eval('run', 'data')"),
    "`export`": ("export run", "export('run')"),
    "`compare`, one run": ("compare run --data data", "compare(['run'], 'data')"),
}


def link_photos(labels: list[Path], directory: Path) -> None:
    directory.mkdir(exist_ok=True)
    for label in labels:
        for file in (label, label.with_suffix(".jpg")):
            (directory / file.name).symlink_to(file)


def create_dataset(source: Path, directory: Path) -> None:
    labels = sorted(source.glob("*.json"))
    link_photos(labels[2 * NEW_PHOTO_COUNT :], directory / "source")
    for command in (["convert", "source", "out"], ["split"]):
        measure_command([DATATOOLS, *command], directory, directory / "cache")
    link_photos(labels[:NEW_PHOTO_COUNT], directory / "source")
    link_photos(labels[NEW_PHOTO_COUNT : 2 * NEW_PHOTO_COUNT], directory / "pool")


def copy_run(run: Path, directory: Path) -> None:
    from datatools.models.nets.model_file import find_run_dataset

    shutil.copytree(run, directory / "run")
    (directory / "data").symlink_to(find_run_dataset(run))


def benchmark_commands(source: Path, prepare, rows: dict[str, tuple[str, str]], module: str) -> None:
    costs = {title: [] for title in rows}
    for use_python_api in (False, True):
        with tempfile.TemporaryDirectory() as temp_directory:
            directory = Path(temp_directory)
            prepare(source, directory)
            for title, (command, call) in rows.items():
                python = [sys.executable, "-c", f"import {module}; {module}.{call}"]
                argv = python if use_python_api else [DATATOOLS, *shlex.split(command)]
                costs[title].append(measure_command(argv, directory, directory / "cache"))
    print(f"\n| {source.name} | Command, s | Python, s | MB |\n|---|--:|--:|--:|")
    for title, (cli, python) in costs.items():
        print(f"| {title} | {cli.seconds:.2f} | {python.seconds:.2f} | {cli.megabytes:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=lambda path: Path(path).resolve())
    parser.add_argument("--run", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    for source in options.sources:
        benchmark_commands(source, create_dataset, DATA_COMMANDS, "datatools")
    if options.run:
        benchmark_commands(options.run, copy_run, MODEL_COMMANDS, "datatools.models")


if __name__ == "__main__":
    main()
