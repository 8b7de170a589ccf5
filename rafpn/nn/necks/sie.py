"""SIE: shallow information extraction."""

from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from rafpn.nn.blocks.acmix import ACmix
from rafpn.nn.blocks.csp import csp_block


class SIE(nn.Module):
    """O2 = C3(Conv(ACmix(B2))). `acmix=False` is the paper's ablation."""

    def __init__(
        self, in_channels: int, width: int | None = None, acmix: bool = True, block: str = "C3", depth: int = 1
    ) -> None:
        super().__init__()
        self.out_channels = width = width or in_channels
        self.acmix = ACmix(in_channels) if acmix else nn.Identity()
        self.reduce = Conv(in_channels, width, 1)
        self.refine = csp_block(block, width, width, depth)

    def forward(self, x: Tensor) -> Tensor:
        return self.refine(self.reduce(self.acmix(x)))
