"""BatchNorm in pretrained backbones."""

from itertools import pairwise
from typing import Any

import torch
from torch import nn


class ResNetNorm(nn.BatchNorm2d):
    """Ultralytics changes the eps of every plain BatchNorm2d, which would spoil pretrained weights."""


@torch.no_grad()
def fold_norms(backbone: nn.Module) -> None:
    """Fold each BatchNorm into the convolution that directly precedes it among its parent's children."""
    parents: list[Any] = list(backbone.modules())
    for parent in parents:
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(norm, nn.BatchNorm2d) and _feeds(conv, norm):
                _fold(conv, norm)
                setattr(parent, name, getattr(norm, "act", nn.Identity()))  # timm's norms hold their activation


def _kernels(conv: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in conv.parameters(recurse=False) if weight.ndim == 4]


def _feeds(conv: nn.Module, norm: nn.BatchNorm2d) -> bool:
    return {len(kernel) for kernel in _kernels(conv)} == {norm.num_features}


def _fold(conv: Any, norm: Any) -> None:
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    for kernel in _kernels(conv):
        kernel.mul_(scale.view(-1, 1, 1, 1))
    bias = 0 if conv.bias is None else conv.bias
    conv.bias = nn.Parameter(norm.bias + scale * (bias - norm.running_mean), conv.weight.requires_grad)
