"""A linear-probe detector that trains in a second, for comparisons on a small machine.

Ridge regression on a frozen pretrained backbone predicts which of 10 x 10 cells lie in a box of
each class. Its score is the mean average precision over cells, which is not mAP50.
"""

from functools import cache

import cv2
import numpy as np
import timm
import torch

from datatools.core.dataset import Dataset
from datatools.core.objects import Objects
from datatools.io import images
from datatools.io.files import hash_bytes

CELLS, STRIDE, RIDGE = 10, 16, 300.0
_feature_cache = {}


@cache
def load_backbone():
    network = timm.create_model("mobilenetv3_large_100.ra_in1k", pretrained=True, features_only=True)
    projection = torch.randn(960, 192, generator=torch.Generator().manual_seed(0))
    return network.eval(), projection


@torch.inference_mode()
def extract_features(samples):
    """Return cached cell features, with shape (samples x cells, features)."""
    keys = [hash_bytes(sample.image.read_bytes()) for sample in samples]
    uncached = list({k: s for k, s in zip(keys, samples, strict=True) if k not in _feature_cache}.items())
    network, projection = load_backbone()
    for start in range(0, len(uncached), 32):
        chunk = dict(uncached[start : start + 32])
        pixels = [cv2.resize(images.read_image(s.path), (CELLS * STRIDE,) * 2) for s in chunk.values()]
        batch = (torch.from_numpy(np.stack(pixels)).flip(3).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        *_, fine, middle, coarse = network(batch)
        coarse = torch.einsum("bchw,cn->bnhw", coarse, projection)
        maps = [torch.nn.functional.interpolate(m, CELLS, mode="area") for m in (fine, middle, coarse)]
        _feature_cache.update(zip(chunk, torch.cat(maps, 1).flatten(2).mT.half().numpy(), strict=True))
    return np.concatenate([_feature_cache[key] for key in keys], dtype=np.float32)


def build_cell_targets(samples, class_count):
    inside = np.zeros((len(samples), CELLS, CELLS, class_count), bool)
    for grid, sample in zip(inside, samples, strict=True):
        boxes = sample.xyxy * CELLS / ((sample.width, sample.height) * 2)
        for (x1, y1, x2, y2), class_id in zip(boxes.round().astype(int), sample.class_ids, strict=True):
            grid[y1:y2, x1:x2, class_id] = True
    return inside.reshape(-1, class_count)


class QuickDetector:
    def __init__(self, names, train):
        self.names, self.thresholds = names, (0.5,) * len(names)
        inputs, targets = extract_features(train), build_cell_targets(train, len(names))
        self.mean, self.std, self.bias = inputs.mean(0), inputs.std(0) + 1e-6, targets.mean(0)
        inputs = (inputs - self.mean) / self.std
        gram = inputs.T @ inputs + RIDGE * np.eye(inputs.shape[1])
        self.weights = np.linalg.solve(gram, inputs.T @ (targets - self.bias).astype(np.float32))

    def predict_cells(self, samples):
        return (extract_features(samples) - self.mean) / self.std @ self.weights + self.bias

    def compute_cell_ap(self, test):
        order = np.argsort(-self.predict_cells(test), axis=0)
        hits = np.take_along_axis(build_cell_targets(test, len(self.names)), order, axis=0)
        precision = hits.cumsum(0) / np.arange(1, len(hits) + 1)[:, None]
        return float(((precision * hits).sum(0) / hits.sum(0)).mean())

    def __call__(self, samples):
        """Predict one box for each connected component of high-scoring cells."""
        predictions = []
        grids = self.predict_cells(samples).reshape(len(samples), CELLS, CELLS, -1).clip(0, 1)
        for sample, grid in zip(samples, grids, strict=True):
            boxes, class_ids, scores = [], [], []
            for class_id, cell_scores in enumerate(grid.transpose(2, 0, 1)):
                _, components, stats, _ = cv2.connectedComponentsWithStats(np.uint8(cell_scores > 0.25))
                for number, (x, y, width, height, _) in enumerate(stats[1:], 1):
                    corners = np.array([x, y, x + width, y + height]) / CELLS
                    boxes.append(corners * ((sample.width, sample.height) * 2))
                    class_ids.append(class_id)
                    scores.append(cell_scores[components == number].max())
            predictions.append(sample.with_objects(Objects.from_boxes(boxes, class_ids, scores=scores)))
        return Dataset(self.names, tuple(predictions))

    def read_pixels(self, sample):
        return None

    def predict_image(self, photo, pixels):
        return self([photo]).samples[0], False
