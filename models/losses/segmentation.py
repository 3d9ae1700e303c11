"""The U-Net's loss."""

from torch import Tensor
from torch.nn import functional as F


def compute_segmentation_loss(logits: Tensor, is_foreground: Tensor, is_known: Tensor) -> Tensor:
    """Cross-entropy plus two Dice losses for each class over the batch. All are (B, C, H, W).

    Without Dice, a crack that covers 1% of the pixels would hardly count. The second Dice loss
    tolerates an offset of one pixel, so that under imprecise labels a thin line beats a gap.
    """
    known, target = is_known.float(), is_foreground.float()
    entropy = F.binary_cross_entropy_with_logits(logits, target, known)
    predicted, axes = logits.sigmoid() * known, (0, 2, 3)
    dilated_predicted, dilated_target = (F.max_pool2d(x, 3, 1, 1) for x in (predicted, target))
    total = (predicted + target).sum(axes) + 1
    strict = (2 * (predicted * target).sum(axes) + 1) / total
    tolerant = ((predicted * dilated_target + target * dilated_predicted).sum(axes) + 1) / total
    return entropy + 2 - (strict + tolerant).mean()
