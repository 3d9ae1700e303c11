import os
import random

import numpy as np
import pytest
from labelme_samples import encode_image, summarize_findings, write_labelled_photo, write_labelled_photos
from PIL import Image

import datatools
from datatools.core.errors import ImageError
from datatools.io import images

SIZE = (320, 240)
QUIRKS = {
    "none": lambda data: data,
    "gap in the header": lambda data: data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
    "odd JFIF version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\7", 1),
    "odd scan parameters": lambda data: data.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\0\0\0", 1),
    "padding": lambda data: data[:-2] + bytes(900) + data[-2:],
    "spare bytes": lambda data: data[:-2] + b"\x55" * 9 + data[-2:],
}


def encode_noise_image(**options):
    pixels = np.random.default_rng(0).integers(60, 200, (*SIZE[::-1], 3), np.uint8)
    return encode_image(Image.fromarray(pixels), quality=85, **options)


def corrupt_jpeg(data, seed):
    middle = len(data) // 2
    garbage = random.Random(seed).randbytes(len(data) - middle - 2 if seed % 2 else 2000)
    return data[:middle] + garbage + data[middle + len(garbage) :]


@pytest.mark.slow
@pytest.mark.parametrize("quirk", QUIRKS)
def test_camera_quirk_decodes_and_does_not_mask_corruption(quirk):
    data = QUIRKS[quirk](encode_noise_image())
    assert (data == encode_noise_image()) == (quirk == "none")
    assert np.abs(images.decode_image(data).astype(int) - images.decode_image(encode_noise_image())).max() <= 2
    for seed in range(20):
        with pytest.raises(ImageError):
            images.decode_image(QUIRKS[quirk](corrupt_jpeg(encode_noise_image(), seed)), grey=True, min_side=1)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_corrupt_scan_data_is_an_error(source, output_directory, options):
    write_labelled_photo(source / "a.jpg", size=SIZE)
    (source / "a.jpg").write_bytes(corrupt_jpeg(encode_noise_image(**options), 1))
    datatools.convert(source, output_directory)
    for result in (datatools.qa(output_directory, report=None), datatools.augment(output_directory)):
        assert ("unreadable-image", "images/all/a.jpg") in summarize_findings(result, "error")


def test_corrupt_variant_with_unchanged_mtime_is_detected(tmp_path, monkeypatch):
    monkeypatch.setenv("DATATOOLS_CACHE", str(tmp_path / "cache"))  # A cached image is not decoded.
    datatools.convert(write_labelled_photos(tmp_path / "site", 2), out := tmp_path / "out")
    datatools.augment(out, factor=2)
    file = next(out.glob("images/*/p000_*"))
    original_stat, data = file.stat(), file.read_bytes()
    file.write_bytes(data[:700] + b"\xff\xc4" * 50 + data[800:])
    os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    findings = datatools.qa(out, report=None).findings
    assert [f.files for f in findings if f.kind == "unreadable-image"] == [(f"images/all/{file.name}",)]
