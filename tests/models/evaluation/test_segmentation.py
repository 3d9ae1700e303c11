"""Sliding windows, instances, pixel counts and crops, each against a naive reference."""

from contextlib import closing

import cv2
import numpy as np
import pytest
import torch
from skimage.measure import label
from unet_samples import make_mask_sample, rasterize_objects

from datatools.core.dataset import Sample
from datatools.core.objects import Objects
from datatools.models.config.recipes import load_recipe
from datatools.models.data import segmentation_loader
from datatools.models.data.loader import Shard
from datatools.models.data.mask_targets import FOREGROUND, IGNORE, PackedMasks
from datatools.models.evaluation.segmentation import metrics
from datatools.models.evaluation.segmentation.evaluator import count_pixels
from datatools.models.evaluation.segmentation.thresholds import choose_pixel_thresholds
from datatools.models.losses.segmentation import compute_segmentation_loss
from datatools.models.prediction.mask_instances import extract_instances
from datatools.models.prediction.sliding_window import predict_strips
from datatools.models.training import segmentation_validation

NO_COLOR_JITTER = {"imgsz": 64, "hsv_h": 0, "hsv_s": 0, "hsv_v": 0}


def make_smooth_noise(seed, shape, cells=9):
    coarse = np.random.default_rng(seed).random((cells, cells), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC).clip(0, 1)


def split_into_strips(class_maps, width):
    return [(x, class_maps[..., x : x + width]) for x in range(0, class_maps.shape[2], width)]


def concatenate_strips(all_strips):
    return np.concatenate([strip for _, strip in all_strips], axis=2)


@pytest.mark.parametrize("dynamic", [True, False])
@pytest.mark.parametrize("window", [32, 128, 256])
@pytest.mark.parametrize("shape", [(1, 1), (40, 257), (301, 555)])
def test_sliding_window_reconstructs_the_image(shape, window, dynamic):
    pixels = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)

    def forward(tensor):
        assert all(side % 32 == 0 and side <= window for side in tensor.shape[2:])
        assert dynamic or tensor.shape[2:] == (window, window)
        return tensor

    merged = concatenate_strips(predict_strips(forward, (window, window), dynamic, pixels))
    np.testing.assert_allclose(merged, pixels[..., ::-1].transpose(2, 0, 1) / 255, atol=1e-5)


def test_windows_that_disagree_leave_no_seam():
    rng = np.random.default_rng(0)

    def forward(tensor):
        return np.full_like(tensor[:, :1], rng.integers(2))

    all_strips = list(predict_strips(forward, (512, 512), True, np.zeros((1400, 2300, 3), np.uint8)))
    merged = concatenate_strips(all_strips)[0]
    assert np.ptp(merged) > 0.99 and max(strip.shape[2] for _, strip in all_strips) <= 512
    assert max(np.abs(np.diff(merged, axis=axis)).max() for axis in (0, 1)) < 0.04


def test_regions_are_those_of_the_whole_photo():
    class_maps = np.stack([make_smooth_noise(seed, (90, 130), 15) for seed in (0, 1)])
    class_maps[class_maps < 0.6] = 0
    instances = extract_instances(split_into_strips(class_maps, 32), [0.6, 0.6], [0, 0], 1000)
    expected = {}
    for class_id, probabilities in enumerate(class_maps):
        numbers = label(probabilities > 0)
        for mask in (numbers == n for n in range(1, numbers.max() + 1)):
            expected[class_id, mask.tobytes()] = pytest.approx(probabilities[mask].mean())
    keys = zip(instances.classes, (mask.tobytes() for mask in rasterize_objects(instances, 130, 90)), strict=True)
    assert dict(zip(keys, instances.scores, strict=True)) == expected and len(expected) > 10
    top_three = extract_instances(split_into_strips(class_maps, 32), [0.6, 0.6], [0, 0], 3)
    assert top_three.scores.tolist() == sorted(instances.scores, reverse=True)[:3]


def test_hysteresis_links_fragments_and_drops_small_regions():
    probabilities = np.zeros((20, 100), np.float32)
    probabilities[5, 10:90], probabilities[15, 3:6] = 0.9, 0.9
    probabilities[5, 14:60] = 0.2
    instances = extract_instances(split_into_strips(probabilities[None], 32), [0.5], [10], 10)
    assert instances.list_boxes() == [(10, 5, 90, 6)] and rasterize_objects(instances, 100, 20)[0].sum() == 34
    assert not extract_instances(split_into_strips(probabilities[None], 32), [0.95], [0], 10)


def count_pixels_naively(truth, prediction):
    label_points, predicted_points = np.argwhere(truth), np.argwhere(prediction)
    is_close = np.linalg.norm(label_points[:, None] - predicted_points, axis=2) <= 2
    return [
        len(label_points),
        len(predicted_points),
        (truth & prediction).sum(),
        is_close.any(1).sum(),
        is_close.any(0).sum(),
    ]


@pytest.mark.parametrize("width", [5, 32, 70])
def test_sweep_matches_naive_pixel_counts(width):
    truth, probabilities = make_smooth_noise(0, (30, 66)) > 0.75, make_smooth_noise(1, (30, 66))
    sweep_counts = metrics.sweep_thresholds(
        split_into_strips(probabilities[None], width), PackedMasks(make_mask_sample(truth)).unpack_mask, 66
    )
    for level in (1, 50, 80):
        assert sweep_counts[0, level].tolist() == count_pixels_naively(truth, probabilities >= level / 100)
    regions = count_pixels(make_mask_sample(truth), make_mask_sample(probabilities >= 0.8), 1)
    assert regions[0].tolist() == sweep_counts[0, 80].tolist()


@pytest.mark.parametrize(("shift", "f1", "iou"), [(0, 1, 1), (2, 1, 0), (3, 0, 0)])
def test_f1_tolerates_a_two_pixel_offset(shift, f1, iou):
    line = np.zeros((20, 20), bool)
    line[:, 8] = True
    scores = metrics.compute_pixel_metrics(
        count_pixels(make_mask_sample(line), make_mask_sample(np.roll(line, shift, 1)), 1)
    )
    assert (scores["f1"], scores["iou"]) == (f1, iou)


def test_box_interiors_are_ignored_in_loss_and_metrics():
    boxed = Sample("a", 20, 20, Objects.from_boxes([(0, 0, 10, 20)], [0]))
    assert count_pixels(boxed, make_mask_sample(np.ones((20, 20))), 1)[0, metrics.PREDICTED] == 200
    logits = torch.zeros(1, 1, 20, 20, requires_grad=True)
    mask = torch.from_numpy(PackedMasks(boxed).unpack_mask(0))[None, None]
    compute_segmentation_loss(logits, mask == FOREGROUND, mask != IGNORE).backward()
    assert not logits.grad[..., :10].any() and (logits.grad[..., 10:] > 0).all()


def test_thresholds_keep_the_width_or_reach_a_recall():
    truth, probabilities = np.zeros((2, 40, 30), np.float32)
    truth[:, 10], probabilities[:, 9:12], probabilities[:, 10] = 1, 0.405, 0.805
    probabilities[30:] /= 4
    sweep_counts = metrics.sweep_thresholds(
        [(0, np.stack([probabilities, probabilities * 0]))], PackedMasks(make_mask_sample(truth)).unpack_mask, 30
    )
    (crack, rust), findings = choose_pixel_thresholds(sweep_counts, ["crack", "rust"])
    assert 0.41 < crack < 0.8 and rust == 0.5 and "'rust'" in findings[0].message
    assert choose_pixel_thresholds(sweep_counts, ["crack", "rust"], 0.95)[0][0] == 0.2


def write_mask_photo(mask, directory, name="a"):
    cv2.imwrite(str(directory / f"{name}.png"), mask.astype(np.uint8) * 255)
    return make_mask_sample(mask, path=directory / f"{name}.png", name=name)


def create_loader(photos, class_count=1, **settings):
    recipe = load_recipe("unet", NO_COLOR_JITTER | settings)
    shard = Shard(torch.device("cpu"), recipe.batch)
    return segmentation_loader.SegmentationLoader(photos, class_count, recipe, shard)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(151, 203), (33, 47), (70, 40)])
@pytest.mark.parametrize(("settings", "max_error"), [({"degrees": 0, "scale": 0}, 0), ({}, 0.04)])
@pytest.mark.parametrize("class_id", [0, 6])
def test_masks_follow_their_pixels(tmp_path, shape, settings, max_error, class_id, monkeypatch):
    monkeypatch.setattr(segmentation_loader, "_FOREGROUND_PROBABILITY", 1)
    photo = write_mask_photo(make_smooth_noise(0, shape, 12) > 0.7, tmp_path)
    photo = photo.with_objects(Objects.from_boxes(photo.xyxy, photo.class_ids + class_id, outlines=photo.outlines()))
    batch = next(create_loader([photo], 7, batch=40, **settings).iterate_epoch(0, lambda: 0))
    images, masks = segmentation_loader.augment_segmentation_batch(*batch, 7)
    for image, mask in zip(images.numpy(), masks.numpy(), strict=True):
        assert np.unique((mask == FOREGROUND).nonzero()[0]).tolist() == [class_id]
        is_known = mask[class_id] != IGNORE
        assert ((image[0] > 0.5) != mask[class_id])[is_known].mean() <= max_error
        assert max_error or is_known.sum() == min(shape[0], 64) * min(shape[1], 64)


def test_streaming_covers_all_photos_deterministically(tmp_path, monkeypatch):
    photos = [write_mask_photo(make_smooth_noise(n, (64, 64)) > 0.5, tmp_path, f"p{n}") for n in range(20)]
    monkeypatch.setattr(segmentation_loader, "WINDOW_BYTES", 60_000)

    def read_epochs(epochs, **settings):
        with closing(create_loader(photos, batch=1, degrees=0, scale=0, **settings)) as loader:
            batches = [batch for epoch in epochs for batch in loader.iterate_epoch(epoch, lambda: 0)]
        assert len(loader._cache) <= 10
        return [batch[0].numpy().tobytes() for batch in batches]

    streamed = read_epochs(range(10), cache=False, workers=2)
    assert len(set(streamed)) == 20
    assert read_epochs([7], cache=True) == streamed[140:160]


def test_a_large_val_split_is_sampled_with_its_rare_labels(tmp_path, monkeypatch):
    mask = np.zeros((2048, 2048), bool)
    mask[1600:1610, 1100:1110] = True
    monkeypatch.setattr(segmentation_validation, "MAX_PIXELS", 3 * 512**2)
    validation = segmentation_validation.SegmentationValidator([write_mask_photo(mask, tmp_path)], ["pit"])
    assert len(validation.crops) == 3
    assert validation.validate(lambda tensor: tensor[:, :1]).scores["classes"]["pit"]["iou"] == 1
