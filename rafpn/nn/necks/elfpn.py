"""E-LFPN: a feature pyramid with an enhancement branch and a location branch."""

import torch.nn.functional as F
from torch import Tensor, nn

from rafpn.nn.blocks.non_local import NonLocal
from rafpn.nn.necks.fpn import plain_conv
from rafpn.nn.pyramid import Maps, flatten

MEETING_LEVEL = 1  # P3, in P2-P5


class ELFPN(nn.Module):
    """Takes an FPN's levels. `enhance` adds their refined average to each, and `locate` carries detail upwards."""

    def __init__(self, in_widths: list[int], enhance: bool = True, locate: bool = True) -> None:
        super().__init__()
        if len(in_widths) < 2 or len(set(in_widths)) > 1:
            raise ValueError(f"it needs an FPN's levels, all of one width, not {in_widths}")
        self.out_channels, width = in_widths, in_widths[0]
        self.refine = NonLocal(width) if enhance else None
        self.down = nn.ModuleList(plain_conv(width, width, 3, 2) for _ in in_widths[1:] if locate)
        self.smooth = nn.ModuleList(plain_conv(width, width, 3) for _ in in_widths[1:] if locate)

    def forward(self, pyramid: Maps) -> list[Tensor]:
        maps = flatten(pyramid)
        if self.refine is not None:
            first, *others = (_move(x, MEETING_LEVEL - level) for level, x in enumerate(maps))
            refined = self.refine(sum(others, first) / len(maps))
            maps = [x + _move(refined, level - MEETING_LEVEL) for level, x in enumerate(maps)]
        located = maps[0]
        for level, (down, smooth) in enumerate(zip(self.down, self.smooth), 1):
            located = maps[level] + down(located)
            maps[level] = smooth(located)
        return maps


def _move(x: Tensor, levels_coarser: int) -> Tensor:
    if levels_coarser < 0:
        return F.interpolate(x, scale_factor=2.0**-levels_coarser, mode="bilinear").to(x.dtype)
    return F.max_pool2d(x, 2**levels_coarser) if levels_coarser else x
