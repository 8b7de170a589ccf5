"""RoIAlign over a pyramid in one call.

The levels are stacked into one tall map, and each RoI is moved onto its level. No shape then depends on how many RoIs
a level gets, so nothing waits for the device, and exports stay simple.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from rafpn.ops.boxes import box_area

SIZE = 7
FINEST_SCALE = 56  # a RoI goes one level up for each doubling of √area past this


class PackedPyramid:
    def __init__(self, pyramid: list[Tensor], strides: list[float]) -> None:
        # RoIAlign repeats a map's edge for samples just outside it, so each level gets a copy of its own edge.
        framed = [F.pad(level.float(), (1, 1, 1, 1), mode="replicate") for level in pyramid]
        self.map = torch.cat([F.pad(x, (0, framed[0].shape[3] - x.shape[3])) for x in framed], 2).contiguous()
        self.heights, self.strides = [x.shape[2] for x in framed], strides

    def crop(self, boxes_xyxy: Tensor) -> Tensor:
        """Features (B * N, C, 7, 7) of boxes (B, N, 4) that lie within the input."""
        area = box_area(boxes_xyxy)
        stride, top = torch.full_like(area, self.strides[0]), torch.ones_like(area)
        for level in range(1, len(self.strides)):
            reaches = area >= (FINEST_SCALE * 2**level) ** 2
            stride, top = torch.where(reaches, self.strides[level], stride), top + reaches * self.heights[level - 1]
        x1, y1, x2, y2 = (boxes_xyxy / stride[..., None]).unbind(2)
        image = torch.arange(area.shape[0], device=area.device).float()[:, None].expand_as(area)
        rois = torch.stack((image, x1 + 1, y1 + top, x2 + 1, y2 + top), 2).reshape(-1, 5)
        return roi_align(self.map, rois, SIZE, sampling_ratio=2, aligned=True)
