"""Outlines with holes, masks, parts, circles and lines, through edits, formats and pipelines."""

import json

import cv2
import numpy as np
import pytest
import shapely
from labelme_samples import (
    IMAGE_SIZE,
    NUT,
    encode_base64,
    get_label_path,
    list_images,
    make_image,
    make_shape,
    read_outlines,
    summarize_findings,
    write_labelled_photo,
)
from PIL import Image
from pycocotools import mask as coco

import datatools
from datatools.core import masks
from datatools.core.geometry import build_region

TRIANGLE = [[5, 5], [40, 9], [20, 30]]


def make_ring_mask():
    """Return a mask with a ring, an island in its hole, and a one-pixel diagonal line."""
    mask = np.zeros(IMAGE_SIZE[::-1], np.uint8)
    mask[10:40, 10:50], mask[18:32, 20:40], mask[24:26, 28:31] = 1, 0, 1
    mask[range(44, 56), range(60, 72)] = 1
    return mask


def rasterize_outline(outline, size=IMAGE_SIZE):
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    return shapely.contains_xy(build_region(outline.bounds(), outline), x, y)


def load_objects(dataset_directory, name="a"):
    with datatools.open_dataset(dataset_directory) as opened:
        return next(sample for sample in opened.dataset.samples if sample.name == name).objects


def shift_rows(path, dx=0.0, scale_x=1.0):
    rows = np.array(path.read_bytes().split(), float).reshape(-1, 5)
    rows[:, 1] += dx / IMAGE_SIZE[0]
    rows[:, 3] *= scale_x
    np.savetxt(path, rows[::-1], "%g")


@pytest.fixture
def mask_dataset(source, output_directory):
    source.mkdir()
    mask = make_ring_mask()
    Image.fromarray(mask * 255).convert("RGB").save(source / "a.png")
    rle = {"size": IMAGE_SIZE[::-1], "counts": masks.encode_mask(mask).counts}
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": IMAGE_SIZE[0], "height": IMAGE_SIZE[1]}],
        "categories": [{"id": 1, "name": "crack"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": rle}],
    }
    (source / "set.json").write_bytes(json.dumps(document).encode())
    datatools.convert(source, output_directory)
    return output_directory


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_any_mask_is_traced_without_losing_a_pixel(seed):
    mask = (np.random.default_rng(seed).random(IMAGE_SIZE[::-1]) < 0.2 * seed + 0.1).astype(np.uint8)
    outline = masks.mask_to_outline(mask)
    assert np.array_equal(rasterize_outline(outline), mask)
    assert np.array_equal(masks.render_mask_outline(outline, *IMAGE_SIZE), mask)


@pytest.mark.parametrize("to", ["coco", "labelme", "yolo-seg", "yolo"])
def test_holes_and_parts_survive_a_round_trip(mask_dataset, tmp_path, to):
    datatools.convert(mask_dataset, tmp_path / "export", to=to)
    datatools.convert(tmp_path / "export", tmp_path / "back")
    assert np.array_equal(rasterize_outline(read_outlines(tmp_path / "back")["a"][0]), make_ring_mask())


def test_coco_export_writes_the_mask_as_rle(mask_dataset, tmp_path):
    datatools.convert(mask_dataset, tmp_path / "coco", to="coco")
    document = json.loads((tmp_path / "coco/annotations/instances_all.json").read_bytes())
    assert np.array_equal(coco.decode(document["annotations"][0]["segmentation"]), make_ring_mask())


def test_labelme_mask_keeps_its_hole(source, output_directory):
    patch = Image.fromarray(make_ring_mask()[10:40, 10:50] * 255)
    write_labelled_photo(
        source / "a.jpg", [make_shape("a", [[10, 10], [49, 39]], "mask", mask=encode_base64(patch, "PNG"))]
    )
    datatools.convert(source, output_directory)
    assert np.array_equal(rasterize_outline(read_outlines(output_directory)["a"][0])[:42], make_ring_mask()[:42])


def test_mask_follows_its_box_and_its_image(mask_dataset):
    shift_rows(get_label_path(mask_dataset, "a"), dx=3)
    expected = np.roll(make_ring_mask(), 3, axis=1)
    assert np.array_equal(rasterize_outline(read_outlines(mask_dataset)["a"][0]), expected)
    make_image("larger", size=(192, 128)).save(list_images(mask_dataset)["a"])
    datatools.augment(mask_dataset, factor=2)
    for (outline,) in read_outlines(mask_dataset).values():
        assert outline.kind == "mask"
        assert np.array_equal(rasterize_outline(outline, (192, 128)), expected.repeat(2, 0).repeat(2, 1))


@pytest.mark.parametrize("scale_x", [1.0, 1.2])
def test_every_kind_follows_its_box_and_keeps_its_id(source, output_directory, scale_x):
    shapes = [
        make_shape("bolt", TRIANGLE),
        make_shape("bolt", [[70, 16], [78, 16]], "circle"),
        make_shape("nut", [[12, 50], [30, 50], [38, 54]], "linestrip"),
        NUT,
    ]
    write_labelled_photo(source / "a.jpg", shapes)
    datatools.convert(source, output_directory)
    before = load_objects(output_directory)
    shift_rows(get_label_path(output_directory, "a"), dx=1.5, scale_x=scale_x)
    datatools.augment(output_directory, factor=1)
    after = load_objects(output_directory)
    assert list(after.ids) == [4, 3, 2, 1]
    kinds = [outline and outline.kind for outline in after.outlines()]
    assert kinds == [None, "line", "circle" if scale_x == 1 else "polygon", "polygon"]
    for box, outline in after.list_shapes()[1:]:
        assert outline.bounds() == pytest.approx(box, abs=0.03)
    centres = (after.xyxy[::-1, 0] + after.xyxy[::-1, 2] - before.xyxy[:, 0] - before.xyxy[:, 2]) / 2
    assert centres == pytest.approx(1.5, abs=0.01)


def test_unmatched_box_gets_a_new_id_and_no_outline(source, output_directory):
    write_labelled_photo(source / "a.jpg", [make_shape("bolt", TRIANGLE)])
    datatools.convert(source, output_directory)
    get_label_path(output_directory, "a").write_bytes(b"0 .8 .8 .2 .2\n")
    assert ("labels-edited", "labels/all/a.txt") in summarize_findings(datatools.stats(output_directory), "warning")
    assert (load_objects(output_directory).outlines(), list(load_objects(output_directory).ids)) == ([None], [2])


@pytest.mark.parametrize("to", ["voc", "yolo-obb", "yolo-seg", "coco", "labelme"])
def test_reimporting_an_unedited_export_changes_nothing(mask_dataset, tmp_path, to):
    before = load_objects(mask_dataset)
    datatools.convert(mask_dataset, tmp_path / "export", to=to)
    assert datatools.convert(tmp_path / "export", mask_dataset).changes.unchanged == 1
    assert load_objects(mask_dataset) == before


def test_moving_a_box_in_voc_moves_its_mask(mask_dataset, tmp_path):
    datatools.convert(mask_dataset, tmp_path / "voc", to="voc")
    path = tmp_path / "voc/Annotations/a.xml"
    path.write_bytes(path.read_bytes().replace(b"xmin>10", b"xmin>12").replace(b"xmax>72", b"xmax>74"))
    datatools.convert(tmp_path / "voc", mask_dataset)
    assert np.array_equal(rasterize_outline(read_outlines(mask_dataset)["a"][0]), np.roll(make_ring_mask(), 2, 1))


def test_crossing_cracks_with_one_box_are_both_kept(source, output_directory):
    strokes = [[[10, 10], [14, 10], [50, 50], [46, 50]], [[50, 10], [46, 10], [10, 50], [14, 50]]]
    write_labelled_photo(source / "a.jpg", [make_shape("crack", points) for points in strokes])
    datatools.convert(source, output_directory)
    assert np.array(read_outlines(output_directory)["a"][0].parts).tolist() == strokes


PIPELINES = {
    "flip": [("HorizontalFlip", {}), ("VerticalFlip", {})],
    "turn": [("Rotate", {"limit": [30, 60]})],
    "quarter": [("Transpose", {})],
    "crop and pad": [("CenterCrop", {"height": 70, "width": 110}), ("Pad", {"padding": 30})],
    "resize": [("Resize", {"height": 300, "width": 210})],
    "perspective": [("Perspective", {"scale": [0.1, 0.15]})],
    "elastic": [("ElasticTransform", {"alpha": 600, "sigma": 18})],
    "grid": [("GridDistortion", {"distort_limit": [-0.4, 0.4]})],
    "mirrored border": [("Affine", {"scale": [0.5, 0.5], "border_mode": cv2.BORDER_REFLECT})],
    "shuffle": [("RandomGridShuffle", {"grid": [2, 2]})],
    "colour": [("Blur", {"blur_limit": [3, 3]})],
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", PIPELINES)
def test_pipeline_transforms_geometry(source, output_directory, tmp_path, name):
    size, sliver = (192, 128), [[110, 20], [170, 100], [164, 106], [104, 26]]
    pixels = np.zeros((*size[::-1], 3), np.uint8)
    pixels[30:90, 20:80], pixels[45:75, 35:65] = (255, 0, 0), 0
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    pixels[shapely.contains_xy(shapely.Polygon(sliver), x, y)] = (0, 255, 0)
    frame = encode_base64(Image.fromarray(pixels[30:90, 20:80, 0]), "PNG")
    shapes = [make_shape("frame", [[20, 30], [79, 89]], "mask", mask=frame), make_shape("sliver", sliver)]
    write_labelled_photo(source / "a.png", shapes, size)
    Image.fromarray(pixels).save(source / "a.png")
    steps = [{"__class_fullname__": kind, "p": 1, **params} for kind, params in PIPELINES[name]]
    spec = {"transform": {"__class_fullname__": "Compose", "transforms": steps}}
    (tmp_path / "pipeline.json").write_bytes(json.dumps(spec).encode())
    datatools.convert(source, output_directory)
    assert datatools.augment(output_directory, factor=3, pipeline=tmp_path / "pipeline.json").made == 2

    with datatools.open_dataset(output_directory) as opened:
        for sample in opened.dataset.samples[1:]:
            foreground = np.asarray(Image.open(sample.image)) > 127
            covered = np.zeros(foreground.shape, bool)
            for class_id, (box, outline) in zip(sample.class_ids, sample.objects.list_shapes(), strict=True):
                covered[..., class_id] |= rasterize_outline(outline, (sample.width, sample.height))
                assert build_region(box, outline).bounds == pytest.approx(box, abs=0.01)
            for class_id in np.flatnonzero(foreground.any(axis=(0, 1))):
                labels, truth = covered[..., class_id], foreground[..., class_id]
                assert (labels & truth).sum() / (labels | truth).sum() > 0.85
            if name == "mirrored border":
                assert len(sample.xyxy) > 4  # each reflection is a separate object
            elif name in ("flip", "turn", "resize", "quarter"):
                assert (list(sample.objects.ids), len(sample.variant.transform)) == ([1, 2], 9)
