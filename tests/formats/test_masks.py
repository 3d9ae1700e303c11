"""Mask images, in the layouts and encodings of public datasets."""

import io

import cv2
import numpy as np
import pytest
import shapely
from format_samples import make_image_bytes, make_random_outline, read_dataset, write_files
from PIL import Image

import datatools
from datatools.core import masks
from datatools.core.connected_components import encode_runs, extract_components
from datatools.core.geometry import build_region
from datatools.core.outlines import Outline
from datatools.formats.rasterize import rasterize_object

BLOCK, LINE = (10, 10, 40, 30), (50, 40, 90, 70)


def draw_mask(block=255, line=255, background=0):
    """Draw a rectangle and a diagonal line one pixel wide."""
    mask = np.full((80, 100, *np.shape(block)), background, np.uint8)
    mask[10:30, 10:40] = block
    return cv2.line(mask, (50, 40), (89, 69), line)


def encode_mask(pixels, image_format="PNG", palette=None, mode=None, **options):
    image, stream = Image.fromarray(pixels), io.BytesIO()
    if palette:
        image.putpalette(palette)
    (image.convert(mode) if mode else image).save(stream, image_format, **options)
    return stream.getvalue()


def make_expected_boxes(block="255", line=None):
    return [(block, *BLOCK), (line or block, *LINE)]


MASK = encode_mask(draw_mask())
RED, GREEN = (255, 0, 0), (0, 128, 0)
PALETTE = [0, 0, 0, *RED, *GREEN, *[9] * 756, 224, 224, 192]


@pytest.mark.parametrize(
    ("image_path", "mask"),
    [
        ("images/a.jpg", "masks/a.png"),
        ("a.jpg", "a.png"),
        ("a.jpg", "a_mask.png"),
        ("lab/a.jpg", "lab/a_GT.png"),
        ("JPEGImages/a.jpg", "SegmentationClass/a.png"),
        ("img/a.jpg", "gt/a.jpg.png"),
        ("images/a.jpg", "labels/mask_a.png"),
        ("bridge/a.jpg", "annotations/255/a.png"),
        ("set/a.jpg", "set/a_L.png"),
        ("crack_segmentation/rgb/a.jpg", "crack_segmentation/BW/a.png"),
    ],
)
def test_layouts(tmp_path, image_path, mask):
    photos, _, findings = read_dataset(write_files(tmp_path, {image_path: None, mask: MASK}))
    assert photos == {"a": ("all", make_expected_boxes())}
    assert findings.keys() <= {"unnamed-classes"}


def test_duplicate_names_are_paired_within_their_split(tmp_path):
    files = {"train_img/1.jpg": None, "train_lab/1.png": MASK, "val_img/1.jpg": None}
    files |= {"val_lab/1.png": encode_mask(draw_mask(line=0)), "test_lab/1.png": MASK, "val_img/2.jpg": None}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert photos == {"train_img_1": ("train", make_expected_boxes()), "val_img_1": ("val", make_expected_boxes()[:1])}
    assert findings["label-without-image"].files == ("test_lab/1.png",)
    assert findings["unlabelled-image"].files == ("val_img/2.jpg",)


@pytest.mark.parametrize(
    ("content", "classes", "expected"),
    [
        (encode_mask(draw_mask(), mode="1"), None, make_expected_boxes()),
        (encode_mask(draw_mask(), mode="RGBA"), None, make_expected_boxes()),
        (encode_mask(draw_mask(), "GIF"), None, make_expected_boxes()),
        (encode_mask(draw_mask().astype(np.uint16) * 257), None, make_expected_boxes()),
        (encode_mask(np.dstack([draw_mask() * 0] * 3 + [draw_mask()])), None, make_expected_boxes()),
        (encode_mask(draw_mask(), "JPEG", quality=75), "crack", make_expected_boxes("crack")),
        (encode_mask(draw_mask(0, 0, 255)), "crack", make_expected_boxes("crack")),
        (encode_mask(draw_mask(1, 1)), "crack", make_expected_boxes("crack")),
        (encode_mask(draw_mask(204, 255)), None, make_expected_boxes("204", "255")),
        (encode_mask(draw_mask(204, 255)), "crack", make_expected_boxes("204", "255")),
        (encode_mask(draw_mask(204, 255)), "255 crack\n204 form work", make_expected_boxes("form work", "crack")),
        (encode_mask(draw_mask(1, 2)), "rust\ncrack", make_expected_boxes("rust", "crack")),
        (encode_mask(draw_mask(1, 2)), "grade 2\ngrade 1", make_expected_boxes("grade 2", "grade 1")),
        (encode_mask(draw_mask(1, 2)), "__ignore__\n_background_\nrust\ncrack", make_expected_boxes("rust", "crack")),
        (encode_mask(draw_mask(1, 2)), "Pixel Value, Class\n0, background\n1, a\n2, b", make_expected_boxes("a", "b")),
        (encode_mask(draw_mask(1, 2)), "My classes\n\nId;Name;Note\n1.0;a;x\n2;b;y", make_expected_boxes("a", "b")),
        (encode_mask(draw_mask(204, 255)), "204 a", make_expected_boxes("a", "255")),
        (encode_mask(draw_mask(1, 255)), "a\nb", make_expected_boxes("a")[:1]),
        (encode_mask(draw_mask(2, 2, 1)), None, make_expected_boxes("2")),
        (encode_mask(draw_mask(1, 2), palette=PALETTE), None, make_expected_boxes("1", "2")),
        (encode_mask(draw_mask(1, 255), palette=PALETTE), None, make_expected_boxes("1")[:1]),
        (encode_mask(draw_mask(1, 2), palette=PALETTE), "a:255,0,0::\nb:0,128,0::", make_expected_boxes("a", "b")),
        (encode_mask(draw_mask(RED, GREEN)), None, make_expected_boxes("255-0-0", "0-128-0")),
        (encode_mask(draw_mask(RED, GREEN, 255)), "name,r,g,b\na,255,0,0\nb,0,128,0", make_expected_boxes("a", "b")),
    ],
    ids=lambda value: "" if isinstance(value, bytes | list) else None,
)
def test_encodings_and_class_files(tmp_path, content, classes, expected):
    files = {"images/a.jpg": None, "masks/a.png": content}
    photos, _, _ = read_dataset(write_files(tmp_path, files | ({"classes.txt": classes} if classes else {})))
    assert photos["a"][1] == expected


@pytest.mark.parametrize(
    ("block", "line", "names"), [(255, 255, ("255", "255")), (255, 128, ("255", "128")), (RED, RED, ("255-0-0",) * 2)]
)
@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
def test_soft_edges_add_no_classes_or_spurious_objects(tmp_path, block, line, names, kind):
    sharp = cv2.line(draw_mask(block, line), (54, 44), (85, 65), line, 7) if line != 255 else draw_mask()
    content = encode_mask(cv2.GaussianBlur(sharp, (0, 0), 0.8), kind, quality=95)
    photos, _, _ = read_dataset(write_files(tmp_path, {"images/a.jpg": None, "masks/a.png": content}))
    assert tuple(shape[0] for shape in photos["a"][1]) == names
    np.testing.assert_allclose([shape[1:] for shape in photos["a"][1]], [BLOCK, LINE], atol=1)


def test_thin_class_inside_another_is_not_a_soft_edge(tmp_path):
    mask = draw_mask(204, 0)
    mask[20, 12:38] = 255
    photos, _, _ = read_dataset(write_files(tmp_path, {"a.jpg": None, "a.png": encode_mask(mask)}))
    assert photos["a"][1] == [("204", *BLOCK), ("255", 12, 20, 38, 21)]


@pytest.mark.parametrize("path_template", ["masks/{}/a.png", "{}_masks/a.png", "masks/a_{}.png"])
def test_one_mask_for_each_class(tmp_path, path_template):
    files = {
        path_template.format("rust"): encode_mask(draw_mask(line=0)),
        path_template.format("crack"): encode_mask(draw_mask(0)),
    }
    photos, _, findings = read_dataset(write_files(tmp_path, {"images/a.jpg": None, **files}))
    assert photos == {"a": ("all", make_expected_boxes("rust", "crack"))} and not findings


@pytest.mark.parametrize(
    ("directories", "names"), [(("Crack", "Fray"), ("Crack", "Fray")), (("day1", "day2"), ("255",))]
)
def test_classes_from_directories_with_images_and_masks(tmp_path, directories, names):
    for directory in directories:
        write_files(tmp_path / directory, {"Imgs/a.jpg": make_image_bytes(len(directory)), "Imgs/a.png": MASK})
    assert read_dataset(tmp_path)[1] == names


def test_instances_and_overlays_are_not_classes(tmp_path):
    files = {"JPEGImages/a.jpg": None, "SegmentationClass/a.png": MASK}
    files |= {"SegmentationObject/a.png": encode_mask(draw_mask(1, 2)), "SegmentationClassViz/a.jpg": None}
    assert read_dataset(write_files(tmp_path, files))[0] == {"a": ("all", make_expected_boxes())}


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (MASK[:60], "unreadable-file"),
        (encode_mask(draw_mask()[:70]), "size-mismatch"),
        (encode_mask(draw_mask(2, 2), "JPEG"), "unreadable-file"),
        (encode_mask(np.tile(np.uint8([[255, 0, 0, 0, 0], [0] * 5]), (110, 100))), "unreadable-file"),
    ],
    ids=["cut", "size", "faint", "speckled"],
)
def test_invalid_mask_excludes_its_image(tmp_path, content, kind):
    files = {"a.jpg": None, "b.jpg": None, "masks/a.png": MASK, "masks/b.png": content}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert photos.keys() == {"a"} and "masks/b.png" in findings[kind].files


@pytest.mark.parametrize("seed", range(10))
def test_connected_components_match_opencv(seed):
    values = np.random.default_rng(seed).choice(np.uint8([0, 0, 1, 1, 2]), (3 + seed * 3, 31))
    expected = []
    for value in (1, 2):
        count, labels = cv2.connectedComponents((values == value).view(np.uint8))
        expected += [(value, masks.mask_to_outline(np.uint8(labels == n))) for n in range(1, count)]
    runs = encode_runs(values)
    assert sorted(extract_components(runs.take(runs.values > 0)), key=str) == sorted(expected, key=str)


@pytest.mark.slow
@pytest.mark.parametrize("values", [[255], [204, 255], [1, 2, 7], [RED, GREEN]], ids=str)
def test_a_round_trip_changes_no_pixel(tmp_path, values):
    table = np.uint8([np.zeros_like(values[0])] * 9 + values)
    mask = table[np.random.default_rng(0).integers(len(table), size=(80, 100))]
    mask[:40] = 0
    write_files(tmp_path / "in", {"images/a.jpg": None, "masks/a.png": encode_mask(mask)})
    datatools.convert(tmp_path / "in", tmp_path / "set")
    datatools.convert(tmp_path / "set", tmp_path / "out", to="masks")
    assert np.array_equal(Image.open(tmp_path / "out/masks/all/a.png"), mask)
    assert read_dataset(tmp_path / "out")[:2] == read_dataset(tmp_path / "set")[:2]


def test_overlapping_classes_survive_round_trip(tmp_path):
    files = {"masks/rust/a.png": encode_mask(draw_mask(line=0)), "masks/crack/a.png": MASK}
    write_files(tmp_path / "in", {"images/a.jpg": None, **files})
    datatools.convert(tmp_path / "in", tmp_path / "out", to="masks")
    assert len(read_dataset(tmp_path / "in")[0]["a"][1]) == 3
    assert read_dataset(tmp_path / "out") == read_dataset(tmp_path / "in")


def test_recoloured_duplicate_mask_adds_no_objects(tmp_path):
    files = {"masks/a.png": encode_mask(draw_mask(1, 2)), "masks_color/a.png": encode_mask(draw_mask(RED, GREEN))}
    assert read_dataset(write_files(tmp_path, {"a.jpg": None, **files}))[0]["a"][1] == make_expected_boxes("1", "2")


@pytest.mark.parametrize(("mask", "names"), [(draw_mask(), ("a",)), (draw_mask(1, 2), ("a", "b"))])
def test_the_classes_option_names_values(tmp_path, mask, names):
    write_files(tmp_path, {"in/a.jpg": None, "in/a.png": encode_mask(mask), "names.txt": "\n".join(names)})
    result = datatools.convert(tmp_path / "in", tmp_path / "set", classes=tmp_path / "names.txt")
    assert read_dataset(tmp_path / "set")[0]["a"][1] == make_expected_boxes(*names) and not result.findings


def test_reconversion_applies_edited_mask_and_rename(tmp_path):
    source = write_files(tmp_path / "in", {"a.jpg": None, "a.png": MASK})
    datatools.convert(source, tmp_path / "set")
    assert not datatools.convert(source, tmp_path / "set").changes.updated
    write_files(source, {"a.png": encode_mask(draw_mask(line=0))})
    datatools.convert(source, tmp_path / "set", rename={"255": "crack"})
    assert read_dataset(tmp_path / "set")[:2] == ({"a": ("all", make_expected_boxes("crack")[:1])}, ("crack",))


def test_thin_white_line_near_grey_areas_keeps_its_class_in_jpeg(tmp_path):
    files = {"a.jpg": None, "masks/a.jpg": encode_mask(draw_mask(204), "JPEG", quality=90)}
    photos, _, findings = read_dataset(write_files(tmp_path, files))
    assert photos["a"][1] == make_expected_boxes("204", "255") and "soft-classes" in findings


@pytest.mark.parametrize("seed", range(20))
def test_rasterization_matches_pixel_centre_test(seed):
    rng = np.random.default_rng(seed)
    outline = make_random_outline(rng, (100, 80)) or Outline("circle", [[(30, 30), (41, 33)]])
    box = tuple(np.clip(outline.bounds(), 0, (100, 80, 100, 80)))
    left, top, patch = rasterize_object(box, outline, 100, 80)
    rows, columns = np.indices(patch.shape) + 0.5
    inside = shapely.intersects_xy(build_region(box, outline), left + columns, top + rows)
    assert np.array_equal(patch, inside)
