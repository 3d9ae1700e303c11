"""A lower bound on the time of a converter in Python: convert_floor.py SOURCE OUT.

It parses each file, writes its boxes and copies its photo, with no validation or records. An
embedded image and its file are each decoded at 1/8 scale, the fastest way to read both in full.
"""

import os
import shutil
import sys
import zlib
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import msgspec


class Shape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]


class Document(msgspec.Struct, rename="camel"):
    shapes: list[Shape]
    image_path: str
    image_data: bytes | None
    image_width: int
    image_height: int


def convert_file(destination: Path, file: Path) -> None:
    document = msgspec.json.decode(file.read_bytes(), type=Document)
    width, height, rows = document.image_width, document.image_height, []
    for shape in document.shapes:
        xs, ys = zip(*shape.points, strict=True)
        x1, y1, x2, y2 = min(xs) / width, min(ys) / height, max(xs) / width, max(ys) / height
        class_id = zlib.crc32(shape.label.encode())  # avoids a second pass for the class ids
        rows.append((class_id, (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1))
    text = b"".join(b"%d %.6f %.6f %.6f %.6f\n" % row for row in rows)
    (destination / "labels" / f"{file.stem}.txt").write_bytes(text)
    photo = file.with_name(document.image_path)
    shutil.copyfile(photo, destination / "images" / photo.name)
    if document.image_data:
        import simplejpeg

        for data in (document.image_data, photo.read_bytes()):
            simplejpeg.decode_jpeg(data, "GRAY", min_width=1, min_height=1)


if __name__ == "__main__":
    source, output_directory = map(Path, sys.argv[1:])
    for subdirectory in ("images", "labels"):
        (output_directory / subdirectory).mkdir(parents=True)
    with Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(partial(convert_file, output_directory), sorted(source.glob("*.json")), 64)
