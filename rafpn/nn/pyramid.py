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
    """Picks one map out of a pyramid, for a stock row. A list of indices picks a smaller pyramid."""

    def __init__(self, in_widths: list[int], index: int | list[int]) -> None:
        super().__init__()
        if not all(-len(in_widths) <= i < len(in_widths) for i in flatten(index)):
            raise ValueError(f"there is no level {index} among {len(in_widths)} maps, counted from 0")
        self.index = index
        self.out_channels = self.forward(in_widths)

    def forward(self, maps: Any) -> Any:
        maps = flatten(maps)
        return [maps[i] for i in self.index] if isinstance(self.index, list) else maps[self.index]
