"""Networks and datasets small enough to train in a second or two."""

from pathlib import Path

import cv2
import numpy as np
import torch
import yaml

CLASSES = ["hole", "box"]
ALL_BLOCKS_CONFIG = {
    "reg_max": 4,
    "backbone": [
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "GSConv", [8, 3, 2]],
        [-1, 1, "MBCA", [8]],
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "C2fDCN", [8, True]],
        [-1, 1, "Conv", [8, 3, 2]],
        [-1, 1, "NAM", [8, 4]],
    ],
    "head": [
        [-1, 1, "nn.Upsample", ["None", 2, "nearest"]],
        [-1, 1, "EVC", [8, 4]],
        [[-1, 4], 1, "WConcat", []],
        [-1, 1, "AVCStem", [8]],
        [-1, 1, "C2fODConv", [8]],
        [[-1], 1, "Detect", ["nc"]],
    ],
}
PLAIN_CONFIG = {
    "reg_max": 4,
    "backbone": [[-1, 1, "Conv", [16, 3, 2]] for _ in range(3)],
    "head": [[-1, 1, "Conv", [16, 3]], [[-1], 1, "Detect", ["nc"]]],
}
FAST_SETTINGS = {"imgsz": 64, "batch": 4, "nbs": 4, "epochs": 1, "plots": False, "workers": 0}


def write_config(path, config):
    path.write_text(yaml.safe_dump(config), encoding="utf-8")
    return path


def write_yolo(root: Path, counts=(("train", 8), ("val", 4))):
    """Write noisy images with a dark disc (class 0) on the left and a bright square (class 1)."""
    rng = np.random.default_rng(0)
    for split, image_count in counts:
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True)
        for index in range(image_count):
            pixels = rng.integers(110, 140, (64, 96, 3), np.uint8)
            (x0, x1), (y0, y1) = (rng.integers(14, 34, 2) + np.array([0, 48]), rng.integers(14, 50, 2))
            cv2.circle(pixels, (int(x0), int(y0)), 10, (20, 20, 20), -1)
            pixels[y1 - 10 : y1 + 10, x1 - 10 : x1 + 10] = 240
            cv2.imwrite(str(root / f"images/{split}/{split}{index}.jpg"), pixels)
            rows = [f"{c} {x / 96} {y / 64} {20 / 96} {20 / 64}\n" for c, x, y in ((0, x0, y0), (1, x1, y1))]
            (root / f"labels/{split}/{split}{index}.txt").write_text("".join(rows), encoding="utf-8")
    write_config(root / "data.yaml", {s: f"images/{s}" for s, _ in counts} | {"names": CLASSES})
    return root


def write_backbone(directory):
    """Write timm's smallest network, with random weights."""
    import safetensors.torch
    import timm

    file = directory / "test_efficientnet.safetensors"
    safetensors.torch.save_model(timm.create_model("test_efficientnet"), str(file))
    return file


def perturb_parameters(module, std=0.1):
    """Add noise to every trainable parameter: zero offsets and gains would hide bugs."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter += std * torch.randn(parameter.shape, generator=generator)
    return module
