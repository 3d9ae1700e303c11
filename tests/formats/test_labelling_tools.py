"""CVAT, Label Studio, VIA, Supervisely, DOTA and CSV, as those tools write them."""

import base64
import io
import json
import re
import zlib

import numpy as np
import pytest
from format_samples import read_dataset, write_files
from PIL import Image

import datatools
from datatools import Dataset, Sample
from datatools.core import masks
from datatools.core.errors import DatatoolsError
from datatools.core.objects import Objects
from datatools.core.outlines import Outline
from datatools.formats.export import write_format
from datatools.formats.label_studio import rle

BOX = ("a", 10, 20, 50, 40)
ROTATED_BOX = ("a", 20, 10, 40, 50)  # BOX rotated by 90 degrees about its centre


def write_and_read_boxes(directory, files):
    return read_dataset(write_files(directory, {"p.jpg": None, **files}))[0]["p"][1]


def read_outlines(directory):
    with datatools.open_dataset(directory) as opened:
        return opened.dataset.samples[0].outlines()


def make_cvat_xml(*shapes, name="p.jpg"):
    images = f'<image id="0" name="{name}" width="100" height="80">{"".join(shapes)}</image>'
    return f"<annotations><version>1.1</version>{images}</annotations>"


CVAT_BOX = '<box label="a" xtl="10" ytl="20" xbr="50" ybr="40"/>'


@pytest.mark.parametrize(
    ("element", "expected"),
    [
        (CVAT_BOX.replace("/>", ' rotation="90"/>'), ROTATED_BOX),
        ('<polyline label="a" points="15,25;45,35"/>', BOX),
        ('<ellipse label="a" cx="30" cy="30" rx="20" ry="10" rotation="90"/>', ROTATED_BOX),
        ('<ellipse label="a" cx="30" cy="30" rx="20" ry="10" rotation="45"/>', ("a", 14.19, 14.19, 45.81, 45.81)),
        (f'<tag label="b"/><points label="b" points="1,2"/>{CVAT_BOX}', BOX),
    ],
)
def test_cvat_shapes(tmp_path, element, expected):
    assert write_and_read_boxes(tmp_path, {"annotations.xml": make_cvat_xml(element)}) == [expected]


def test_cvat_rotation_is_clockwise_and_rle_is_row_major(tmp_path):
    mask = '<mask label="a" rle="0, 4, 2" left="4" top="5" width="3" height="2"/>'
    write_and_read_boxes(tmp_path, {"a.xml": make_cvat_xml(mask, CVAT_BOX.replace("/>", ' rotation="90"/>'))})
    mask_outline, rotated = read_outlines(tmp_path)
    assert masks.decode_outline_mask(mask_outline).tolist() == [[1, 1, 1], [1, 0, 0]]
    assert mask_outline.bounds() == (4, 5, 7, 7) and rotated.parts[0][0] == (40, 10)


def test_cvat_tracks(tmp_path):
    key_frames = [(0, 0, 10), (2, 0, 30), (3, 1, 30)]
    boxes = (f'<box frame="{f}" outside="{o}" xtl="{x}" ytl="2" xbr="50" ybr="9"/>' for f, o, x in key_frames)
    xml = f'<annotations><track id="0" label="a">{"".join(boxes)}</track></annotations>'
    frames = {f"images/frame_00000{n}.PNG": None for n in range(5)}
    photos, _, _ = read_dataset(write_files(tmp_path, {"annotations.xml": xml, **frames}))
    assert [[s[1] for s in image_boxes] for _, image_boxes in photos.values()] == [[10], [20], [30], [], []]


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]>' + make_cvat_xml(), "entities"),
        (make_cvat_xml("<a>" * 100 + "</a>" * 100), "nested"),
        (make_cvat_xml(CVAT_BOX)[:-9], "not valid"),
    ],
)
def test_cvat_limits(tmp_path, xml, cause):
    _, _, findings = read_dataset(write_files(tmp_path, {"a.xml": xml, "p.jpg": None}))
    assert cause in findings["unreadable-file"].message


def make_region(tool="rectanglelabels", id="r", **value):
    value = value or {"x": 10, "y": 25, "width": 40, "height": 25}
    labels = {tool: ["a"]} if "labels" in tool else {}
    size = {"original_width": 100, "original_height": 80}
    return {"id": id, "type": tool, "from_name": "x", **size, "value": value | labels}


def make_tasks_json(image="/data/upload/3/0a1b2c3d-p.jpg", **completions):
    return json.dumps([{"data": {"image": image}, **completions}])


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([make_region(x=40, y=12.5, width=40, height=25, rotation=90)], ROTATED_BOX),
        ([make_region("polygonlabels", points=[[10, 25], [50, 25], [20, 50]])], BOX),
        ([make_region("ellipselabels", x=30, y=37.5, radiusX=20, radiusY=12.5)], BOX),
        ([make_region("rectangle"), make_region("labels"), make_region("textarea"), {"type": "relation"}], BOX),
        ([make_region() | {"original_width": None, "original_height": None}], BOX),
    ],
)
def test_label_studio_shapes(tmp_path, results, expected):
    completions = [{"result": results}, {"result": [], "was_cancelled": True}]
    assert write_and_read_boxes(tmp_path, {"a.json": make_tasks_json(annotations=completions, predictions=[7])}) == [
        expected
    ]


@pytest.mark.parametrize(
    "url",
    [
        "/data/upload/3/0a1b2c3d-p_1.jpg",
        "/data/local-files/?d=set%5Cp%20(1).jpg",
        "https://bucket.example/p%20(1).jpg?signature=a/b",
    ],
)
def test_label_studio_resolves_image_urls(tmp_path, url):
    write_files(
        tmp_path, {"a.json": make_tasks_json(url, annotations=[{"result": [make_region()]}]), "p (1).jpg": None}
    )
    assert read_dataset(tmp_path)[0] == {"p (1)": ("all", [BOX])}


def test_label_studio_json_min(tmp_path):
    value = make_region()["value"] | {"original_width": 100, "original_height": 80}
    assert write_and_read_boxes(tmp_path, {"a.json": json.dumps([{"image": "p.jpg", "l": [value]}])}) == [BOX]


@pytest.mark.parametrize(
    ("completions", "kind"),
    [
        ({"annotations": [{"result": [], "was_cancelled": True}]}, "unlabelled-image"),
        ({"annotations": [], "predictions": [{"result": [make_region()]}]}, "unchecked-guesses"),
        ({"annotations": [{"result": [make_region()], "parent_prediction": 4}]}, "unchecked-guesses"),
    ],
)
def test_label_studio_unlabelled_tasks_are_excluded(tmp_path, completions, kind):
    photos, _, findings = read_dataset(write_files(tmp_path, {"a.json": make_tasks_json(**completions), "p.jpg": None}))
    assert not photos and kind in findings


def test_brush_rle_decodes_literal_runs():
    header = f"{8:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    literal = "000011" + "".join(f"{value:08b}" for value in (9, 0, 0, 255))
    bits = (header + literal + "100011" + "0" * 8).ljust(112, "0")
    assert rle.decode_brush_rle(list(int(bits, 2).to_bytes(14)), 2, 1).tolist() == [[1, 0]]


RECT = {"name": "rect", "x": 10, "y": 20, "width": 40, "height": 20}


def make_via(attributes, geometry=RECT, version=2):
    via_region = {"shape_attributes": geometry, "region_attributes": attributes}
    return {"p.jpg1": {"filename": "p.jpg", "regions": [via_region] if version == 2 else {"0": via_region}}}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (make_via({}, version=1), ("object", *BOX[1:])),
        (make_via({"note": "old", "Defect type": "a"}), BOX),
        (make_via({"kind": {"a": True, "b": False}}), BOX),
        (
            make_via({"c": "a"}, {"name": "ellipse", "cx": 30, "cy": 30, "rx": 20, "ry": 10, "theta": 1.571}),
            ROTATED_BOX,
        ),
        (
            {
                "_via_settings": {},
                "_via_img_metadata": make_via({"c": "1"}),
                "_via_attributes": {"region": {"c": {"options": {"1": "a"}}}},
            },
            BOX,
        ),
    ],
)
def test_via(tmp_path, document, expected):
    assert write_and_read_boxes(tmp_path, {"via.json": document}) == [expected]


def test_supervisely_bitmaps_holes_and_splits(tmp_path):
    image, stream = Image.fromarray(np.uint8([[1, 0, 0], [1, 1, 1]])), io.BytesIO()
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(stream, "PNG", transparency=0)
    bitmap = {"data": base64.b64encode(zlib.compress(stream.getvalue())).decode(), "origin": [4, 5]}
    rings = {"exterior": [[10, 20], [50, 20], [20, 40]], "interior": [[[20, 22], [30, 22], [20, 30]]]}
    objects = [{"classTitle": "b", "bitmap": bitmap}, {"classTitle": "a", "points": rings}]
    files = {"meta.json": {"classes": [{"title": "b"}, {"title": "a", "shape": "polygon"}]}}
    for name, split, image_objects in (("p", "train", objects), ("q", "val", [])):
        document = {"size": {"width": 100, "height": 80}, "objects": image_objects}
        files |= {f"{split}/img/{name}.jpg": None, f"{split}/ann/{name}.jpg.json": document}
    photos, names, findings = read_dataset(write_files(tmp_path, files))
    assert photos == {"p": ("train", [("b", 4, 5, 7, 7), BOX]), "q": ("val", [])}
    assert names == ("b", "a") and not findings
    mask_outline, holed_outline = read_outlines(tmp_path)
    assert (
        masks.decode_outline_mask(mask_outline).tolist() == [[1, 0, 0], [1, 1, 1]] and len(holed_outline.holes[0]) == 1
    )


def test_dota(tmp_path):
    rows = "imagesource:GoogleEarth\r\ngsd:null\r\n30 10 50 30 30 50 10 30 small crack 1\r\n"
    assert write_and_read_boxes(tmp_path, {"labelTxt/p.txt": rows}) == [("small crack", 10, 10, 50, 50)]
    assert read_outlines(tmp_path)[0].kind == "rotated"


@pytest.mark.parametrize(
    "table",
    [
        "p.jpg,10,20,50,40,a",
        "file,class,x1,y1,x2,y2\n,,px,px,px,px\np.jpg,a,10,20,50,40\nTotal,,10,20,50,40",
        "\ufeffSurvey 3;;\r\n\r\nFile Name;Label;X min (px);Y min;X max;Y max\r\np.jpg;a;10,0;20;50;40\r\n;;;;;",
        "sep=\t\nimage\tx\ty\twidth\theight\tclass\nC:\\old\\p.jpg\t10\t20\t40\t20\ta",
        "image,class,x_center,y_center,w,h\np.jpg,a,0.3,0.375,0.4,0.25",
        "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax\np,a,1,0.1,0.5,0.25,0.5",
        "filename,class,xmin,ymin,xmax,ymax,width,height\np.jpg,a,10,20,50,40,40,20",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "a,10,20,40,20,p.jpg,100,80",
    ],
)
def test_csv_tables(tmp_path, table):
    assert write_and_read_boxes(tmp_path, {"boxes.csv": table}) == [BOX]


def test_ambiguous_csv_requires_box_format(tmp_path):
    write_files(tmp_path / "in", {"p.jpg": None, "a.csv": 'image,label,bbox\np.jpg,a,"[10, 20, 40, 30]"'})
    with pytest.raises(DatatoolsError, match="--box-format"):
        datatools.convert(tmp_path / "in", tmp_path / "set")
    datatools.convert(tmp_path / "in", tmp_path / "set", box_format="xywh")
    assert read_dataset(tmp_path / "set")[0]["p"][1] == [("a", 10, 20, 50, 50)]


def test_csv_backgrounds_bad_rows_scores_and_splits(tmp_path):
    header = "filename,class,xmin,ymin,xmax,ymax,score\n"
    files = {"train.csv": header + 'p.jpg,a,10,20,50,40,\nq.jpg,a,1,2,"1,024",9,\n'}
    files |= {"val.csv": header + "r.jpg,,,,,,\n", "test.csv": header + "s.jpg,a,1,2,8,9,0.4\n"}
    photos, _, findings = read_dataset(write_files(tmp_path, files | {f"{n}.jpg": None for n in "pqrs"}))
    assert photos == {"p": ("train", [BOX]), "r": ("val", [])}
    assert "line 3" in findings["unreadable-row"].message and "unchecked-guesses" in findings


@pytest.mark.parametrize(
    ("file", "content", "advice"),
    [
        ("a.json", '[{"image": "p.jpg", "annotations": [{"coordinates": {"x": 1}}]}]', "CreateML"),
        ("a.json", '{"categories": {"label": {}}, "items": []}', "CVAT for images"),
        ("a.json", '[{"version": 0, "tags": [], "shapes": [{"type": "mask"}]}]', "CVAT backup"),
        ("a.csv", "filename,region_shape_attributes\n", "as json"),
        ("p.txt", "Car 0 0 -1.5 10 20 50 40 1 1 3 0 1 46 -1.5\n", "KITTI"),
        ("a.xlsx", "PK", "CSV UTF-8"),
    ],
)
def test_unsupported_format_is_identified(tmp_path, file, content, advice):
    with pytest.raises(DatatoolsError, match=f"{file} is .*{advice}"):
        read_dataset(write_files(tmp_path, {"p.jpg": None, file: content}))


def write_prelabels(directory):
    write_files(directory, {"p.jpg": None, "q.jpg": None})
    outline = Outline("polygon", [[(1.234, 2), (30, 3), (9, 19)]])
    predictions = Objects.from_boxes([BOX[1:], outline.bounds()], [0, 0], scores=[0.75, 0.5], outlines=[None, outline])
    samples = [
        Sample(name, 100, 80, objects, f"{directory}/{name}.jpg")
        for name, objects in (("p", predictions), ("q", Objects.from_boxes(scores=[])))
    ]
    (directory / "guessed").mkdir()
    write_format(Dataset(("a",), tuple(samples)), directory / "guessed", "labelme")
    return directory / "guessed"


@pytest.mark.parametrize("to", ["cvat", "label-studio"])
@pytest.mark.parametrize("has_lineage", [True, False])
def test_prelabels_stay_unreviewed_after_round_trip(tmp_path, to, has_lineage):
    out = tmp_path / "out"
    assert datatools.convert(write_prelabels(tmp_path), out, to=to).images == 2
    if not has_lineage:
        (out / "datatools.lineage").unlink()
    photos, _, findings = read_dataset(out)
    assert not photos and findings.keys() == {"unchecked-guesses"}
    datatools.convert(out, tmp_path / "set", trust_guesses=True)
    with datatools.open_dataset(tmp_path / "set") as opened:
        assert [s.scores.tolist() for s in opened.dataset.samples] == [[0.75, 0.5], []]


@pytest.mark.parametrize(
    ("to", "file", "old", "new"),
    [
        ("cvat", "annotations.xml", 'xtl="10.00"', 'xtl="11.00"'),
        ("cvat", "annotations.xml", r"(?s)<tag .*?</tag>", ""),
        ("label-studio", "tasks.json", r'"predictions":\[\{', '"annotations":[{"lead_time":3,'),
    ],
)
def test_reviewed_prelabel_becomes_ground_truth(tmp_path, to, file, old, new):
    out = datatools.convert(write_prelabels(tmp_path), tmp_path / "out", to=to).out
    (out / file).write_text(re.sub(old, new, (out / file).read_text("utf-8"), count=1), "utf-8")
    assert read_dataset(out)[0].keys() == {"p"}


@pytest.mark.parametrize("to", ["cvat", "label-studio"])
def test_masks_and_rotated_boxes_keep_their_kind(tmp_path, to):
    mask = '<mask label="a" rle="0, 4, 2" left="4" top="5" width="3" height="2"/>'
    rotated = CVAT_BOX.replace("/>", ' rotation="200"/>')
    write_files(tmp_path / "in", {"p.jpg": None, "a.xml": make_cvat_xml(mask, rotated)})
    datatools.convert(tmp_path / "in", tmp_path / "out", to=to)
    original, converted = read_outlines(tmp_path / "in"), read_outlines(tmp_path / "out")
    assert converted[0] == original[0] and converted[1].kind == "rotated"
    np.testing.assert_allclose(converted[1].parts, original[1].parts, atol=0.01)


def test_reconversion_of_multi_image_file_with_rename_and_prune(tmp_path):
    rows = ["filename,class,xmin,ymin,xmax,ymax", "p.jpg,a,10,20,50,40", "q.jpg,a,1,2,8,9"]
    source = write_files(tmp_path / "in", {"p.jpg": None, "q.jpg": None, "a.csv": "\n".join(rows)})
    datatools.convert(source, tmp_path / "set")
    write_files(source, {"a.csv": "\n".join(rows[:2]).replace("10", "11")})
    (source / "q.jpg").unlink()
    datatools.convert(source, tmp_path / "set", rename={"a": "b"}, prune=True)
    assert read_dataset(tmp_path / "set")[:2] == ({"p": ("all", [("b", 11, *BOX[2:])])}, ("b",))
