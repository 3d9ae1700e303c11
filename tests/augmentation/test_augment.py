from collections import Counter

import numpy as np
import pytest
from labelme_samples import (
    BOLT,
    NUT,
    get_label_path,
    list_images,
    make_image,
    read_boxes,
    read_splits,
    snapshot_files,
    summarize_findings,
    write_labelled_photo,
    write_labelme,
)
from PIL import Image, ImageEnhance
from repository_paths import ROOT

import datatools
from datatools.augmentation.photometric import STEPS, add_noise, sharpen_image

EXAMPLE = ROOT / "docs/examples/pipeline.yaml"


def read_pixels(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB")).astype(int)


def list_variants(out, step):
    with datatools.open_dataset(out) as opened:
        return [s for s in opened.dataset.samples if s.variant and s.variant.step == step]


@pytest.mark.parametrize("step", ["exposure", "dark", "sharp"])
def test_steps_match_pillow(source, output_directory, step):
    write_labelme(source / "a.json", [BOLT], imagePath="a.png")
    (photo := make_image(1, [BOLT, NUT])).save(source / "a.png")
    datatools.convert(source, output_directory)
    datatools.augment(output_directory, factor=21)
    assert len(list_variants(output_directory, step)) == 5
    for variant in list_variants(output_directory, step):
        params = variant.variant.params
        expected = ImageEnhance.Brightness(photo).enhance(params.get("brightness", 1))
        expected = ImageEnhance.Contrast(expected).enhance(params.get("contrast", 1))
        expected = ImageEnhance.Sharpness(expected).enhance(params.get("strength", 1))
        # Pillow rounds down at each step, and leaves the border unsharpened.
        assert np.abs(read_pixels(variant.image) - np.asarray(expected))[1:-1, 1:-1].max() <= 3


@pytest.mark.parametrize(("suffix", "tolerance"), [(".png", 0.02), (".jpg", 0.08)])
def test_noise_has_its_sigma_in_the_saved_file(source, output_directory, suffix, tolerance):
    write_labelme(source / "a.json", [BOLT], size=(400, 300), imagePath=f"a{suffix}")
    Image.new("RGB", (400, 300), (128, 128, 128)).save(source / f"a{suffix}")
    datatools.convert(source, output_directory)
    datatools.augment(output_directory, factor=13)
    noises = []
    for variant in list_variants(output_directory, "noise"):
        noise = read_pixels(variant.image)[..., 1] - 128
        assert variant.image.suffix == suffix
        assert noise.std() == pytest.approx(variant.variant.params["sigma"], rel=tolerance)
        assert abs(noise.mean()) < 0.2
        assert np.mean(np.abs(noise) < 2 * noise.std()) == pytest.approx(0.954, abs=0.015)
        noises += [noise.ravel(), np.roll(noise, 1, 0).ravel(), np.roll(noise, 1, 1).ravel()]
    assert np.abs(np.corrcoef(noises) - np.eye(9)).max() < 0.05


def test_steps_saturate_without_overflow():
    halves = np.zeros((64, 64, 3), np.uint8)
    halves[:, 32:] = 255
    for result in (add_noise(halves, 15, 1), sharpen_image(halves, 2)):
        assert result[:, :32].max() < 50 and result[:, 32:].min() > 205


def test_sampled_params_span_published_ranges():
    rng = np.random.default_rng(0)
    draws = {step.name: [step.sample_params(rng) for _ in range(2000)] for step in STEPS}
    for step, name, bounds in [
        ("exposure", "brightness", (0.8, 1.2)),
        ("exposure", "contrast", (0.8, 1.2)),
        ("dark", "brightness", (0.8, 1.0)),
        ("noise", "sigma", (5, 15)),
        ("sharp", "strength", (1, 2)),
    ]:
        values = [draw[name] for draw in draws[step]]
        assert bounds[0] <= min(values) and max(values) <= bounds[1]
        assert (min(values), max(values)) == pytest.approx(bounds, rel=0.01)


def test_factor_is_absolute_and_boxes_are_unchanged(dataset):
    plain = read_boxes(dataset)
    datatools.augment(dataset)
    first = snapshot_files(dataset)
    assert len(read_boxes(dataset)) == 100
    assert all(boxes == plain[name[:4]] for name, boxes in read_boxes(dataset).items())
    assert datatools.augment(dataset).made == 0
    assert datatools.augment(dataset, seed=1).made == 80
    assert datatools.augment(dataset, factor=7).images == 140
    datatools.augment(dataset)
    assert snapshot_files(dataset) == first
    datatools.augment(dataset, factor=1)
    assert read_boxes(dataset) == plain
    assert len(list(dataset.glob("labels/*/*"))) == 20


@pytest.mark.slow
@pytest.mark.parametrize("only", [None, "train"])
def test_order_of_augment_and_split_does_not_matter(source, dataset, tmp_path, only):
    datatools.convert(source, other := tmp_path / "other")
    datatools.augment(dataset, only=only)
    datatools.split(dataset, seed=5)
    datatools.split(dataset, seed=0)
    datatools.split(other)
    datatools.augment(other, only=only)
    assert snapshot_files(dataset) == snapshot_files(other)
    splits = read_splits(dataset)
    assert all(split == splits[name[:4]] for name, split in splits.items())
    assert sorted(Counter(splits.values()).values()) == ([2, 4, 70] if only else [10, 20, 70])


def test_photo_named_like_a_variant_is_not_replaced(source, output_directory):
    write_labelled_photo(source / "a.jpg")
    write_labelled_photo(source / "a_dark2.jpg", [NUT])
    datatools.convert(source, output_directory)
    assert datatools.augment(output_directory).images == len(read_boxes(output_directory)) == 10
    assert read_boxes(output_directory)["a_dark2"] == [NUT]


def test_corrupt_jpeg_is_reported(source, output_directory):
    write_labelled_photo(source / "a.jpg", size=(320, 240))
    (source / "a.jpg").write_bytes((source / "a.jpg").read_bytes()[:-2000] + b"\xff\xd9")
    datatools.convert(source, output_directory)
    assert summarize_findings(datatools.augment(output_directory), "error") == {
        ("unreadable-image", "images/all/a.jpg")
    }


def write_pipeline(directory, transform):
    path = directory / "pipeline.yaml"
    text = f"transform:\n  __class_fullname__: Compose\n  transforms:\n  - {transform}\n"
    path.write_bytes(text.encode())
    return path


@pytest.mark.slow
def test_example_pipeline_keeps_boxes_on_objects(source, output_directory):
    write_labelme(source / "a.json", [BOLT], imagePath="a.png")
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[8:24, 10:34] = 220
    Image.fromarray(pixels).save(source / "a.png")
    datatools.convert(source, output_directory)
    datatools.augment(output_directory, factor=12, pipeline=EXAMPLE)
    boxes = read_boxes(output_directory)
    assert len({tuple(image_boxes) for image_boxes in boxes.values()}) > 6
    for name, path in list_images(output_directory).items():
        ys, xs = np.nonzero(read_pixels(path).mean(axis=2) > 110)
        bright = (xs.min(), ys.min(), xs.max() + 1, ys.max() + 1)
        assert boxes[name][0][1:] == pytest.approx(bright, abs=2)


def test_label_edit_propagates_to_spatial_variants(dataset, tmp_path):
    flip = write_pipeline(tmp_path, "{__class_fullname__: HorizontalFlip, p: 1}")
    datatools.augment(dataset, factor=2, pipeline=flip)
    flip.unlink()
    get_label_path(dataset, "p001").write_bytes(b"0 .25 .5 .25 .5\n")
    assert datatools.stats(dataset).total.images == 39
    datatools.split(dataset)
    assert read_boxes(dataset)["p001_pipeline1"] == [("bolt", 60, 16, 84, 48)]


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ("{__class_fullname__: GaussNoise, var_limit: [25, 225]}", "var_limit"),
        ("{__class_fullname__: os.system}", "system"),
        ("{__class_fullname__: Lambda, __name__: f}", "non-serializable"),
        ("!!python/object/apply:os.getcwd []", "not valid YAML"),
    ],
)
@pytest.mark.filterwarnings("ignore:Transform")
def test_bad_pipeline_is_refused(dataset, tmp_path, transform, cause):
    with pytest.raises(datatools.DatatoolsError, match=rf"pipeline\.yaml.*{cause}"):
        datatools.augment(dataset, pipeline=write_pipeline(tmp_path, transform))


def test_pipeline_with_invalid_output_changes_nothing(dataset, tmp_path):
    datatools.augment(dataset)
    before = snapshot_files(dataset)
    normalise = write_pipeline(tmp_path, "{__class_fullname__: Normalize, p: 1}")
    assert summarize_findings(datatools.augment(dataset, pipeline=normalise), "error")
    assert snapshot_files(dataset) == before
