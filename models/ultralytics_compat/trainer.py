"""Lets `models.load(run).train()` use Ultralytics' trainer. `datatools train` does not use it."""

from typing import Any

import torch
from torch import Tensor
from typing_extensions import override
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils.loss import BboxLoss

from datatools.models.environment.devices import select_precision
from datatools.models.losses.inner_iou import compute_inner_iou_term
from datatools.models.nets.detection import Network
from datatools.models.nets.weight_transfer import transfer_weights


class NetworkTrainer(DetectionTrainer):
    @override
    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Network:
        # Ultralytics' check of fp16 would download a model.
        if self.args.amp is True and self.device.type == "cuda":
            is_bf16 = select_precision(True, self.device) == torch.bfloat16
            self.args.amp = "bf16" if is_bf16 else False
        network_class = InnerIoUNetwork if cfg.get("inner_iou") else Network
        network = network_class(cfg, list(self.data["names"].values()))
        if weights is not None:
            transfer_weights(weights, network)
        return network


class InnerIoUNetwork(Network):
    @override
    def init_criterion(self) -> Any:
        criterion = super().init_criterion()
        for branch in (getattr(criterion, name, criterion) for name in ("one2many", "one2one")):
            branch.bbox_loss = InnerIoULoss(branch.reg_max, self.yaml["inner_iou"])
        return criterion


class InnerIoULoss(BboxLoss):
    def __init__(self, reg_max: int, ratio: float) -> None:
        super().__init__(reg_max)
        self.ratio = ratio

    @override
    def forward(self, *arguments: Any) -> tuple[Tensor, Tensor]:
        box_loss, distance_loss = super().forward(*arguments)
        _, predicted, _, target, scores, total_score, mask, *_ = arguments
        terms = compute_inner_iou_term(predicted[mask].T, target[mask].T, self.ratio)
        return box_loss + (terms * scores[mask].sum(-1)).sum() / total_score, distance_loss
