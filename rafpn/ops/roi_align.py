"""RoIAlign over a pyramid in one call.

The levels are stacked into one tall map, and each RoI is moved onto its level. No shape then depends on how many RoIs
a level gets, so nothing waits for the device, and exports stay simple.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import roi_align

from rafpn.ops.bilinear import corner_weights, sums_in_one_pass, weighted_rows
from rafpn.ops.boxes import box_area

SIZE = 7
SAMPLES = 2  # per bin and axis
FINEST_SCALE = 56  # a RoI goes one level up for each doubling of √area past this


class PackedPyramid:
    def __init__(self, pyramid: list[Tensor], strides: list[float], fast: bool = True) -> None:
        # RoIAlign repeats a map's edge for samples just outside it, so each level gets a copy of its own edge.
        framed = [F.pad(level.float(), (1, 1, 1, 1), mode="replicate") for level in pyramid]
        self.map = torch.cat([F.pad(x, (0, framed[0].shape[3] - x.shape[3])) for x in framed], 2)
        self.by_rows = fast and sums_in_one_pass(self.map)
        self.map = self.map.contiguous(memory_format=torch.channels_last if self.by_rows else torch.contiguous_format)
        self.heights, self.strides = [x.shape[2] for x in framed], strides

    def crop(self, boxes_xyxy: Tensor) -> Tensor:
        """Features (B * N, 7, 7, C) of boxes (B, N, 4) that lie within the input."""
        area = box_area(boxes_xyxy)
        stride, top = torch.full_like(area, self.strides[0]), torch.ones_like(area)
        for level in range(1, len(self.strides)):
            reaches = area >= (FINEST_SCALE * 2**level) ** 2
            stride, top = torch.where(reaches, self.strides[level], stride), top + reaches * self.heights[level - 1]
        x1, y1, x2, y2 = (boxes_xyxy / stride[..., None]).unbind(2)
        sides = x1 + 1, y1 + top, x2 + 1, y2 + top
        if self.by_rows:
            return self._crop_by_rows(*sides)
        image = torch.arange(area.shape[0], device=area.device).float()[:, None].expand_as(area)
        rois = torch.stack((image, *sides), 2).reshape(-1, 5)
        return roi_align(self.map, rois, SIZE, sampling_ratio=SAMPLES, aligned=True).permute(0, 2, 3, 1)

    def _crop_by_rows(self, x1: Tensor, y1: Tensor, x2: Tensor, y2: Tensor) -> Tensor:
        """The same on a CPU, where torchvision's operator reads one channel at a time on one thread."""
        _, channels, height, width = self.map.shape
        steps = (torch.arange(SIZE * SAMPLES) + 0.5) / (SIZE * SAMPLES)
        x, y = (low[..., None] + (high - low)[..., None] * steps - 0.5 for low, high in ((x1, x2), (y1, y2)))
        x, y = x.view(*x1.shape, 1, SIZE, 1, SAMPLES), y.view(*x1.shape, SIZE, 1, SAMPLES, 1)
        corners, weights = (t.view(-1, 4 * SAMPLES**2) for t in corner_weights(x, y, height, width))
        table = self.map.permute(0, 2, 3, 1).view(-1, channels)
        return weighted_rows(table, corners, weights / SAMPLES**2, fast=True).view(-1, SIZE, SIZE, channels)
