"""The shape that AFPN and CascadeFusionFPN share."""

from collections.abc import Callable

from torch import Tensor, nn
from ultralytics.nn.modules import Bottleneck, Conv

from rafpn.nn.pyramid import Maps, flatten


class ProgressiveNeck(nn.Module):
    """Fuses the two finest levels, then the three finest, and so on. Each step updates every level that takes part.

    `fusion(widths, level)` makes the module that fuses maps of those widths into one level. `blocks` residual blocks
    follow each. 1x1 convolutions go from `in_widths` to `widths` before, and to `out_widths` after.
    """

    def __init__(
        self,
        in_widths: list[int],
        widths: list[int],
        out_widths: list[int],
        fusion: Callable[[list[int], int], nn.Module],
        blocks: int,
    ) -> None:
        super().__init__()
        if len(widths) != len(in_widths):
            raise ValueError(f"{len(in_widths)} input maps need as many widths, not {len(widths)}")
        self.out_channels = out_widths
        self.enter = nn.ModuleList(nn.Identity() if a == b else Conv(a, b) for a, b in zip(in_widths, widths))
        self.steps = nn.ModuleList(
            nn.ModuleList(
                nn.Sequential(fusion(widths[:count], level), *(Bottleneck(width, width, e=1.0) for _ in range(blocks)))
                for level, width in enumerate(widths[:count])
            )
            for count in range(2, len(widths) + 1)
        )
        self.leave = nn.ModuleList(Conv(a, b) for a, b in zip(widths, out_widths))

    def forward(self, backbone: Maps) -> list[Tensor]:
        maps = [enter(x) for enter, x in zip(self.enter, flatten(backbone))]
        for count, step in enumerate(self.steps, 2):
            maps[:count] = [fuse(maps[:count]) for fuse in step.children()]
        return [leave(x) for leave, x in zip(self.leave, maps)]
