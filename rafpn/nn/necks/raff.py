"""RAFF: residual adaptive feature fusion."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from rafpn.nn.blocks.asff import ASFF
from rafpn.nn.blocks.csp import csp_block
from rafpn.nn.pyramid import Maps, flatten


class RAFF(nn.Module):
    """Ln = Conv(Bn) and Fn = C3(ASFFn(L)). Yields all L, then all F, for `HFF` or `RAFFResidual` to join."""

    def __init__(
        self, in_widths: list[int], widths: list[int], mode: str = "bilinear", block: str = "C3", depth: int = 1
    ) -> None:
        super().__init__()
        if len(widths) != len(in_widths):
            raise ValueError(f"{len(in_widths)} input maps need as many widths, not {len(widths)}")
        self.out_channels = [*widths, *widths]
        self.lateral = nn.ModuleList(Conv(c, width, 1) for c, width in zip(in_widths, widths))
        self.asff = nn.ModuleList(ASFF(widths, level, mode) for level in range(len(widths)))
        self.refine = nn.ModuleList(csp_block(block, width, width, depth) for width in widths)

    def forward(self, backbone: Maps) -> list[Tensor]:
        laterals = [lateral(x) for lateral, x in zip(self.lateral, flatten(backbone))]
        return [*laterals, *(refine(asff(laterals)) for asff, refine in zip(self.asff, self.refine))]


class RAFFResidual(nn.Module):
    """Closes RAFF's same-scale residual where there is no HFF: On = C3(Ln ‖ Fn)."""

    def __init__(self, in_widths: list[int], block: str = "C3", depth: int = 1) -> None:
        super().__init__()
        self.out_channels = raff_widths(in_widths)
        self.join = nn.ModuleList(csp_block(block, 2 * width, width, depth) for width in self.out_channels)

    def forward(self, raff: Maps) -> list[Tensor]:
        maps = flatten(raff)
        fused = maps[len(self.join) :]
        return [join(torch.cat(pair, 1)) for join, *pair in zip(self.join, maps, fused)]


def raff_widths(in_widths: list[int]) -> list[int]:
    """The width of each level in a RAFF row's output."""
    widths = in_widths[: len(in_widths) // 2]
    if not widths or in_widths != 2 * widths:
        raise ValueError(f"expected the output of a RAFF row, but got maps of widths {in_widths}")
    return widths
