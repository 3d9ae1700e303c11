"""Time `convert` on the same photos and objects in each format, and print Markdown.

python benchmarks/reader_speed.py LABELME_DIRECTORY SCRATCH [--runs N] [FORMAT...]

The labelme directory holds polygons, each file next to its photo. A copy in each format, with links
to the photos, is cached in SCRATCH. Times are user plus system CPU seconds.
"""

import argparse
import csv
import json
import os
import resource
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.sax.saxutils import quoteattr

import cv2
import numpy as np

DATATOOLS = Path(sys.executable).with_name("datatools")


def iter_polygons(photo: dict) -> Iterator[tuple[str, list[list[float]]]]:
    return ((shape["label"], shape["points"]) for shape in photo["shapes"])


def get_label_path(directory: Path, photo: dict, suffix: str) -> Path:
    return (directory / photo["imagePath"]).with_suffix(suffix)


def write_labelme(photos: list[dict], directory: Path) -> None:
    for photo in photos:
        get_label_path(directory, photo, ".json").write_text(json.dumps(photo, indent=2), "utf-8")


def write_cvat(photos: list[dict], directory: Path) -> None:
    lines = ["<annotations>", "<version>1.1</version>"]
    for number, photo in enumerate(photos):
        size = f'width="{photo["imageWidth"]}" height="{photo["imageHeight"]}"'
        lines.append(f'  <image id="{number}" name={quoteattr(photo["imagePath"])} {size}>')
        for label, points in iter_polygons(photo):
            ring = ";".join(f"{x:.2f},{y:.2f}" for x, y in points)
            fields = f'source="manual" occluded="0" points="{ring}" z_order="0"'
            lines += f"    <polygon label={quoteattr(label)} {fields}>", "    </polygon>"
        lines.append("  </image>")
    (directory / "annotations.xml").write_text("\n".join([*lines, "</annotations>"]), "utf-8")


def write_label_studio(photos: list[dict], directory: Path) -> None:
    def build_task(photo: dict) -> dict:
        width, height = photo["imageWidth"], photo["imageHeight"]
        results = [
            {"id": f"r{n}", "type": "polygonlabels", "from_name": "label", "to_name": "image"}
            | {"original_width": width, "original_height": height, "origin": "manual"}
            | {"value": {"points": percent, "polygonlabels": [label]}}
            for n, (label, points) in enumerate(iter_polygons(photo))
            for percent in [[[x * 100 / width, y * 100 / height] for x, y in points]]
        ]
        image = f"/data/upload/1/0a1b2c3d-{photo['imagePath']}"
        return {"data": {"image": image}, "annotations": [{"result": results}]}

    (directory / "export.json").write_text(json.dumps(list(map(build_task, photos))), "utf-8")


def write_via(photos: list[dict], directory: Path) -> None:
    def build_region(label: str, points: list[list[float]]) -> dict:
        xs, ys = zip(*points, strict=True)
        shape = {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
        return {"shape_attributes": shape, "region_attributes": {"class": label}}

    document = {
        p["imagePath"]: {"filename": p["imagePath"], "regions": [build_region(*s) for s in iter_polygons(p)]}
        for p in photos
    }
    (directory / "via.json").write_text(json.dumps(document), "utf-8")


def write_supervisely(photos: list[dict], directory: Path) -> None:
    (directory / "ann").mkdir()
    for photo in photos:
        objects = [
            {"classTitle": label, "geometryType": "polygon", "points": {"exterior": points}}
            for label, points in iter_polygons(photo)
        ]
        size = {"width": photo["imageWidth"], "height": photo["imageHeight"]}
        text = json.dumps({"size": size, "objects": objects}, indent=2)
        (directory / "ann" / f"{photo['imagePath']}.json").write_text(text, "utf-8")


def write_dota(photos: list[dict], directory: Path) -> None:
    for photo in photos:
        rows = []
        for label, points in iter_polygons(photo):
            corners = cv2.boxPoints(cv2.minAreaRect(np.array(points, np.float32)))
            corners = corners.clip(0, (photo["imageWidth"], photo["imageHeight"]))
            rows.append(" ".join([*(f"{value:.1f}" for value in corners.ravel()), label, "0\n"]))
        get_label_path(directory, photo, ".txt").write_text("".join(rows), "utf-8")


def write_csv(photos: list[dict], directory: Path) -> None:
    with (directory / "boxes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"])
        for photo in photos:
            start = photo["imagePath"], photo["imageWidth"], photo["imageHeight"]
            for label, points in iter_polygons(photo):
                box = np.round([np.min(points, axis=0), np.max(points, axis=0)], 2)
                rows.writerow([*start, label, *box.ravel()])


def write_masks(photos: list[dict], directory: Path) -> None:
    (directory / "masks").mkdir()
    names = sorted({label for photo in photos for label, _ in iter_polygons(photo)})
    (directory / "classes.txt").write_text("\n".join(["background", *names]), "utf-8")
    for photo in photos:
        mask = np.zeros((photo["imageHeight"], photo["imageWidth"]), np.uint8)
        for label, points in iter_polygons(photo):
            cv2.fillPoly(mask, [np.rint(points).astype(np.int32)], names.index(label) + 1)
        cv2.imwrite(str(get_label_path(directory / "masks", photo, ".png")), mask)


WRITERS: dict[str, Callable[[list[dict], Path], None]] = {
    "labelme": write_labelme,
    "cvat": write_cvat,
    "label-studio": write_label_studio,
    "via": write_via,
    "supervisely": write_supervisely,
    "dota": write_dota,
    "csv": write_csv,
    "masks": write_masks,
}


def time_convert(source: Path, directory: Path) -> tuple[float, dict]:
    shutil.rmtree(directory, ignore_errors=True)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    process = subprocess.run([DATATOOLS, "convert", source, directory, "--json"], capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    shutil.rmtree(directory)
    return sum(after[:2]) - sum(before[:2]), json.loads(process.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("formats", nargs="*", default=list(WRITERS))
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_intermixed_args()
    names = list(dict.fromkeys(["labelme", *options.formats]))
    if missing := [name for name in names if not (options.scratch / name).exists()]:
        photos = [json.loads(file.read_bytes()) for file in sorted(options.source.glob("*.json"))]
        for name in missing:
            directory = options.scratch / name
            directory.mkdir(parents=True)
            for photo in photos:
                os.link(options.source / photo["imagePath"], directory / photo["imagePath"])
            WRITERS[name](photos, directory)

    best: dict[str, tuple[float, dict]] = {}
    for name in names * options.runs:  # interleaved, so that all formats see the same load
        run = time_convert(options.scratch / name, options.scratch / "out")
        best[name] = min(run, best.get(name, run), key=lambda run: run[0])
    print("| Format | Photos | Objects | CPU seconds | Against labelme |\n|---|--:|--:|--:|--:|")
    for name, (seconds, result) in best.items():
        assert result["source_format"] == name
        tallies = (result["accounts"][key] for key in ("photos", "shapes"))
        counts = " | ".join(f"{tally['written'] + tally['repaired']:,}" for tally in tallies)
        print(f"| {name} | {counts} | {seconds:.1f} | {seconds / best['labelme'][0]:.2f} |")


if __name__ == "__main__":
    main()
