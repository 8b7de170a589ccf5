"""R-CNN's box deltas: the centre's shift in box sizes, and the log of the size's ratio, each over its `stds`."""

import math

import torch
from torch import Tensor

from rafpn.ops.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh

LARGEST_LOG_RATIO = math.log(1000 / 16)
THINNEST = 1e-2  # pixels


def encode(reference_xyxy: Tensor, target_xyxy: Tensor, stds: tuple[float, float] = (1, 1)) -> Tensor:
    (centre, size), (new_centre, new_size) = (xyxy_to_cxcywh(x).chunk(2, -1) for x in (reference_xyxy, target_xyxy))
    size, new_size = size.clamp(min=THINNEST), new_size.clamp(min=THINNEST)
    return torch.cat(((new_centre - centre) / size / stds[0], (new_size / size).log() / stds[1]), -1)


def decode(reference_xyxy: Tensor, deltas: Tensor, stds: tuple[float, float] = (1, 1)) -> Tensor:
    centre, size = xyxy_to_cxcywh(reference_xyxy).chunk(2, -1)
    shift, growth = deltas.float().chunk(2, -1)
    new_size = size * (growth * stds[1]).clamp(max=LARGEST_LOG_RATIO).exp()
    return cxcywh_to_xyxy(torch.cat((centre + shift * stds[0] * size, new_size), -1))


def clip_to_input(boxes_xyxy: Tensor, size_wh: tuple[int, int]) -> Tensor:
    """NaN becomes 0: torchvision's RoIAlign would read out of bounds with it."""
    sides = torch.where(boxes_xyxy > 0, boxes_xyxy, 0.0).unbind(-1)
    return torch.stack([torch.where(side < limit, side, limit) for side, limit in zip(sides, size_wh * 2)], -1)
