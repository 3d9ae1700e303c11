import struct
import zlib

import cv2
import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    encode_base64,
    encode_image,
    list_images,
    make_image,
    read_boxes,
    summarize_findings,
    write_labelled_photo,
    write_labelme,
)
from PIL import Image

import datatools
from datatools.io import images

UPRIGHT = make_image(1, [BOLT])
TRANSPOSE_BY_ORIENTATION = {
    1: None,
    2: Image.FLIP_LEFT_RIGHT,
    3: Image.ROTATE_180,
    4: Image.FLIP_TOP_BOTTOM,
    5: Image.TRANSPOSE,
    6: Image.ROTATE_90,
    7: Image.TRANSVERSE,
    8: Image.ROTATE_270,
}


def save_with_orientation(image, path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(path, exif=exif, quality=95)


def assert_image_matches(root, expected=UPRIGHT, tolerance=4):
    """Assert that OpenCV and Pillow both decode `expected`, and that its box is `BOLT`."""
    path = list_images(root)["a"]
    with Image.open(path) as image:
        assert image.getexif().get(0x0112, 1) == 1
    pixels = cv2.imread(str(path))[..., ::-1].astype(int)
    assert np.abs(pixels - np.asarray(expected.convert("RGB"))).mean() < tolerance
    assert read_boxes(root)["a"] == [BOLT]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", TRANSPOSE_BY_ORIENTATION)
def test_exif_orientation_is_applied(source, output_directory, orientation, suffix):
    write_labelme(source / "a.json", [BOLT], imagePath=f"a{suffix}")
    stored = UPRIGHT if orientation == 1 else UPRIGHT.transpose(TRANSPOSE_BY_ORIENTATION[orientation])
    save_with_orientation(stored, source / f"a{suffix}", orientation)
    datatools.convert(source, output_directory)
    assert_image_matches(output_directory)


def test_rotated_file_with_upright_embedded_copy(source, output_directory):
    write_labelme(source / "a.json", [BOLT], imageData=encode_base64(UPRIGHT))
    save_with_orientation(UPRIGHT.transpose(TRANSPOSE_BY_ORIENTATION[6]), source / "a.jpg", 6)
    assert not summarize_findings(datatools.convert(source, output_directory), "warning")
    assert_image_matches(output_directory)


@pytest.mark.parametrize("orientation", [3, 6])
@pytest.mark.parametrize("tool", ["X-AnyLabeling", "labelme 3"])
def test_tools_that_ignore_exif(source, output_directory, tool, orientation):
    box = {"label": "bolt", "points": [[10, 8], [34, 24]], "shape_type": "rectangle"}
    if tool == "labelme 3":
        write_labelme(source / "a.json", [box], version="3.6.2", lineColor=[0, 255, 0, 128])
    else:
        write_labelme(source / "a.json", [box | {"difficult": False}])
    save_with_orientation(UPRIGHT, source / "a.jpg", orientation)
    assert ("exif-ignored", "a.json") in summarize_findings(datatools.convert(source, output_directory))
    assert_image_matches(output_directory)


def test_xmp_only_orientation_is_ignored(source, output_directory):
    write_labelme(source / "a.json", [BOLT])
    UPRIGHT.save(source / "a.jpg", quality=95, xmp=b'<x tiff:Orientation="3"/>')
    datatools.convert(source, output_directory)
    assert_image_matches(output_directory)


@pytest.mark.parametrize(
    ("mode", "name"),
    [("L", "a.png"), ("P", "a.png"), ("RGBA", "a.png"), ("CMYK", "a.jpg"), ("P", "a.gif"),
     ("RGBA", "a.tif"), ("RGB", "a.jfif"), ("RGB", "a.BMP")],
)  # fmt: skip
def test_modes_and_formats_keep_their_content(source, output_directory, mode, name):
    write_labelme(source / "a.json", [BOLT], imagePath=name)
    image = UPRIGHT.convert(mode)
    image.save(source / name)
    datatools.convert(source, output_directory)
    assert_image_matches(output_directory, image)
    assert datatools.augment(output_directory).images == 5


@pytest.mark.parametrize("gain", [16, 257])
def test_high_bit_depth_image_keeps_its_brightness(source, output_directory, gain):
    write_labelme(source / "a.json", [BOLT], imagePath="a.png")
    cv2.imwrite(str(source / "a.png"), np.asarray(UPRIGHT)[..., ::-1].astype(np.uint16) * gain)
    datatools.convert(source, output_directory)
    assert_image_matches(output_directory, tolerance=1)


def test_bytes_are_preserved_except_trailing_data(source, output_directory):
    write_labelled_photo(source / "a.jpg")
    write_labelled_photo(source / "b.jpg")
    original = (source / "b.jpg").read_bytes()
    (source / "b.jpg").write_bytes(original + b"camera notes")
    datatools.convert(source, output_directory)
    assert list_images(output_directory)["a"].read_bytes() == (source / "a.jpg").read_bytes()
    assert list_images(output_directory)["a"].stat().st_nlink == 1
    assert list_images(output_directory)["b"].read_bytes() == original


def test_embedded_image_without_a_file_sets_the_format(source, output_directory):
    write_labelme(source / "a.json", [BOLT], imageData=encode_base64(UPRIGHT, "PNG"))
    datatools.convert(source, output_directory)
    assert list_images(output_directory)["a"].suffix == ".png"
    assert_image_matches(output_directory)


def test_file_is_preferred_to_its_recompressed_copy(source, output_directory):
    write_labelme(source / "a.json", [BOLT], imageData=encode_base64(UPRIGHT))
    UPRIGHT.save(source / "a.jpg", quality=98)
    assert not datatools.convert(source, output_directory).findings
    assert list_images(output_directory)["a"].read_bytes() == (source / "a.jpg").read_bytes()


@pytest.mark.parametrize(
    "other",
    [make_image(2), UPRIGHT.resize((48, 32)), Image.fromarray(np.roll(UPRIGHT, 3, axis=1))],
    ids=["another", "resized", "next frame"],
)
def test_embedded_image_is_preferred_to_a_different_file(source, output_directory, other):
    write_labelme(source / "a.json", [BOLT], imageData=encode_base64(UPRIGHT))
    other.save(source / "a.jpg")
    assert ("embedded-image-used", "a.json") in summarize_findings(datatools.convert(source, output_directory))
    assert_image_matches(output_directory)


def test_a_pair_is_compared_again_only_when_either_has_changed(source, output_directory, monkeypatch):
    for name in "abc":
        write_labelme(source / f"{name}.json", [BOLT], imageData=encode_base64(UPRIGHT))
        UPRIGHT.save(source / f"{name}.jpg", quality=98)
    datatools.convert(source, output_directory)
    retouched = UPRIGHT.copy()
    retouched.paste((255, 0, 255), (80, 52, 92, 62))
    retouched.save(source / "b.jpg", quality=98)
    write_labelme(source / "c.json", [BOLT], imageData=encode_base64(retouched))
    compared, compare = [], images.is_same_image
    monkeypatch.setattr(images, "is_same_image", lambda *a: compared.append(a) or compare(*a))
    findings = datatools.convert(source, output_directory.with_name("other")).findings
    assert {f.files[0] for f in findings if f.kind == "embedded-image-used"} == {"b.json", "c.json"}
    assert len(compared) == 2


def make_png_with_header_size(width, height):
    data = bytearray(encode_image(UPRIGHT, "PNG"))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (encode_image(UPRIGHT)[:-300], "truncated"),
        (encode_image(UPRIGHT, "PNG")[:-300], "truncated"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"", "not an image"),
        (encode_image(UPRIGHT.resize((48, 32))), "resized or cropped"),
        (encode_image(UPRIGHT.transpose(Image.ROTATE_90)), "turned"),
        (make_png_with_header_size(30_000, 20_000), "500 megapixels"),
        (make_png_with_header_size(90_000, 90_000), "500 megapixels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_image_is_an_error_with_its_cause(source, output_directory, data, cause, monkeypatch):
    monkeypatch.setattr(Image, "open", None)  # Ultralytics replaces it
    write_labelled_photo(source / "sound.jpg")
    write_labelme(source / "bad.json", [BOLT])
    (source / "bad.jpg").write_bytes(data)
    (finding,) = datatools.convert(source, output_directory).findings
    assert (finding.severity, set(finding.files)) == ("error", {"bad.jpg", "bad.json"})
    assert cause in finding.message
    assert list(list_images(output_directory)) == ["sound"]


def test_a_200_megapixel_photo_passes(source, output_directory):
    write_labelme(source / "a.json", [BOLT], size=(16320, 12240))
    cv2.imwrite(str(source / "a.jpg"), np.zeros((12240, 16320), np.uint8))
    assert not datatools.convert(source, output_directory).findings
    with datatools.open_dataset(output_directory) as opened:
        assert opened.dataset.samples[0].xyxy.tolist() == [list(BOLT[1:])]
