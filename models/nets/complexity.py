"""A network's parameters and FLOPs, counted as it is deployed: with batch norms fused."""

import copy
from dataclasses import dataclass

import torch
from torch.utils.flop_counter import FlopCounterMode
from ultralytics.nn.tasks import DetectionModel


@dataclass(frozen=True)
class Complexity:
    params: int
    gflops: float  # 2 x the multiply-adds of convolutions and matrix products, for one image


def measure_complexity(network: DetectionModel, imgsz: int = 640) -> Complexity:
    """Count the executed operators. Ultralytics' figure misses functional convolutions."""
    fused = copy.deepcopy(network).cpu().float().eval().fuse(verbose=False)
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        fused(torch.zeros(1, 3, imgsz, imgsz))
    return Complexity(sum(p.numel() for p in fused.parameters()), counter.get_total_flops() / 1e9)
