"""A model's parameter count, GFLOPs, file size and latency."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from datatools.core.dataset import Sample
from datatools.models.nets.complexity import Complexity, measure_complexity
from datatools.models.prediction.detector import Detector
from datatools.models.ultralytics_compat.yolo import load_network

_WARMUP_RUNS, _TIMED_RUNS = 3, 20


@dataclass(frozen=True)
class Costs:
    params: int
    gflops: float  # at 640 x 640, as papers state them
    file_bytes: int
    latency_ms: float  # from a decoded photo to its objects, at the model's own size


def measure_costs(detector: Detector, photo: Sample) -> Costs:
    pixels = detector.read_pixels(photo)
    seconds = []
    for _ in range(_WARMUP_RUNS + _TIMED_RUNS):
        start = time.perf_counter()
        detector.predict_image(photo, pixels)
        seconds.append(time.perf_counter() - start)
    is_unet = detector.card.task == "segment"
    size = _measure_unet(detector.path) if is_unet else measure_complexity(load_network(detector.path)[0])
    latency = 1000 * statistics.median(seconds[_WARMUP_RUNS:])
    return Costs(size.params, size.gflops, detector.path.stat().st_size, latency)


def _measure_unet(path: Path) -> Complexity:
    from datatools.models.nets.unet import load_unet  # timm is slow to import

    network = load_unet(path)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        network(torch.zeros(1, 3, 640, 640))
    return Complexity(sum(p.numel() for p in network.parameters()), counter.get_total_flops() / 1e9)
