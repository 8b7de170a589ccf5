"""Varifocal loss (Zhang et al., 2021). Focal loss is torchvision's."""

import torch
import torch.nn.functional as F
from torch import Tensor

ALPHA, GAMMA = 0.75, 2.0


def varifocal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    """Per element: cross-entropy with the target q, weighted by q where q > 0 and else by alpha * p^gamma."""
    weight = torch.where(quality > 0, quality, ALPHA * logits.sigmoid().pow(GAMMA))
    return weight * F.binary_cross_entropy_with_logits(logits, quality, reduction="none")
