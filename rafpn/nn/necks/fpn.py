"""The feature pyramid network (Lin et al., 2017)."""

import torch.nn.functional as F
from torch import Tensor, nn

from rafpn.nn.pyramid import Maps, flatten


def plain_conv(in_channels: int, out_channels: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    """Biased, with no norm or activation after it, so it starts from Xavier's weights."""
    conv = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2)
    nn.init.xavier_uniform_(conv.weight)
    nn.init.zeros_(conv.get_parameter("bias"))
    return conv


class Project(nn.Module):
    """Brings every level to one width, by 1x1 convolutions."""

    def __init__(self, in_widths: list[int], width: int) -> None:
        super().__init__()
        self.out_channels = [width] * len(in_widths)
        self.convs = nn.ModuleList(plain_conv(channels, width, 1) for channels in in_widths)

    def forward(self, pyramid: Maps) -> list[Tensor]:
        return [conv(x) for conv, x in zip(self.convs, flatten(pyramid))]


class FPN(nn.Module):
    def __init__(self, in_widths: list[int], width: int) -> None:
        super().__init__()
        self.out_channels = [width] * len(in_widths)
        self.lateral = Project(in_widths, width)
        self.smooth = nn.ModuleList(plain_conv(width, width, 3) for _ in in_widths)

    def forward(self, backbone: Maps) -> list[Tensor]:
        maps = self.lateral(backbone)
        for level in reversed(range(len(maps) - 1)):
            maps[level] = maps[level] + F.interpolate(maps[level + 1], scale_factor=2.0)
        return [smooth(x) for smooth, x in zip(self.smooth, maps)]
