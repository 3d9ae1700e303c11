import io
import math
import re

import cv2
import numpy as np
import pytest
import shapely
from inspection_samples import draw_crack, draw_markers, render_concrete, run_inspect, save_photo
from labelme_samples import encode_base64, make_shape
from PIL import Image
from pytest import approx

import datatools
from datatools.core.geometry import project_points
from datatools.measurement.aruco import find_markers

SMALL_SIZE = (200, 160)


def measure_shapes(directory, grey, shapes, **options):
    save_photo(directory / "photos/a.png", grey, shapes)
    return run_inspect(directory, **options).objects


def get_exterior_points(region):
    return shapely.get_coordinates(region.exterior).tolist()


def test_sizes_come_from_each_geometry(tmp_path):
    rotated = cv2.boxPoints(((200, 150), (120, 40), 30)).tolist()
    bar = cv2.boxPoints(((200, 260), (300, 12), 3)).tolist()
    shapes = [
        make_shape("plate", rotated),
        make_shape("hole", [[60, 60], [90, 60]], "circle"),
        ("box", 300, 20, 380, 70),
        make_shape("bar", bar),
    ]
    objects = measure_shapes(tmp_path, render_concrete(), shapes, mm_per_px=0.5)
    sizes = [(o.x_mm, o.y_mm, o.length_mm, o.width_mm, o.area_mm2) for o in objects]
    assert sizes[0] == approx((100, 75, 60, 20, 1200), rel=1e-3)
    assert sizes[1] == approx((30, 30, 30, 30, math.pi * 225), rel=1e-3)
    assert sizes[2] == approx((170, 22.5, 40, 25, 1000))
    assert sizes[3] == approx((100, 130, 150, 6, 900), rel=1e-3)
    assert [o.measured_from for o in objects] == ["outline", "outline", "box", "outline"]
    assert (objects[2].note, objects[2].length_px) == ("from a box only", 80)


@pytest.mark.slow
@pytest.mark.parametrize("angle", [0, 25, 45, 90])
@pytest.mark.parametrize("width", [0.5, 1, 3, 12, 30])
def test_crack_width_is_subpixel_accurate_at_any_angle(tmp_path, width, angle):
    direction = np.array([math.cos(math.radians(angle)), math.sin(math.radians(angle))])
    ends = np.array([(100, 80) + side * 60 * direction for side in (-1, 1)])
    grey = draw_crack(render_concrete(SMALL_SIZE, noise_std=2), ends, width)
    offset_ends = ends + 2 * direction[::-1] * (-1, 1)
    [crack] = measure_shapes(tmp_path, grey, [make_shape("crack", offset_ends.tolist(), "line")])
    assert crack.width_px == approx(width, abs=0.1, rel=0.05)
    assert abs(crack.max_width_px - width) < crack.max_width_uncertainty_px
    assert (crack.length_px, crack.width_mm) == (approx(120), None)


def test_max_width_is_located_and_ignores_a_pore(tmp_path):
    path = [(10, 150), (390, 150)]
    widths = np.interp(np.arange(400), (240, 280, 320, 360), (1, 4, 4, 1))
    grey = draw_crack(render_concrete(), path, widths)
    cv2.circle(grey, (80, 150), 3, 15, -1)
    [crack] = measure_shapes(tmp_path, grey, [make_shape("crack", path, "line")], mm_per_px=0.1)
    assert (crack.width_mm, crack.max_width_mm) == approx((0.1, 0.4), abs=0.03)
    assert 27 < crack.max_width_x_mm < 33 and crack.max_width_y_mm == approx(15, abs=0.1)


def test_max_width_of_a_widening_crack(tmp_path):
    path = [(10, 150), (390, 150)]
    grey = draw_crack(render_concrete(), path, np.interp(np.arange(400), (250, 330), (1, 30)))
    [crack] = measure_shapes(tmp_path, grey, [make_shape("crack", path, "line")])
    assert (crack.width_px, crack.max_width_px) == approx((1, 30), rel=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["polygon", "mask"])
def test_outline_is_measured_along_its_centre_line_with_branches(tmp_path, kind):
    trunk, branch = [(30, 40), (190, 160), (370, 160)], [(190, 160), (190, 280)]
    grey = draw_crack(draw_crack(render_concrete(), trunk, 1.5), branch, 1.5)
    region = shapely.MultiLineString([trunk, branch]).buffer(5, cap_style="flat")
    label = make_shape("7", get_exterior_points(region))  # classified as a crack by shape alone
    if kind == "mask":
        pixels = shapely.contains_xy(region, *(np.indices(grey.shape)[::-1] + 0.5))
        label = make_shape("7", [[0, 0], [399, 299]], "mask", mask=encode_base64(Image.fromarray(pixels), "PNG"))
    [crack] = measure_shapes(tmp_path, grey, [label])
    assert crack.length_px == approx(200 + 180 + 120, rel=0.02)
    assert (crack.width_px, crack.max_width_px) == approx((1.5, 1.5), abs=0.35)


def test_bent_bar_width_comes_from_its_outline(tmp_path):
    path = [(30, 40), (350, 40), (350, 270)]
    region = shapely.LineString(path).buffer(9, cap_style="flat", join_style="mitre")
    [bar] = measure_shapes(
        tmp_path, draw_crack(render_concrete(), path, 2), [make_shape("bar", get_exterior_points(region))]
    )
    assert (bar.length_px, bar.width_px, bar.note) == (approx(550, 0.02), approx(18, 0.02), "")


def test_width_is_none_without_a_dark_line(tmp_path):
    shapes = [make_shape("crack", [[20, 20], [380, 90]], "line"), ("crack", 30, 120, 300, 280)]
    shapes.append(make_shape("crack", [[20, 100], [380, 100], [380, 108], [20, 108]]))
    line, box, polygon = measure_shapes(tmp_path, render_concrete(), shapes, mm_per_px=0.1)
    assert {(o.width_mm, o.note) for o in (line, polygon)} == {(None, "no dark line to measure")}
    assert (box.width_mm, box.max_width_mm, box.note) == (None, None, "from a box only")


@pytest.mark.slow
def test_markers_correct_perspective(tmp_path):
    positions = {7: (50, 40), 21: (680, 60), 30: (660, 480), 44: (70, 500)}
    frontal = draw_markers(render_concrete((800, 600)), positions)  # 2 mm per pixel
    frontal = draw_crack(frontal, [(200, 450), (600, 450)], 4)
    corners = np.float32([(0, 0), (800, 0), (800, 600), (0, 600)])
    homography = cv2.getPerspectiveTransform(corners, np.float32([(150, 90), (690, 50), (790, 560), (10, 520)]))
    photo = cv2.GaussianBlur(cv2.warpPerspective(frontal, homography, (800, 600)), (0, 0), 0.6)

    def warp_points(points):
        return (project_points(np.subtract(points, 0.5), homography) + 0.5).tolist()

    shapes = [
        make_shape("plate", warp_points([(300, 200), (450, 200), (450, 300), (300, 300)])),
        make_shape("crack", warp_points([(200, 450), (600, 450)]), "line"),
    ]
    plate, crack = measure_shapes(tmp_path, photo, shapes, marker=120)
    assert (plate.length_mm, plate.width_mm, crack.length_mm) == approx((300, 200, 800), rel=0.005)
    assert (plate.x_mm, plate.y_mm) == approx((650, 420), abs=3)
    assert crack.width_mm == approx(8, rel=0.1)


def test_markers_of_two_sizes_give_no_calibration(tmp_path):
    grey = draw_markers(render_concrete((600, 400)), {0: (30, 30), 1: (500, 30), 2: (500, 300)})
    save_photo(tmp_path / "photos/a.png", draw_markers(grey, {3: (40, 280)}, 14), [("a", 200, 9, 300, 90)])
    result = run_inspect(tmp_path, marker=100, mm_per_px=1)
    assert result.objects[0].length_mm is None
    assert "unusable-scale" in {finding.kind for finding in result.findings}


def test_calibration_is_per_photo_and_skipped_when_ambiguous(tmp_path):
    box, line = ("box", 10, 10, 110, 60), [[0, 200], [200, 200]]
    labels = {
        "line": [box, make_shape("Scale 10,5 cm", line, "line")],
        "table": [box],
        "unlisted": [box],
        "unitless": [box, make_shape("scale 100", line, "line")],
        "one/twin": [box],
        "two/twin": [box],
    }
    for seed, (name, shapes) in enumerate(labels.items()):
        save_photo(tmp_path / f"photos/{name}.png", render_concrete(seed=seed), shapes)
    (tmp_path / "scales.csv").write_bytes(b"Photo;mm per px\ntable.png;0,25\nline;9\ntwin;3\n")
    result = run_inspect(tmp_path, mm_per_px=tmp_path / "scales.csv")
    assert {o.photo: o.length_mm for o in result.objects if o.length_mm} == {"line.png": 52.5, "table.png": 25}
    assert [o.length_px for o in result.objects] == [100] * 6


@pytest.mark.parametrize(("size", "paper", "pages"), [(100, "a4", 4), (37.5, "letter", 1)])
def test_marker_sheet_is_true_to_size(tmp_path, size, paper, pages):
    sheet = datatools.marker(tmp_path / "m.pdf", size=size, paper=paper)
    pdf = sheet.file.read_bytes()
    boxes = re.findall(rb"/MediaBox \[ 0 0 ([\d.]+)", pdf)
    assert len(boxes) == sheet.pages == pages
    # The first page's image is a CCITT fax stream, which Pillow reads once it has a TIFF header.
    width, height = (int(re.search(rb"/%s (\d+)" % key, pdf)[1]) for key in (b"Width", b"Height"))
    fax = pdf.split(b"stream\n")[1]
    tags = {256: width, 257: height, 259: 4, 262: 1, 273: 8 + 2 + 6 * 12 + 4, 279: len(fax)}
    entries = b"".join(np.array([tag + (4 << 16), 1, v], "<u4").tobytes() for tag, v in tags.items())
    page = Image.open(io.BytesIO(b"II*\0\x08\0\0\0\x06\0" + entries + bytes(4) + fax))
    markers = find_markers(np.asarray(page.convert("L").reduce(4)))
    assert [marker.id for marker in markers] == list(range(4 // pages))
    mm_per_px = float(boxes[0]) / 72 * 25.4 / (width / 4)
    assert [marker.side * mm_per_px for marker in markers] == approx([size] * len(markers), rel=0.002)


def test_marker_that_does_not_fit_is_refused(tmp_path):
    with pytest.raises(datatools.UsageError, match="10 to 142 mm"):
        datatools.marker(tmp_path / "m.pdf", size=150)
