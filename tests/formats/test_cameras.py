import re

import cv2
import numpy as np
import pillow_heif
import pytest
from coco_voc_samples import BOX, make_coco, make_voc
from format_samples import write_files
from labelme_samples import BOLT, list_images, make_image, read_boxes, summarize_findings, write_labelme
from PIL import Image, ImageOps

import datatools
from datatools.io import images

UPRIGHT = make_image(1, [BOLT])


def make_exif(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_orientation_is_applied_once(tmp_path, orientation):
    stored = UPRIGHT.copy()
    stored.info["exif"] = make_exif({6: 8, 8: 6}.get(orientation, orientation)).tobytes()
    stored = ImageOps.exif_transpose(stored)
    write_labelme(tmp_path / "in/a.json", [BOLT], imagePath="a.HEIC")
    heic = pillow_heif.from_bytes("RGB", stored.size, stored.tobytes())
    heic.save(tmp_path / "in/a.HEIC", exif=make_exif(orientation).tobytes(), quality=95)
    datatools.convert(tmp_path / "in", tmp_path / "out")
    with Image.open(list_images(tmp_path / "out")["a"]) as written:
        assert written.format == "JPEG" and not written.getexif()
        assert np.abs(np.asarray(written, int) - UPRIGHT).mean() < 4
    assert read_boxes(tmp_path / "out") == {"a": [BOLT]} and "HEIF" not in Image.OPEN


def test_truncated_heic_is_reported(tmp_path):
    write_labelme(tmp_path / "in/a.json", [BOLT], imagePath="a.heic")
    pillow_heif.from_pillow(UPRIGHT).save(path := tmp_path / "in/a.heic")
    path.write_bytes(path.read_bytes()[:-200])
    result = datatools.convert(tmp_path / "in", tmp_path / "out")
    assert ("unreadable-image", "a.heic") in summarize_findings(result)


@pytest.mark.parametrize("labels", [{"a.xml": make_voc()}, {"set.json": make_coco()}])
def test_declared_size_reveals_ignored_exif_orientation(tmp_path, labels):
    stored = make_image(2, [BOX], size=(100, 80))
    stored.save(write_files(tmp_path / "in", labels) / "a.jpg", exif=make_exif(6))
    datatools.convert(tmp_path / "in", tmp_path / "out")
    assert read_boxes(tmp_path / "out") == {"a": [BOX]}
    assert images.read_image(list_images(tmp_path / "out")["a"], grey=True)[22:58, 12:38].min() > 170


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_16_bit_images_from_one_camera_use_one_scale(tmp_path, suffix):
    (tmp_path / "in").mkdir()
    for name, peak in (("a", 16_383), ("b", 16_384), ("c", 3000)):
        pixels = np.full((64, 96, 3), 2570, np.uint16)
        pixels[0, 0] = peak
        cv2.imwrite(str(tmp_path / f"in/{name}{suffix}"), pixels)
        write_labelme(tmp_path / f"in/{name}.json", [BOLT], imagePath=name + suffix)
    datatools.convert(tmp_path / "in", tmp_path / "out")
    written = [cv2.imread(str(p), cv2.IMREAD_UNCHANGED) for p in list_images(tmp_path / "out").values()]
    assert [(str(p.dtype), p[9, 9, 0]) for p in written] == [("uint8", 10)] * 3


def test_voc_has_integer_boxes_and_round_trips_exactly(tmp_path):
    box = ("bolt", 10.25, 8.6, 34.5, 8.9)
    write_labelme(tmp_path / "in/a.json", [box])
    UPRIGHT.save(tmp_path / "in/a.jpg")
    datatools.convert(tmp_path / "in", tmp_path / "voc", to="voc")
    text = (file := tmp_path / "voc/Annotations/a.xml").read_text("utf-8")
    assert re.findall(r"<[xy]m..>(.*)<", text) == ["10", "8", "34", "9"]
    datatools.convert(tmp_path / "voc", tmp_path / "out")
    assert read_boxes(tmp_path / "out") == {"a": [box]}
    file.write_text(text.replace("<ymax>9<", "<ymax>20<"), "utf-8")
    datatools.convert(tmp_path / "voc", tmp_path / "out")
    assert read_boxes(tmp_path / "out") == {"a": [("bolt", 10, 8, 34, 20)]}
