"""HFF: hierarchical feature fusion."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from rafpn.nn.blocks.csp import csp_block
from rafpn.nn.necks.raff import raff_widths
from rafpn.nn.pyramid import Maps, flatten


class HFF(nn.Module):
    """Carries fine detail up the pyramid: Hn = C3(Conv(O[n-1]) ‖ Fn), and On = C3(Hn ‖ Ln).

    It takes SIE's map and RAFF's output. Given RAFF's alone, the first level has nothing below it and Hn = Fn there.
    With `keep_shallow=False`, SIE's map feeds the pyramid but is not one of its levels.
    """

    def __init__(self, in_widths: list[int], keep_shallow: bool = True, block: str = "C3", depth: int = 1) -> None:
        super().__init__()
        shallow = in_widths[: len(in_widths) % 2]
        widths = raff_widths(in_widths[len(shallow) :])
        levels = shallow + widths
        self.has_shallow = bool(shallow)
        self.out_channels = levels if keep_shallow else widths
        self.down = nn.ModuleList(Conv(below, width, 3, 2) for below, width in pairwise(levels))
        self.merge = nn.ModuleList(csp_block(block, 2 * width, width, depth) for width in levels[1:])
        self.join = nn.ModuleList(csp_block(block, 2 * width, width, depth) for width in widths)

    def forward(self, inputs: Maps) -> list[Tensor]:
        maps = flatten(inputs)
        outputs = [maps.pop(0)] if self.has_shallow else []
        for join, lateral, fused in zip(self.join, maps, maps[len(self.join) :]):
            if outputs:
                step = len(outputs) - 1
                fused = self.merge[step](torch.cat((self.down[step](outputs[-1]), fused), 1))
            outputs.append(join(torch.cat((fused, lateral), 1)))
        return outputs[-len(self.out_channels) :]
