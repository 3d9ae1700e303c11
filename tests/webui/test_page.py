"""End-to-end tests of the review page in Chromium."""

import io
import json
import shutil

import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    IMAGE_SIZE,
    NUT,
    get_label_path,
    make_image,
    read_boxes,
    read_class_names,
    read_outlines,
    read_splits,
    snapshot_files,
    summarize_findings,
    write_labelled_photo,
    write_labelme,
)
from PIL import Image
from playwright.sync_api import expect

import datatools
from datatools import Dataset, Sample
from datatools.core.masks import mask_to_outline
from datatools.core.objects import Objects
from datatools.core.outlines import Outline
from datatools.formats.labelme.writer import encode_labelme_json
from datatools.store.mutations import relabel_photo
from datatools.store.transaction import open_transaction, read_lock

pytestmark = [pytest.mark.slow, pytest.mark.browser]

MARKUP = "<img src=x onerror=alert(1)>"


def to_screen(page, x, y):
    """Convert photo coordinates to screen coordinates in the editor."""
    script = """([x, y]) => {
      const point = new DOMPoint(x, y).matrixTransform(document.querySelector(".surface").getScreenCTM());
      return [point.x, point.y];
    }"""
    return page.evaluate(script, [x, y])


def click_point(page, x, y):
    page.mouse.click(*to_screen(page, x, y))


def drag_pointer(page, start, end):
    end = to_screen(page, *end)
    page.mouse.move(*to_screen(page, *start))
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def press_keys(page, *keys):
    for key in keys:
        expect(page.locator("[aria-busy=true]")).to_have_count(0)
        page.keyboard.press(key)


def open_editor(page, url, photo_id):
    page.goto(f"{url}#edit?photo={photo_id}")
    expect(page.locator(".stage h2")).to_have_text(f"p{photo_id - 1:03}")


def assert_toast(page, text):
    expect(page.locator("#toast")).to_contain_text(text)


def save_edits(page):
    with page.expect_response("**/api/change"):
        press_keys(page, "Enter")
    expect(page.locator(".stage .heading")).not_to_contain_text("saved")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def read_rounded_boxes(dataset_root, name):
    return [(label, *np.round(box).tolist()) for label, *box in read_boxes(dataset_root)[name]]


def test_each_finding_is_resolved_by_keyboard(page, source, tmp_path):
    triangle = Outline("polygon", [[(60.0, 4.0), (90.0, 4.0), (90.0, 24.0)]])

    def predict_photos(photos):
        """Predict a different class in p002 and an extra object in p004."""
        predictions_by_name = {"p002": [BOLT, ("bolt", *NUT[1:])], "p004": [BOLT, NUT, ("nut", 60, 4, 90, 24)]}
        predictions_by_name |= {"specks": [BOLT], "typo": [NUT, ("nut", *BOLT[1:])]}
        samples = []
        for photo in photos:
            labelled = zip(photo.objects.classes, photo.objects.list_boxes(), strict=True)
            predicted = predictions_by_name.get(photo.name) or [("nut" if n else "bolt", *box) for n, box in labelled]
            boxes, ids = (
                [prediction[1:] for prediction in predicted],
                [prediction[0] == "nut" for prediction in predicted],
            )
            outlines = [triangle if box == triangle.bounds() else None for box in boxes]
            objects = Objects.from_boxes(boxes, ids, scores=[0.9] * len(predicted), outlines=outlines)
            samples.append(photo.with_objects(objects))
        return Dataset(("bolt", "nut"), tuple(samples))

    def resolve_finding(title, key):
        page.locator(".kinds button", has_text=title).click()
        expect(page.locator(".case h2")).to_have_text(title)
        press_keys(page, *key)
        expect(page.locator(".kinds")).not_to_contain_text(title)

    (classes := tmp_path / "classes.txt").write_bytes(b"bolt\nnut\nNut\n")
    tiny_boxes = [("nut", x, 60, x + 0.5, 60.5) for x in (5, 15)]
    write_labelled_photo(source / "specks.jpg", [BOLT, *tiny_boxes])
    shutil.copy(source / "p001.jpg", source / "twin.jpg")
    write_labelme(source / "twin.json", [BOLT, NUT])
    write_labelled_photo(source / "typo.jpg", [("Nut", *NUT[1:]), BOLT, ("nut", *BOLT[1:])])
    datatools.convert(source, dataset_root := tmp_path / "out", classes=classes)
    initial_snapshot = snapshot_files(dataset_root)
    with datatools.review(data=dataset_root, detector=predict_photos) as server:
        page.goto(server.url)
        expect(page.locator("#checks")).to_have_text("Check again")
        expect(page.locator(".case h2")).to_have_text("Class names that look like misspellings")
        page.locator(".kinds button", has_text="model disputes").click()
        expect(page.locator(".evidence")).to_contain_text("model: bolt 0.90")
        resolve_finding("Photos saved more than once", "2a")
        assert {"twin"} == {"twin", "p001"} & read_splits(dataset_root).keys()
        press_keys(page, "u")
        assert_toast(page, "Took back: dropped p001")
        expect(page.locator(".case h2")).to_have_text("Photos saved more than once")
        assert snapshot_files(dataset_root) == initial_snapshot

        resolve_finding("Photos saved more than once", "d")
        resolve_finding("Classes that the model disputes", "a")
        resolve_finding("Objects that the model sees and no label marks", "a")
        page.locator(".kinds button", has_text="too small").click()
        expect(page.locator(".case .heading")).to_contain_text("1 of 2")
        expect(page.locator(".case")).to_contain_text("labelme/specks.json, shape 2")
        press_keys(page, "x")
        expect(page.locator(".case .heading")).to_contain_text("1 of 1")
        resolve_finding("Boxes too small to learn", "x")
        resolve_finding("One box with two classes", "2a")
        resolve_finding("Class names that look like misspellings", "a")
        expect(page.locator(".notice h2")).to_have_text("Nothing is left to review")
        page.locator(".kinds button", has_text="Dismissed").click()
        expect(page.locator(".case h2")).to_have_text("Photos saved more than once")
    boxes = read_boxes(dataset_root)
    assert (boxes["specks"], boxes["p002"]) == ([BOLT], [BOLT, ("bolt", *NUT[1:])])
    assert boxes["p004"][2] == ("nut", 60, 4, 90, 24)
    assert set(read_outlines(dataset_root)["p004"][2].parts[0]) == set(triangle.parts[0])
    assert boxes["typo"] == [NUT, ("nut", *BOLT[1:])] and read_class_names(dataset_root) == ["bolt", "nut"]
    result = datatools.qa(dataset_root, report=None, detector=predict_photos)
    assert result.dismissed == 1 and not result.warnings


def test_the_grid_filters_and_acts_on_a_selection(page, dataset_root, tmp_path):
    write_labelled_photo(tmp_path / "other/x.jpg", [(MARKUP, *NUT[1:])])
    datatools.convert(tmp_path / "other", dataset_root)
    datatools.augment(dataset_root, factor=2)
    total = page.locator(".total")
    with datatools.review(data=dataset_root) as server:
        page.goto(f"{server.url}#objects")
        expect(total).to_have_text("1–11 of 11 objects")
        expect(page.locator("figcaption").last).to_have_text(MARKUP)
        assert not page.locator("img").count()
        page.get_by_label("Class", exact=True).select_option("nut")
        expect(total).to_have_text("1–4 of 4 objects")
        page.locator("figure").nth(0).click()
        page.locator("figure").nth(2).click(modifiers=["Shift"])
        press_keys(page, "1")
        expect(total).to_have_text("1–1 of 1 object")
        assert read_boxes(dataset_root)["p001_exposure1"] == [BOLT, ("bolt", *NUT[1:])]

        for route, text in (
            ("objects?size=16-32&name=P00", "8 objects"),
            ("photos?label=nut", "1 photo"),
            ("photos?split=val", "0 photos"),
            ("photos?source=other", "1 photo"),
        ):
            page.goto(f"{server.url}#{route}")
            expect(total).to_contain_text(text)
        press_keys(page, "Control+a", "x")
        expect(page.locator(".notice h2")).to_have_text("No photo matches")
        assert not any(name.startswith("x") for name in read_splits(dataset_root))

        write_labelled_photo(tmp_path / "other/y.jpg", [NUT])
        datatools.convert(tmp_path / "other", dataset_root)
        expect(page.locator("figcaption")).to_have_text("y")


def test_boxes_and_polygons_are_drawn_and_edited(page, dataset_root):
    with datatools.review(data=dataset_root) as server:
        open_editor(page, server.url, 2)
        page.mouse.move(*to_screen(page, 48, 32))
        page.mouse.wheel(0, 120)
        drag_pointer(page, (48, 60), (50, 58))  # pans
        click_point(page, 20, 16)
        drag_pointer(page, (20, 16), (24, 18))
        drag_pointer(page, (38, 26), (44, 30))
        press_keys(page, "2")
        click_point(page, 70, 46)
        press_keys(page, "Delete", "Control+z", "Control+Shift+Z", "b", "1")
        drag_pointer(page, (60, 4), (90, 20))
        press_keys(page, "p")
        for point in ((10, 40), (30, 40), (30, 60), (10, 40)):
            click_point(page, *point)
        drag_pointer(page, (30, 60), (36, 62))
        drag_pointer(page, (20, 40), (20, 34))  # an edge midpoint, which inserts a vertex
        page.get_by_label("New class").fill("washer")
        press_keys(page, "Enter")
        save_edits(page)
        assert read_rounded_boxes(dataset_root, "p001") == [
            ("nut", 14, 10, 44, 30),
            ("bolt", 60, 4, 90, 20),
            ("washer", 10, 34, 36, 62),
        ]
        points = np.round(read_outlines(dataset_root)["p001"][2].parts[0]).tolist()
        assert points == [[10, 40], [20, 34], [30, 40], [36, 62]]
        press_keys(page, "Control+z")
        assert_toast(page, "Took back")
        assert (read_boxes(dataset_root)["p001"], read_class_names(dataset_root)) == ([BOLT, NUT], ["bolt", "nut"])


def test_large_photo_loads_at_full_resolution_on_zoom(page, tmp_path):
    write_labelled_photo(tmp_path / "drone/p000.jpg", [("crack", 2000, 500, 2040, 520)], (3000, 1000))
    datatools.convert(tmp_path / "drone", dataset_root := tmp_path / "out")
    with datatools.review(data=dataset_root) as server:
        with page.expect_response("**/pictures/**") as preview:
            open_editor(page, server.url, 1)
        with page.expect_response("**/pictures/**") as original:
            press_keys(page, "n")
        widths = [Image.open(io.BytesIO(response.value.body())).width for response in (preview, original)]
        drag_pointer(page, (2020, 510), (2023, 512))
        save_edits(page)
    assert (widths, read_rounded_boxes(dataset_root, "p000")) == ([2048, 3000], [("crack", 2003, 502, 2043, 522)])


def test_editor_preserves_holes_and_masks(page, dataset_root):
    hole = [(20.0, 20.0), (30.0, 20.0), (30.0, 30.0)]
    ring = Outline("polygon", [[(10.0, 10.0), (40.0, 10.0), (40.0, 40.0), (10.0, 40.0)]], [[hole]])
    mask = mask_to_outline(np.tri(20, dtype=np.uint8), 60, 10)
    objects = Objects.from_boxes([ring.bounds(), mask.bounds()], [0, 1], outlines=[ring, mask])
    with open_transaction(dataset_root) as transaction:
        first, *others = transaction.photos
        transaction.commit([relabel_photo(first, objects), *others], "test", "")
    with datatools.review(data=dataset_root) as server:
        open_editor(page, server.url, 1)
        click_point(page, 14, 30)
        drag_pointer(page, (30, 30), (32, 34))
        click_point(page, 64, 26)
        drag_pointer(page, (64, 26), (70, 46))
        press_keys(page, "ArrowRight")  # navigation saves the photo
        expect(page.locator(".stage h2")).to_have_text("p001")
    new_ring, new_mask = read_outlines(dataset_root)["p000"]
    assert new_ring.parts == ring.parts
    assert np.round(new_ring.holes).tolist() == [[[[20, 20], [30, 20], [32, 34]]]]
    assert new_mask.pixels == mask.pixels
    assert new_mask.bounds() == pytest.approx((66, 30, 86, 50), abs=0.3)


def test_no_edit_is_lost_or_overwritten(page, dataset_root):
    def relabel_bolt(tab, url, photo_id):
        open_editor(tab, url, photo_id)
        click_point(tab, 20, 16)
        press_keys(tab, "2")

    both_nuts = [("nut", *BOLT[1:]), NUT]
    with datatools.review(data=dataset_root) as server:
        # Another tab moves the same object.
        relabel_bolt(page, server.url, 2)
        other_tab = page.context.new_page()
        open_editor(other_tab, server.url, 2)
        click_point(other_tab, 20, 16)
        drag_pointer(other_tab, (20, 16), (20, 46))
        save_edits(other_tab)
        other_tab.close()
        expect(page.locator(".remark")).to_contain_text("changed meanwhile")
        save_edits(page)
        assert read_rounded_boxes(dataset_root, "p001") == [("bolt", 10, 38, 34, 54), NUT, both_nuts[0]]

        # The label file is edited externally.
        relabel_bolt(page, server.url, 3)
        get_label_path(dataset_root, "p002").write_bytes(b"0 .25 .25 .25 .25\n")
        press_keys(page, "Enter")
        expect(page.locator(".remark")).to_contain_text("changed meanwhile")
        page.get_by_role("button", name="Discard edits").click()
        expect(page.locator(".surface .mark")).to_have_count(1)
        assert read_boxes(dataset_root)["p002"] == [("bolt", 12, 8, 36, 24)]

        with read_lock(dataset_root):  # the read lock that train takes
            expect(page.locator("#banners")).to_contain_text("such as train")
            relabel_bolt(page, server.url, 5)
            press_keys(page, "Enter")
            expect(page.locator("#banners")).to_contain_text("Waiting: 1 change")
        assert_toast(page, "Edited p004")
        assert read_boxes(dataset_root)["p004"] == both_nuts
        relabel_bolt(page, server.url, 6)

    press_keys(page, "Enter")
    expect(page.locator("#banners")).to_contain_text("The server has stopped")
    other_tab = page.context.new_page()
    with datatools.review(data=dataset_root) as server:
        other_tab.goto(server.url)
        assert_toast(other_tab, "Edited p005")
        expect(page.locator("h2")).to_have_text("This page has a new address")
    assert read_boxes(dataset_root)["p005"] == both_nuts


def test_accepted_prelabels_are_imported_as_checked(page, dataset_root, source, tmp_path):
    datatools.split(dataset_root)
    datatools.augment(dataset_root, factor=2)
    prelabel_directory, photo_directory = tmp_path / "prelabels", tmp_path / "photos"
    prelabel_directory.mkdir(), photo_directory.mkdir()
    prediction = Sample("", *IMAGE_SIZE, Objects.from_boxes([BOLT[1:], NUT[1:]], [0, 1], scores=[0.9, 0.4]))
    for name in "abcd":
        make_image(name).save(photo_directory / f"{name}.jpg")
        (prelabel_directory / f"{name}.json").write_bytes(
            encode_labelme_json(prediction, ("nut", "rivet"), f"../photos/{name}.jpg")
        )
    shutil.copy(source / "p001.jpg", photo_directory / "d.jpg")  # already labelled in the dataset
    initial_snapshot, heading = snapshot_files(prelabel_directory), page.locator(".stage h2")
    with datatools.review(prelabel_directory, dataset_root) as server:
        page.goto(server.url)
        expect(page.locator(".stage .heading")).to_contain_text("3 to check")
        expect(page.locator(".surface")).to_contain_text("rivet 0.40")
        click_point(page, 70, 46)
        press_keys(page, "1", "Enter")
        expect(heading).to_have_text("b")
        press_keys(page, "x")
        expect(heading).to_have_text("c")
        press_keys(page, "a")
        expect(page.locator(".notice h2")).to_have_text("No pre-label is left to check")
    expected = {"a": [("nut", *BOLT[1:]), ("bolt", *NUT[1:])], "c": [("nut", *BOLT[1:]), ("rivet", *NUT[1:])]}
    assert {name: boxes for name, boxes in read_boxes(dataset_root).items() if len(name) == 1} == expected
    assert snapshot_files(prelabel_directory) == initial_snapshot and "all" not in read_splits(dataset_root).values()
    with datatools.open_dataset(dataset_root) as opened:
        assert len(opened.dataset.samples) == 16
        assert not any(sample.guessed for sample in opened.dataset.samples)

    # Reimporting the pre-labels keeps the correction, even with labelme's checked flag set.
    datatools.convert(prelabel_directory, dataset_root, trust_guesses=True)
    checked_document = json.loads((prelabel_directory / "a.json").read_bytes()) | {"flags": {"checked": True}}
    (prelabel_directory / "a.json").write_bytes(json.dumps(checked_document).encode())
    assert not summarize_findings(datatools.convert(prelabel_directory, dataset_root), "error")
    assert read_boxes(dataset_root)["a"] == expected["a"]
