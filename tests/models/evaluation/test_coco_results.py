import json

import pytest
from detector_samples import generate_objects, write_photos
from labelme_samples import index_findings

import datatools
from datatools import DatatoolsError, models

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def coco(testbed, tmp_path_factory):
    """The test split as `convert --to coco` writes it."""
    directory = tmp_path_factory.mktemp("coco") / "out"
    datatools.convert(testbed / "data", directory, to="coco")
    return json.loads((directory / "annotations/instances_test.json").read_bytes())


def make_perfect_results(coco):
    keys = ("image_id", "category_id", "bbox")
    return [{key: obj[key] for key in keys} | {"score": 0.9} for obj in coco["annotations"]]


def evaluate_results(data, directory, results, key=None):
    (directory / "results.json").write_text(json.dumps(results), encoding="utf-8-sig")
    (directory / "key.json").write_text(json.dumps(key), encoding="utf-8")
    annotations = [directory / "key.json"] if key else []
    return models.eval(data=data, predictions=directory / "results.json", annotations=annotations)


def test_ids_of_our_coco_export(testbed, coco, tmp_path):
    result = evaluate_results(testbed / "data", tmp_path, make_perfect_results(coco))
    assert result.overall.map50_95.value == pytest.approx(1)
    assert result.thresholds_from == "test" and "optimistic" in index_findings(result)["no-val"].message


def test_stems_and_categories_from_zero(testbed, coco, tmp_path):
    stems = {image["id"]: image["file_name"].removesuffix(".jpg") for image in coco["images"]}
    results = [
        r | {"image_id": stems[r["image_id"]], "category_id": r["category_id"] - 1} for r in make_perfect_results(coco)
    ]
    assert evaluate_results(testbed / "data", tmp_path, results).overall.map50.value == pytest.approx(1)


@pytest.mark.parametrize("in_one_file", [False, True])
def test_external_ids_are_resolved_by_name(testbed, coco, tmp_path, in_one_file):
    key = {
        "images": [image | {"id": 9000 - image["id"]} for image in coco["images"]],
        "categories": [c | {"id": 3 - c["id"]} for c in coco["categories"]],
    }
    results = [
        r | {"image_id": 9000 - r["image_id"], "category_id": 3 - r["category_id"]} for r in make_perfect_results(coco)
    ]
    arguments = (key | {"annotations": results},) if in_one_file else (results, key)
    assert evaluate_results(testbed / "data", tmp_path, *arguments).overall.map50.value == pytest.approx(1)


def test_a_photo_without_results_counts_as_missed(testbed, coco, tmp_path):
    first = coco["images"][0]["id"]
    result = evaluate_results(
        testbed / "data", tmp_path, [r for r in make_perfect_results(coco) if r["image_id"] != first]
    )
    assert result.overall.recall.value == pytest.approx(11 / 12)


def to_xyxy(x, y, width, height):
    return [x, y, x + width, y + height]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda r: {"image_id": r["image_id"] + 9000}, "neither ids nor file names"),
        (lambda r: {"image_id": "elsewhere"}, "the dataset lacks"),
        (lambda r: {"category_id": 7}, "category_id 7"),
        (lambda r: {"score": 90}, "score from 0 to 1"),
        (lambda r: {"bbox": to_xyxy(*r["bbox"])}, "look like corners"),
        (lambda r: {"bbox": [value / 96 for value in r["bbox"]]}, "look like fractions"),
        (lambda r: {"bbox": [1, 2]}, "unexpected value"),
    ],
)
def test_invalid_results_are_rejected(testbed, coco, tmp_path, change, cause):
    with pytest.raises(DatatoolsError, match=cause):
        evaluate_results(testbed / "data", tmp_path, [r | change(r) for r in make_perfect_results(coco)])


def test_other_class_names_are_refused(testbed, coco, tmp_path):
    key = coco | {"categories": [{"id": 1, "name": "bolt"}, {"id": 2, "name": "washer"}]}
    with pytest.raises(DatatoolsError, match="Only the detector has 'washer'"):
        evaluate_results(testbed / "data", tmp_path, make_perfect_results(coco), key)


def test_results_on_resized_images_are_refused(testbed, coco, tmp_path):
    key = coco | {"images": [image | {"width": 48, "height": 32} for image in coco["images"]]}
    with pytest.raises(DatatoolsError, match="another size"):
        evaluate_results(testbed / "data", tmp_path, make_perfect_results(coco), key)


def test_numbers_that_fit_both_ids_and_names_are_refused(tmp_path):
    directory = write_photos(tmp_path / "photos", range(3))
    for number in range(3):
        (directory / f"p{number:03d}.json").rename(directory / f"{number}.json")
        (directory / f"p{number:03d}.jpg").rename(directory / f"{number}.jpg")
    _, x, y, *_ = generate_objects(1)[0]
    results = [{"image_id": 1, "category_id": 1, "bbox": [x, y, 20, 20], "score": 0.9}]
    with pytest.raises(DatatoolsError, match="could be ids or file names"):
        evaluate_results(directory, tmp_path, results)
