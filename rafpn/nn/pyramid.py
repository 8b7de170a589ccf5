"""A pyramid is a list of feature maps, from fine to coarse."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

Maps = Tensor | Sequence["Maps"]  # what a row receives: a map, a pyramid, or a list of either


def flatten(nested: Any) -> list[Any]:
    """One list from a row's inputs, or from their widths."""
    if isinstance(nested, (list, tuple)):
        return [leaf for item in nested for leaf in flatten(item)]
    return [nested]


class Level(nn.Module):
    """Picks one map out of a pyramid, for a stock row."""

    def __init__(self, in_widths: list[int], index: int) -> None:
        super().__init__()
        if not -len(in_widths) <= index < len(in_widths):
            raise ValueError(f"there is no level {index} among {len(in_widths)} maps, counted from 0")
        self.index = index
        self.out_channels = in_widths[index]

    def forward(self, maps: Maps) -> Tensor:
        return flatten(maps)[self.index]
