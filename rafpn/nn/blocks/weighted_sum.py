"""Fast normalised fusion (Tan et al., 2020)."""

import torch
from torch import Tensor, nn

from rafpn.nn.pyramid import Maps, flatten


class WeightedSum(nn.Module):
    """Σ wi·xi / (Σ wi + 1e-4), with learned wi = relu(·), over maps of one size and width."""

    def __init__(self, in_widths: list[int]) -> None:
        super().__init__()
        if len(set(in_widths)) > 1:
            raise ValueError(f"all maps need one width, not {in_widths}")
        self.out_channels = in_widths[0]
        self.weights = nn.Parameter(torch.ones(len(in_widths)))

    def forward(self, inputs: Maps) -> Tensor:
        weights = self.weights.relu()
        first, *others = (share * x for share, x in zip((weights / (weights.sum() + 1e-4)).unbind(), flatten(inputs)))
        return sum(others, first)
