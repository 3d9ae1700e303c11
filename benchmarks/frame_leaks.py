"""Count the held-out video frames that have an adjacent frame in train, with scrambled names.

    python benchmarks/frame_leaks.py DATASET [--keep-names]

The ground truth comes from names such as VIDEO_0012, or VIDEO_0012_1 for an edited duplicate. Two
frames are adjacent if no other frame of the dataset lies between them.
"""

import argparse
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path

from msgspec.structs import replace

from datatools import open_dataset
from datatools.core.dataset import Dataset
from datatools.io.files import hash_bytes
from datatools.splitting.assignment import assign_splits

SEED_COUNT = 10
_FRAME_PATTERN = re.compile(r"(.+?)_(\d{3,})")
_NO_DIGITS = str.maketrans("0123456789", "ghijklmnop")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--keep-names", action="store_true")
    arguments = parser.parse_args()
    with open_dataset(arguments.dataset) as opened:
        photos = opened.dataset.photos().samples
        frames = [(match[1], int(match[2])) for p in photos for match in [_FRAME_PATTERN.match(p.name)]]
        adjacent_pairs = [(a, b) for a, b in pairwise(sorted(set(frames))) if a[0] == b[0]]
        if not arguments.keep_names:
            names = [hash_bytes(photo.name.encode()).translate(_NO_DIGITS) for photo in photos]
            photos = tuple(
                replace(photo, name=name, origin=f"{name}.jpg") for photo, name in zip(photos, names, strict=True)
            )
        leak_count = held_out_count = 0
        for seed in range(SEED_COUNT):
            assigned = assign_splits(Dataset(opened.dataset.names, photos), seed=seed)[0].samples
            train_frames = {frame for frame, p in zip(frames, assigned, strict=True) if p.split == "train"}
            adjacent_frames = {end for pair in adjacent_pairs if not train_frames.isdisjoint(pair) for end in pair}
            held_out_frames = [frame for frame, p in zip(frames, assigned, strict=True) if p.split != "train"]
            leak_count += sum(frame in adjacent_frames for frame in held_out_frames)
            held_out_count += len(held_out_frames)
    print("scenes:", *sorted(Counter(photo.scene for photo in assigned).values(), reverse=True))
    print("photos:", dict(Counter(photo.split for photo in assigned)))
    print(
        f"{leak_count} of {held_out_count} held-out photos over {SEED_COUNT} seeds: {leak_count / held_out_count:.1%}"
    )


if __name__ == "__main__":
    main()
