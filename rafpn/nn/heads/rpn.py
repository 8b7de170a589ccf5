"""The region proposal network (Ren et al., 2015)."""

import torch.nn.functional as F
from torch import Tensor, nn

from rafpn.ops.proposals import RATIOS


class RPN(nn.Module):
    """One 3x3 convolution, shared by all levels, then a logit and four deltas for each anchor."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.objectness = nn.Conv2d(channels, len(RATIOS), 1)
        self.deltas = nn.Conv2d(channels, 4 * len(RATIOS), 1)
        for conv in (self.conv, self.objectness, self.deltas):
            nn.init.normal_(conv.weight, std=0.01)
            nn.init.zeros_(conv.get_parameter("bias"))

    def forward(self, pyramid: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Per level, logits (B, A) and deltas (B, A, 4), ordered row, column, ratio."""
        hidden = [F.relu(self.conv(level)) for level in pyramid]
        logits = [self.objectness(x).permute(0, 2, 3, 1).flatten(1) for x in hidden]
        return logits, [self.deltas(x).permute(0, 2, 3, 1).reshape(x.shape[0], -1, 4) for x in hidden]
