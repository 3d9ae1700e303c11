"""The peers' side of data_speed.py. It runs in their environment: peer_jobs.py JOB SOURCE OUT."""

import os
import shutil
import sys
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

CORES = len(os.sched_getaffinity(0))


def run_globox(source: Path, output_directory: Path) -> None:
    """Convert only the labels: globox neither opens nor copies photos."""
    from globox import AnnotationSet

    annotations = AnnotationSet.from_labelme(source, include_poly=True)
    labels = sorted({box.label for box in annotations.all_boxes})
    annotations.save_yolo_v5(output_directory, label_to_id={label: n for n, label in enumerate(labels)})


def _copy_photos(source: Path, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    for photo in source.rglob("*.jpg"):
        shutil.copyfile(photo, output_directory / photo.name)


def export_with_globox(output_format: str, source: Path, output_directory: Path) -> None:
    """Export only boxes, and copy each photo."""
    from globox import AnnotationSet

    annotations = AnnotationSet.from_labelme(source, include_poly=True)
    _copy_photos(source, output_directory)
    if output_format == "coco":
        annotations.save_coco(output_directory / "coco.json", auto_ids=True)
    else:
        (annotations.save_pascal_voc if output_format == "voc" else annotations.save_labelme)(output_directory)


def export_with_labelformat(output_format: str, source: Path, output_directory: Path) -> None:
    """labelformat cannot read labelme, so `source` holds the same labels as YOLO polygons."""
    from labelformat import formats

    input_options = {"input_file": source / "data.yaml", "input_split": "train"}
    _copy_photos(source, output_directory)
    if output_format == "voc":
        labels = formats.YOLOv8ObjectDetectionInput(**input_options)
        formats.PascalVOCObjectDetectionOutput(output_directory).save(labels)
        return
    labels = formats.YOLOv8InstanceSegmentationInput(**input_options)
    if output_format == "coco":
        formats.COCOInstanceSegmentationOutput(output_directory / "coco.json").save(labels)
    else:
        formats.YOLOv8InstanceSegmentationOutput(output_directory / "data.yaml", "train").save(labels)


def export_with_supervision(output_format: str, source: Path, output_directory: Path) -> None:
    """supervision rasterizes each polygon into a mask."""
    from supervision import DetectionDataset

    dataset, photos = (DetectionDataset.from_labelme(str(source), str(source)), str(output_directory / "images"))
    writers = {
        "coco": dataset.as_coco,
        "labelme": dataset.as_labelme,
        "voc": dataset.as_pascal_voc,
        "yolo-seg": dataset.as_yolo,
    }
    writers[output_format](photos, str(output_directory / ("coco.json" if output_format == "coco" else "labels")))


@cache
def _build_transforms() -> list:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
    import albumentations as A

    return [
        A.RandomBrightnessContrast(0.2, 0.2, p=1),
        A.RandomBrightnessContrast((-0.2, 0), 0, p=1),
        A.GaussNoise((5 / 255, 15 / 255), p=1),
        A.Sharpen(lightness=(1, 1), p=1),
    ]


def _write_variants(output_directory: Path, transform: bool, photo: Path) -> None:
    import cv2

    cv2.setNumThreads(1)
    pixels = cv2.imread(str(photo))
    labels = photo.parents[2] / "labels" / photo.parent.name / f"{photo.stem}.txt"
    for number in range(4):
        variant = _build_transforms()[number](image=pixels)["image"] if transform else pixels
        cv2.imwrite(str(output_directory / f"{photo.stem}_{number}.jpg"), variant, [cv2.IMWRITE_JPEG_QUALITY, 95])
        shutil.copyfile(labels, output_directory / f"{photo.stem}_{number}.txt")


def run_albumentations(source: Path, output_directory: Path, transform: bool = True) -> None:
    if transform:
        _build_transforms()  # imported once, before the workers fork
    output_directory.mkdir()
    with Pool(CORES) as pool:
        pool.map(partial(_write_variants, output_directory, transform), sorted(source.glob("images/*/*")), 8)


def run_cleanvision(source: Path, output_directory: Path) -> None:
    from cleanvision import Imagelab

    Imagelab(data_path=str(source / "images")).find_issues(n_jobs=CORES, verbose=False)


JOBS = {
    "globox": run_globox,
    "globox-to": export_with_globox,
    "labelformat-to": export_with_labelformat,
    "supervision-to": export_with_supervision,
    "albumentations": run_albumentations,
    "codec": partial(run_albumentations, transform=False),
    "cleanvision": run_cleanvision,
}

if __name__ == "__main__":
    job, *arguments = sys.argv[1].split()
    JOBS[job](*arguments, Path(sys.argv[2]), Path(sys.argv[3]))
