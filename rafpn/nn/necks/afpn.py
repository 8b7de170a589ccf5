"""AFPN, the asymptotic feature pyramid network (Yang et al., 2023), which the R-AFPN paper compares with."""

from rafpn.nn.blocks.asff import ASFF
from rafpn.nn.necks.progressive import ProgressiveNeck


class AFPN(ProgressiveNeck):
    """Progressive ASFF at a quarter of the backbone's widths, with three residual blocks after each fusion."""

    def __init__(self, in_widths: list[int]) -> None:
        super().__init__(in_widths, [width // 4 for width in in_widths], in_widths, ASFF, blocks=3)
