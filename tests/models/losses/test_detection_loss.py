import copy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny_models import CLASSES, PLAIN_CONFIG, perturb_parameters
from torchvision.ops import box_convert

from datatools.models.data.box_labels import pack_labels
from datatools.models.losses import assigner
from datatools.models.losses.detection import DetectionLoss
from datatools.models.nets.detection import Network
from datatools.models.nets.registry import find_architecture
from datatools.models.ultralytics_compat.trainer import InnerIoUNetwork

pytestmark = pytest.mark.slow

WIDTH, HEIGHT = 160, 128
GAINS = (7.5, 1.5, 2.0)


def create_rows(box_count, rng):
    """Overlapping boxes with sides from half a pixel to half the image."""
    starts = rng.uniform(0, (WIDTH - 1, HEIGHT - 1), (box_count, 2))
    ends = np.minimum(starts + 0.5 + 80 * rng.random((box_count, 2)) ** 2, (WIDTH, HEIGHT))
    return np.c_[starts, ends, rng.integers(len(CLASSES), size=box_count)]


def compute_reference_loss(network, output, rows_by_image, class_weights, epoch):
    network.args = SimpleNamespace(box=GAINS[0], cls=GAINS[1], dfl=GAINS[2], epochs=11)
    network.class_weights = class_weights
    criterion = network.init_criterion()
    for _ in range(epoch if hasattr(criterion, "update") else 0):
        criterion.update()
    rows = torch.from_numpy(np.concatenate(rows_by_image)).float()
    counts = torch.tensor(list(map(len, rows_by_image)))
    batch = {
        "batch_idx": torch.arange(len(counts)).repeat_interleave(counts).float(),
        "cls": rows[:, 4],
        "bboxes": box_convert(rows[:, :4], "xyxy", "cxcywh") / torch.tensor([WIDTH, HEIGHT] * 2),
    }
    return criterion(output, batch)[0] / len(counts)


@pytest.fixture(scope="module", params=["plain", "inner-iou", "yolov8n", "yolov10n", "yolo26n"])
def network(request):
    torch.manual_seed(0)
    if request.param == "inner-iou":
        network = InnerIoUNetwork(PLAIN_CONFIG | {"inner_iou": 0.7}, CLASSES)
    else:
        table = PLAIN_CONFIG if request.param == "plain" else find_architecture(request.param)[1]
        network = Network(table, CLASSES)
    network.init_box_bias()
    return perturb_parameters(network, 0.05)


@pytest.mark.parametrize("box_counts", [(3, 0, 5), (60, 1, 25), (0, 0, 0)])
@pytest.mark.parametrize("chunk_size", [2**12, 2**22])
def test_values_and_gradients_equal_ultralytics(network, box_counts, chunk_size, monkeypatch):
    monkeypatch.setattr(assigner, "_CPU_CHUNK_SIZE", chunk_size)
    rng, class_weights = np.random.default_rng(0), torch.tensor([0.5, 1.5])
    rows = [create_rows(box_count, rng) for box_count in box_counts]
    output = network(torch.from_numpy(rng.random((3, 3, HEIGHT, WIDTH), np.float32)))
    heads = list(output.values()) if "one2one" in output else [output]
    logits = [head[key] for head in heads for key in ("boxes", "scores")]
    loss = DetectionLoss(network.stride_values, GAINS, class_weights, network.yaml.get("inner_iou"))

    actual = loss(output, pack_labels(rows), torch.tensor(0.3))
    expected = compute_reference_loss(network, output, rows, class_weights, epoch=3)
    assert (expected > 0).tolist() == [any(box_counts), True, any(box_counts)]
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-6)
    gradients = (torch.autograd.grad(terms.sum(), logits) for terms in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)


def test_nan_predictions_give_a_nan_loss_and_no_error(network):
    output = copy.deepcopy(network)(torch.full((1, 3, HEIGHT, WIDTH), torch.nan))
    labels = pack_labels([np.tile([0.0, 0, WIDTH, HEIGHT, 1], (16, 1))])
    loss = DetectionLoss(network.stride_values, GAINS, torch.ones(2))
    assert loss(output, labels, torch.tensor(0.0)).isnan().all()


def test_decoded_logits_equal_the_output_of_the_head(network):
    network, images = copy.deepcopy(network).eval(), torch.rand(2, 3, HEIGHT, WIDTH)
    actual = network.decode_logits(network.compute_logits(images))
    torch.testing.assert_close(actual, network.prepare_for_inference()(images), rtol=1e-3, atol=1e-3)


MEMORY_SCRIPT = """
import resource
import numpy as np, torch
from datatools.models.data.box_labels import pack_labels
from datatools.models.losses.detection import DetectionLoss

starts = np.random.default_rng(0).uniform(0, 600, (4, 1000, 2))
labels = pack_labels([np.c_[xy, xy + 30, np.zeros(1000)] for xy in starts])
output = {
    "boxes": torch.randn(4, 64, 8400, requires_grad=True),
    "scores": torch.randn(4, 2, 8400, requires_grad=True),
    "feats": [torch.empty(4, 1, side, side) for side in (80, 40, 20)],
}
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
DetectionLoss([8, 16, 32], (1, 1, 1), torch.ones(2))(output, labels, None).sum().backward()
assert output["boxes"].grad.any()
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""


@pytest.mark.skipif(not Path("/proc").exists(), reason="reads Linux's peak memory")
def test_a_thousand_boxes_in_each_image_need_little_memory():
    """A single float tensor of boxes x anchors would take 134 MB, and CIoU needs dozens."""
    kilobytes = int(subprocess.check_output([sys.executable, "-c", MEMORY_SCRIPT]))
    assert kilobytes < 250_000
