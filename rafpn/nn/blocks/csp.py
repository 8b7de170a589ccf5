"""The cross-stage block that follows each fusion in the neck."""

from torch import nn
from ultralytics.nn.modules import C3, C3k2


def csp_block(kind: str, in_channels: int, out_channels: int, depth: int) -> nn.Module:
    """The paper's `C3`, which has no shortcut, or YOLO26's `C3k2`."""
    if kind == "C3":
        return C3(in_channels, out_channels, depth, shortcut=False)
    if kind == "C3k2":
        return C3k2(in_channels, out_channels, depth)
    raise ValueError(f"block must be C3 or C3k2, not {kind!r}")
