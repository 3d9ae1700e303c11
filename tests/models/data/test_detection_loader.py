import itertools

import cv2
import numpy as np
import pytest
import torch

from datatools.core.dataset import Sample
from datatools.core.objects import Objects
from datatools.models.config.recipes import Recipe
from datatools.models.data import detection_loader, loader
from datatools.models.data.detection_loader import DetectionLoader, augment_detection_batch
from datatools.models.data.loader import Shard

CPU = torch.device("cpu")
NO_COLOR = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0}
NO_GEOMETRY = {"mosaic": 0, "scale": 0, "translate": 0, "fliplr": 0}
SIZES = [(96, 64), (200, 300), (128, 128), (640, 200)]


@pytest.fixture
def samples(tmp_path):
    """Grey images with one rectangle each: red for class 0, green for 1 and blue for 2."""
    rng, result = np.random.default_rng(0), []
    for index, (width, height) in zip(range(12), itertools.cycle(SIZES), strict=False):
        fractions = np.r_[rng.uniform(0.1, 0.4, 2), rng.uniform(0.6, 0.9, 2)]
        x1, y1, x2, y2 = box = (fractions * (width, height, width, height)).astype(int).tolist()
        pixels = np.full((height, width, 3), 114, np.uint8)
        pixels[y1:y2, x1:x2] = np.eye(3)[2 - index % 3] * 255
        cv2.imwrite(path := str(tmp_path / f"{index}.png"), pixels)
        result.append(Sample(f"{index}.png", width, height, Objects.from_boxes([box], [index % 3]), path))
    return result


def create_loader(samples, shard=None, **settings):
    recipe = Recipe(**{"imgsz": 128, "close_mosaic": 0} | settings)
    return DetectionLoader(samples, recipe, shard or Shard(CPU, 4), stride=32)


def iterate_images(samples, epoch_count=1, schedule_fraction=0.0, **settings):
    """Yield each augmented image (3, S, S), with its boxes and class ids."""
    source = create_loader(samples, **settings)
    for epoch in range(epoch_count):
        for batch in source.iterate_epoch(epoch, lambda: schedule_fraction):
            images, labels = augment_detection_batch(*batch)
            for index, image in enumerate(images):
                rows = (labels.image_indices == index) & labels.boxes.any(0)
                yield image.numpy(), labels.boxes.T[rows].numpy(), labels.class_ids[rows].tolist()


def find_colored_pixels(image, class_id, threshold=0.5):
    return image[class_id] - image.min(0) > threshold


@pytest.mark.parametrize(
    "settings",
    [{"flipud": 0.5, "turns": 0.5, "multi_scale": 0.5}, {"degrees": 180}, {"shear": 20, "perspective": 0.001}],
    ids=str,
)
def test_a_box_encloses_its_pixels_tightly(samples, settings):
    settings |= NO_COLOR | {"mosaic": 0, "scale": 0.3, "translate": 0.05}
    checked_count = 0
    for image, (box,), (class_id,) in iterate_images(samples, 4, **settings):
        rows, columns = find_colored_pixels(image, class_id).nonzero()
        bounds = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        if box.min() > 0 and box.max() < len(image[0]):
            assert box == pytest.approx(bounds, abs=1.8)
            checked_count += 1
    assert checked_count > 30


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"mixup": 1}, {"cutmix": 1, "mosaic": 0.3}], ids=str)
def test_boxes_follow_their_pixels_through_mosaic_and_blending(samples, settings):
    settings = settings | NO_COLOR | {"flipud": 0.5, "turns": 0.5}
    box_count = colored_count = unlabelled_count = 0
    for image, boxes, class_ids in iterate_images(samples, 6, **settings):
        colored = [find_colored_pixels(image, class_id, 0.25) for class_id in range(3)]
        unlabelled = np.array(colored)
        for box, class_id in zip(boxes, class_ids, strict=True):
            x1, y1, x2, y2 = box.round().astype(int)
            assert colored[class_id][y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
            unlabelled[class_id, max(y1 - 2, 0) : y2 + 2, max(x1 - 2, 0) : x2 + 2] = False
        box_count += len(boxes)
        colored_count += np.sum(colored)
        unlabelled_count += unlabelled.sum()
    # Only slivers of under a tenth of an object lose their box.
    assert box_count > 90 and unlabelled_count < 0.03 * colored_count


def test_without_augmentation_the_pixels_are_unchanged(samples):
    ((image, _, _),) = iterate_images(samples[2:3], **NO_COLOR | NO_GEOMETRY)
    expected = cv2.imread(samples[2].path)[..., ::-1].transpose(2, 0, 1) / 255
    np.testing.assert_allclose(image, expected, atol=1e-4)


@pytest.mark.parametrize(("key", "channel"), [("hsv_h", 0), ("hsv_s", 1), ("hsv_v", 2)])
def test_a_color_setting_changes_mainly_its_own_channel(key, channel, tmp_path):
    color = np.array([[[90, 130, 110]]], np.uint8)
    cv2.imwrite(path := str(tmp_path / "a.png"), np.tile(color, (128, 128, 1)))
    settings = NO_COLOR | NO_GEOMETRY | {key: 0.2}
    images = iterate_images([Sample("a.png", 128, 128, path=path)], 40, **settings)
    hsv = cv2.cvtColor(np.array([[image[:, 64, 64] for image, _, _ in images]]), cv2.COLOR_RGB2HSV)
    ranges = np.ptp(hsv[0], axis=0) / (360, hsv[0, :, 1].mean(), hsv[0, :, 2].mean())
    assert 0.3 < ranges[channel] < 0.45 and np.delete(ranges, channel).max() < 0.2


def test_mosaic_stops_for_the_last_epochs(samples):
    def get_max_box_count(schedule_fraction):
        images = iterate_images(samples, 3, schedule_fraction, epochs=10, close_mosaic=3)
        return max(len(boxes) for _, boxes, _ in images)

    assert get_max_box_count(0.69) > 1 == get_max_box_count(0.7)


def test_a_hairline_box_is_kept(samples):
    thin = [Sample("a.png", 128, 128, Objects.from_boxes([(60, 5, 60.3, 120)], [0]), samples[2].path)]
    assert [len(boxes) for _, boxes, _ in iterate_images(thin, 10, mosaic=0)] == [1] * 10


def test_streamed_batches_equal_resident_ones_and_the_cache_is_bounded(samples, monkeypatch):
    monkeypatch.setattr(detection_loader, "_PARTNER_WINDOW", 4)
    resident = create_loader(samples * 4, workers=2, mixup=0.5)
    monkeypatch.setattr(loader, "get_available_memory", lambda *_: 10**5)
    streaming = create_loader(samples * 4, workers=2, mixup=0.5)
    assert resident.is_resident and not streaming.is_resident
    batches = (list(source.iterate_epoch(3, lambda: 0)) for source in (resident, streaming))
    torch.testing.assert_close(*batches, rtol=0, atol=0)
    assert len(streaming._cache) <= 20


def test_the_shards_of_an_epoch_cover_every_image_once(samples):
    boxes = [
        tuple(box)
        for rank in range(2)
        for _, (box,), _ in iterate_images(samples, shard=Shard(CPU, 3, rank, 2), **NO_GEOMETRY)
    ]
    assert len(boxes) == len(set(boxes)) == len(samples)
