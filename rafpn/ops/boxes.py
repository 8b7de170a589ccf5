"""Box geometry. The last dimension holds the four coordinates; the others broadcast."""

import math

import torch
from torch import Tensor

EPS = 1e-7


def cxcywh_to_xyxy(boxes: Tensor) -> Tensor:
    centre, size = boxes.chunk(2, -1)
    return torch.cat((centre - size / 2, centre + size / 2), -1)


def xyxy_to_cxcywh(boxes: Tensor) -> Tensor:
    low, high = boxes.chunk(2, -1)
    return torch.cat(((low + high) / 2, high - low), -1)


def complete_iou(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    """CIoU of each pair: IoU, less penalties for centre distance and aspect ratio (Zheng et al., 2020).

    torchvision's version indexes by mask, which waits for the device.
    """
    ax1, ay1, ax2, ay2 = a_xyxy.unbind(-1)
    bx1, by1, bx2, by2 = b_xyxy.unbind(-1)
    aw, ah, bw, bh = ax2 - ax1, ay2 - ay1 + EPS, bx2 - bx1, by2 - by1 + EPS
    iou = box_iou(a_xyxy, b_xyxy)

    diagonal = (ax2.maximum(bx2) - ax1.minimum(bx1)).square() + (ay2.maximum(by2) - ay1.minimum(by1)).square() + EPS
    distance = ((bx1 + bx2 - ax1 - ax2).square() + (by1 + by2 - ay1 - ay2).square()) / 4
    aspect = 4 / math.pi**2 * (torch.atan2(bw, bh) - torch.atan2(aw, ah)).square()
    trade_off = (aspect / (1 - iou + aspect + EPS)).detach()
    return iou - (distance / diagonal + trade_off * aspect)


def box_area(boxes_xyxy: Tensor) -> Tensor:
    return (boxes_xyxy[..., 2] - boxes_xyxy[..., 0]) * (boxes_xyxy[..., 3] - boxes_xyxy[..., 1])


def intersection_area(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    ax1, ay1, ax2, ay2 = a_xyxy.unbind(-1)
    bx1, by1, bx2, by2 = b_xyxy.unbind(-1)
    return (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp(min=0) * (ay2.minimum(by2) - ay1.maximum(by1)).clamp(min=0)


def box_iou(a_xyxy: Tensor, b_xyxy: Tensor) -> Tensor:
    shared = intersection_area(a_xyxy, b_xyxy)
    return shared / (box_area(a_xyxy) + box_area(b_xyxy) - shared).clamp(min=EPS)
