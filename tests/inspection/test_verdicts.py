import cv2
import numpy as np
import openpyxl
import pytest
from inspection_samples import (
    StubPredictor,
    draw_crack,
    draw_markers,
    get_verdicts,
    make_box,
    render_concrete,
    run_inspect,
    save_photo,
)
from labelme_samples import make_shape

from datatools import DatatoolsError, UsageError
from datatools.inspection.schedule import TargetPosition, read_schedule

TWO_BOXES = [make_box("box", 100, 100), make_box("box", 300, 200)]
PASS = ("pass", "as scheduled")
LINE = [(20, 60), (180, 100)]


def build_count_schedule(parts, extra_rows=""):
    return "part,class,count\n" + "".join(f"{part},box,2\n" for part in parts) + extra_rows


def test_verdicts_for_scheduled_counts(tmp_path):
    labels = {
        "right": TWO_BOXES,
        "short": TWO_BOXES[:1],
        "bare": [],
        "over": [*TWO_BOXES, make_box("box", 200, 50)],
        "others": [*TWO_BOXES, make_box("hole", 200, 50)],
        "free": [*TWO_BOXES, make_box("hole", 200, 50)],
        "strange": [*TWO_BOXES, make_box("bolt", 200, 50)],
        "dotted": [*TWO_BOXES, make_shape("box", [[9, 9]], "point")],
        "unlabelled": None,
        "unplanned": TWO_BOXES,
    }
    for seed, (name, shapes) in enumerate(labels.items()):
        save_photo(tmp_path / f"photos/{name}.png", render_concrete(seed=seed), shapes)
    result = run_inspect(
        tmp_path,
        build_count_schedule([*list(labels)[:-1], "absent"], "free,Hole,any\n"),
        mm_per_px=1,
        limits={"hole.length": 99},
    )
    assert get_verdicts(result) == {
        "right": ("pass", "as scheduled and within the limits"),
        "free": ("pass", "as scheduled and within the limits"),
        "short": ("fail", "missing"),
        "bare": ("fail", "missing"),
        "over": ("fail", "extra"),
        "others": ("fail", "extra"),
        "strange": ("review", "not in the schedule"),
        "dotted": ("review", "unsure detection"),
        "unlabelled": ("review", "no photo"),
        "absent": ("review", "no photo"),
        "unplanned": ("review", "not in the schedule"),
    }
    assert [part.verdict for part in result.parts] == ["fail"] * 4 + ["review"] * 5 + ["pass"] * 2


def test_verdicts_for_scheduled_positions(tmp_path):
    offsets = {"right": 3, "close": 10, "off": 30, "unscaled": 0}
    for seed, (name, offset) in enumerate(offsets.items()):
        ruler = [make_shape("scale 200 mm", [[0, 9], [400, 9]], "line")] * (name != "unscaled")
        shapes = [make_box("box", 300 + offset, 200), TWO_BOXES[0], *ruler]
        save_photo(tmp_path / f"photos/{name}.png", render_concrete(seed=seed), shapes)
    rows = "".join(f"{name},box,50,50,5\n{name},box,150,100,5\n" for name in offsets)
    assert get_verdicts(run_inspect(tmp_path, f"part,class,x_mm,y_mm,tolerance_mm\n{rows}")) == {
        "right": PASS,
        "close": ("review", "near a limit"),
        "off": ("fail", "misplaced"),
        "unscaled": ("review", "no scale"),
    }


def test_occluded_origin_marker_gives_review_instead_of_fail(tmp_path):
    markers = {0: (20, 20), 1: (320, 20), 2: (20, 220)}
    save_photo(tmp_path / "photos/all.png", draw_markers(render_concrete(), markers), TWO_BOXES[1:])
    del markers[0]
    save_photo(tmp_path / "photos/hidden.png", draw_markers(render_concrete(), markers), TWO_BOXES[1:])
    schedule = "part,class,x,y,tolerance\nall,box,280,180,9\nhidden,box,280,180,9"
    result = run_inspect(tmp_path, schedule, marker=60)
    assert get_verdicts(result) == {"all": PASS, "hidden": ("review", "misplaced")}


def test_uncertain_detections_and_poor_images_never_pass(tmp_path):
    confident, uncertain = ([(*box, score) for box in TWO_BOXES] for score in (0.9, 0.5))
    predictions = {
        "sure": confident,
        "weak": [confident[0], uncertain[1]],
        "third": [*confident, (*make_box("box", 200, 50), 0.3)],
        "twice": [confident[0], (*make_box("box", 103, 100), 0.8)],
        "short": uncertain[:1],
        "blurred": confident,
        "dark": [],
        "broken": confident,
        "taught": confident,
    }
    for name in predictions:
        save_photo(tmp_path / f"photos/{name}.png")
    save_photo(tmp_path / "photos/blurred.png", cv2.GaussianBlur(render_concrete(noise_std=20), (0, 0), 5))
    save_photo(tmp_path / "photos/dark.png", render_concrete() / 9)
    (tmp_path / "photos/broken.png").write_bytes(b"no picture")
    result = run_inspect(
        tmp_path, build_count_schedule(predictions, "taught,pipe,1"), finders=[StubPredictor(predictions)]
    )
    assert get_verdicts(result) == {
        "sure": PASS,
        "weak": ("review", "unsure detection"),
        "third": ("review", "unsure detection"),
        "twice": ("review", "unsure detection"),
        "short": ("fail", "missing"),
        "blurred": ("review", "poor photo"),
        "dark": ("review", "poor photo"),
        "broken": ("review", "no photo"),
        "taught": ("review", "not checked"),
    }


def test_two_models_give_no_duplicates_and_use_the_scale_line(tmp_path):
    save_photo(tmp_path / "photos/a.png", None, [make_shape("scale 1 m", [[0, 9], [400, 9]], "line")])
    detector = StubPredictor({"a": [(*box, 0.9) for box in (*TWO_BOXES, make_box("hole", 50, 50))]})
    segmenter = StubPredictor({"a": [(*make_box("hole", 50, 50, 30), 0.9)]}, {"hole": (0.5, 0.6)}, "", True)
    result = run_inspect(tmp_path, build_count_schedule("a", "a,hole,1"), finders=[detector, segmenter])
    assert get_verdicts(result) == {"a": PASS}
    assert sorted(row.length_mm for row in result.objects) == [50, 50, 75]


@pytest.mark.slow
@pytest.mark.parametrize(("scheduled", "verdict"), [(2, ("fail", "extra")), (3, PASS), (4, ("fail", "missing"))])
def test_overlapping_photos_count_an_object_once(tmp_path, scheduled, verdict):
    slab = render_concrete((620, 300), noise_std=10)
    # The third photo connects the first two, which do not overlap.
    for number, left in enumerate((0, 320, 160)):
        items = [make_box("box", x - left, 150) for x in (60, 250, 560) if 0 < x - left < 300]
        save_photo(tmp_path / f"photos/s1/{number}.png", slab[:, left : left + 300], items)
    result = run_inspect(tmp_path, f"part,class,count\ns1,box,{scheduled}", part_by="folder")
    assert (get_verdicts(result), result.parts[0].counts) == ({"s1": verdict}, {"box": 3})


@pytest.mark.slow
def test_counts_of_unregistered_photos_are_not_summed_to_a_pass(tmp_path):
    box_counts = {"whole": (2, 2), "halves": (1, 1), "uneven": (2, 1), "few": (1, 0), "lost": (2, None)}
    for part, counts in box_counts.items():
        for side, box_count in enumerate(counts):
            grey = render_concrete(seed=[side, *part.encode()])
            save_photo(
                tmp_path / f"photos/{part}_{side}.png", grey, None if box_count is None else TWO_BOXES[:box_count]
            )
    assert get_verdicts(run_inspect(tmp_path, build_count_schedule(box_counts), part_by=r"(.+)_\d")) == {
        "whole": PASS,
        "halves": ("review", "photos disagree"),
        "uneven": ("review", "photos disagree"),
        "few": ("fail", "missing"),
        "lost": ("review", "no photo"),
    }


def test_position_mismatch_between_photos_is_not_counted_as_two_objects(tmp_path):
    for number in (0, 1):
        save_photo(tmp_path / f"photos/a_{number}.png", render_concrete(noise_std=10) + number, [TWO_BOXES[number]])
    result = run_inspect(tmp_path, build_count_schedule("a"), part_by="^a")
    assert get_verdicts(result) == {"a": ("review", "unsure detection")}


@pytest.mark.slow
def test_verdicts_for_size_limits(tmp_path):
    surface, crack = render_concrete((200, 160)), [make_shape("crack", LINE, "line")]
    photos = {
        "thin": (draw_crack(surface, LINE, 1), crack, 0.1),
        "near": (draw_crack(surface, LINE, 2.8), crack, 0.1),
        "wide": (draw_crack(surface, LINE, 5), crack, 0.1),
        "sound": (surface, [], 0.1),
        "coarse": (surface + 1, [], 0.5),
        "blurred": (cv2.GaussianBlur(surface, (0, 0), 6), [], 0.1),
        "unscaled": (surface + 2, [], ""),
        "boxed": (draw_crack(surface, LINE, 1.1), [("crack", 20, 60, 180, 100)], 0.1),
        "half": (draw_crack(surface, [(20, 60), (92, 78)], 1), crack, 0.1),
        "unseen": (surface + 3, crack, 0.1),
    }
    for name, (grey, shapes, _) in photos.items():
        save_photo(tmp_path / f"photos/{name}.png", grey, shapes)
    table = "photo,mm_per_px\n" + "\n".join(f"{name},{row[2]}" for name, row in photos.items())
    (scales := tmp_path / "scales.csv").write_bytes(table.encode())
    assert get_verdicts(run_inspect(tmp_path, mm_per_px=scales, limits={"crack.max_width": 0.3})) == {
        "thin": ("pass", "within the limits"),
        "sound": ("pass", "within the limits"),
        "wide": ("fail", "over a limit"),
        "near": ("review", "near a limit"),
        "coarse": ("review", "poor photo"),
        "blurred": ("review", "poor photo"),
        "unscaled": ("review", "no scale"),
        "boxed": ("review", "not measured"),
        "half": ("review", "not measured"),
        "unseen": ("review", "not measured"),
    }
    for invalid_key in ("crak.max_width", "Riss.max_width", "crack.depth"):
        with pytest.raises(UsageError, match="--limit"):
            run_inspect(tmp_path, mm_per_px=0.1, limits={invalid_key: 0.3})


def test_truncated_object_cannot_pass_a_limit(tmp_path):
    save_photo(tmp_path / "photos/cut.png", render_concrete(), [("spall", 380, 50, 400, 70)])
    save_photo(tmp_path / "photos/whole.png", render_concrete(seed=1), [("spall", 300, 50, 320, 70)])
    result = run_inspect(tmp_path, mm_per_px=1, limits={"spall.area": 900})
    assert [part.verdict for part in result.parts] == ["review", "pass"]


def read_positions(path):
    plans = read_schedule(path, ["007"]).values()
    return {plan.part: [requirement.positions for requirement in plan.requirements.values()] for plan in plans}


EXPECTED_POSITIONS = {"007": [[TargetPosition(1200.5, -30, 10), TargetPosition(80, 40, 10)]]}


@pytest.mark.parametrize(
    "text",
    [
        "part,class,x_mm,y_mm,tolerance_mm\n007,box,1200.5,-30,10\n007,box,80,40,10",
        "\ufeffsep=;\r\nLine 2;;\r\n\r\nPart;Class;X (mm);Y (mm);Tolerance\r\n"
        "7;box;1.200,5;−30;±10\r\n;;;;\r\n7;Box ;80;40;10 mm\r\nTotal;;2\r\nChecked by Li\r\n",
        "Class\tx [m]\ty [cm]\ttol\tPart ID\nbox\t1.2005\t-3\t10\t'007\nbox\t0.08\t4\t10\t007.jpg",
    ],
)
def test_schedule_is_parsed_in_each_csv_dialect(tmp_path, text):
    (path := tmp_path / "s.csv").write_bytes(text.encode())
    assert read_positions(path) == EXPECTED_POSITIONS


def test_schedule_in_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("Parts")
    header = ["part", "class", "x_mm", "y_mm", "tolerance_mm"]
    for row in (["Slabs"], header, [7, "box", 1200.5, -30, 10], [None, "box", 80, 40.0, 10]):
        sheet.append(row)
    sheet.merge_cells("A3:A4")
    workbook.save(path := tmp_path / "s.xlsx")
    assert read_positions(path) == EXPECTED_POSITIONS
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    with pytest.raises(DatatoolsError, match="in both 'Parts' and"):
        read_positions(path)


def test_ambiguous_separator_is_rejected_only_in_text_cells(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "s.xlsx"
    workbook.active.append(["part", "class", "x_mm", "y_mm", "tolerance_mm"])
    workbook.active.append([7, "box", 1.455, 0, 10])
    workbook.save(path)
    assert read_positions(path) == {"007": [[TargetPosition(1.455, 0, 10)]]}
    for text in ("1.455", "1,455"):
        workbook.active["C2"] = text
        workbook.save(path)
        with pytest.raises(DatatoolsError, match="in thousands or in thousandths"):
            read_positions(path)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,box,2.5", "row 2 has a count of 2.5"),
        ("a,box,two", "row 2 has 'two' as its count"),
        ("a,box,", "row 2 has no count"),
        ("a,box,1\n,hole,1", "row 3 has no part"),
        ("a,box,1\na,box,1", "row 3 lists 'box' for a again"),
        ('a,box,,"1,200",5,5', "thousands or in thousandths"),
        ("a,box,,1,200,5,5", "more cells than the header row"),
        ("a,box,,5,5,", "no tolerance_mm"),
        ("a,box,1,,,5", "a tolerance but no position"),
        ("", "no rows"),
    ],
)
def test_invalid_schedule_is_rejected(tmp_path, rows, cause):
    (path := tmp_path / "s.csv").write_bytes(f"part,class,count,x,y,tolerance\n{rows}".encode())
    with pytest.raises(DatatoolsError, match=cause):
        read_schedule(path, [])


def test_verdict_is_review_without_criteria(tmp_path):
    save_photo(tmp_path / "photos/a.png", np.full((99, 99), 128.0), [make_box("box", 50, 50)])
    result = run_inspect(tmp_path, mm_per_px=1)
    assert (get_verdicts(result), result.findings) == ({"a": ("review", "not judged")}, [])
