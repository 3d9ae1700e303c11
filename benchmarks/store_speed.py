"""Time reading a large dataset and editing one of its photos, on Linux.

python benchmarks/make_photos.py photos-100k/ 100000 128 96
datatools convert photos-100k/ large/ && datatools augment --data large/
python benchmarks/store_speed.py large/
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from data_speed import DATATOOLS, measure_command

import datatools
from datatools.editing.commit import ChangeSet, commit_change
from datatools.editing.operations import ObjectEdit, PhotoEdit
from datatools.store.manifest import read_manifest

EDIT_COUNT = 9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=lambda path: Path(path).resolve())
    root = parser.parse_args().dataset
    photo_count = read_manifest(root).photos

    seconds = []
    for edit in range(EDIT_COUNT):
        photo = 1 + (2 * edit + 1) * photo_count // 2 // EDIT_COUNT
        start = time.perf_counter()
        commit_change(root, ChangeSet([PhotoEdit(photo, [ObjectEdit(1, box=(1, 2, 9, 8))])]), "review")
        seconds.append(time.perf_counter() - start)
    print(f"one photo's edit: median {statistics.median(seconds):.3f} s, max {max(seconds):.3f} s")
    for _ in range(EDIT_COUNT):
        datatools.undo(root, force=True)

    with tempfile.TemporaryDirectory() as cache:
        cost = measure_command([DATATOOLS, "stats", "--data", root], root, Path(cache))
    print(f"stats on {photo_count:,} photos: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
