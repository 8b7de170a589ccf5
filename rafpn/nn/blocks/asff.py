"""Adaptive spatial feature fusion (Liu et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from rafpn.nn.pyramid import Maps, flatten

UPSAMPLING_MODES = ("nearest", "bilinear", "bicubic", "area")
COMPRESSED = 8  # channels per level from which the weights are predicted


class ASFF(nn.Module):
    """Fuses a pyramid into its map number `level`, with a learned weight per pixel and level.

    Each map of the pyramid is half the size of the one before.
    """

    def __init__(self, in_widths: list[int], level: int, mode: str = "bilinear") -> None:
        super().__init__()
        if mode not in UPSAMPLING_MODES:
            raise ValueError(f"mode must be one of {', '.join(UPSAMPLING_MODES)}, not {mode!r}")
        if not 0 <= level < len(in_widths):
            raise ValueError(f"there is no level {level} among {len(in_widths)} maps, counted from 0")
        self.level, self.mode = level, mode
        self.out_channels = width = in_widths[level]
        self.resize = nn.ModuleList()
        for other, other_width in enumerate(in_widths):
            factor = 2 ** max(level - other, 0)
            self.resize.append(nn.Identity() if other == level else Conv(other_width, width, factor, factor, 0))
        self.compress = nn.ModuleList(Conv(width, COMPRESSED, 1) for _ in in_widths)
        self.logits = nn.Conv2d(COMPRESSED * len(in_widths), len(in_widths), 1)
        self.out = Conv(width, width, 3)

    def forward(self, pyramid: Maps) -> Tensor:
        maps = [self._upsample(resize(x), i) for i, (resize, x) in enumerate(zip(self.resize, flatten(pyramid)))]
        compressed = torch.cat([compress(x) for compress, x in zip(self.compress, maps)], 1)
        weights = self.logits(compressed).softmax(1).to(compressed.dtype).split(1, 1)
        fused = maps[0] * weights[0]
        for x, weight in zip(maps[1:], weights[1:]):
            fused = fused + x * weight
        return self.out(fused)

    def _upsample(self, x: Tensor, level: int) -> Tensor:
        if level <= self.level:
            return x
        mode = "nearest" if self.mode == "area" else self.mode  # equal when enlarging by a whole factor
        return F.interpolate(x, scale_factor=2.0 ** (level - self.level), mode=mode).to(x.dtype)
