"""ACmix (Pan et al., 2022), in the windowed form that R-AFPN uses.

Shapes: B images, H x W pixels, h heads of d channels, C = h * d.
"""

import torch
import torch.nn.functional as F
from thop.profile import register_hooks
from torch import Tensor, nn

from rafpn.ops.window_attention import relative_position_rows, window_attention

TAPS = 9  # of a 3x3 kernel


class ACmix(nn.Module):
    """Window attention and a 3x3 convolution that share one projection, mixed by two learned rates."""

    bias_rows: Tensor

    def __init__(self, in_channels: int, heads: int = 8, window: int = 4) -> None:
        super().__init__()
        if in_channels % heads:
            raise ValueError(f"{heads} heads do not divide {in_channels} channels")
        self.out_channels, self.heads, self.window = in_channels, heads, window
        depth = in_channels // heads
        self.qkv = nn.Linear(in_channels, 3 * in_channels)

        self.bias_table = nn.Parameter(nn.init.trunc_normal_(torch.empty((2 * window - 1) ** 2, heads), std=0.02))
        self.register_buffer("bias_rows", relative_position_rows(window), persistent=False)
        self.proj = nn.Linear(in_channels, in_channels)

        self.mix = nn.Linear(3 * heads, TAPS)
        self.shift_weight = nn.Parameter(torch.eye(TAPS).reshape(TAPS, 3, 3).repeat(depth * heads, 1, 1, 1))

        self.attention_rate = nn.Parameter(torch.full((1,), 0.5))
        self.conv_rate = nn.Parameter(torch.full((1,), 0.5))

    def forward(self, x: Tensor) -> Tensor:
        qkv = F.linear(x.permute(0, 2, 3, 1), self.qkv.weight, self.qkv.bias)
        attention, convolution = self._attention(qkv), self._convolution(qkv)
        return self.attention_rate.to(qkv.dtype) * attention + self.conv_rate.to(qkv.dtype) * convolution

    def _attention(self, qkv: Tensor) -> Tensor:
        attended = window_attention(qkv, self.bias_table[self.bias_rows].permute(2, 0, 1), self.window)
        return F.linear(attended, self.proj.weight, self.proj.bias).permute(0, 3, 1, 2)

    def _convolution(self, qkv: Tensor) -> Tensor:
        maps = qkv.unflatten(3, (3 * self.heads, -1)).transpose(3, 4)  # (B, H, W, d, 3h)
        taps = F.linear(maps, self.mix.weight, self.mix.bias).flatten(3).permute(0, 3, 1, 2)  # (B, 9d, H, W)
        return F.conv2d(taps, self.shift_weight, padding=1, groups=self.out_channels // self.heads)

    def macs_per_pixel(self) -> int:
        """Multiply-accumulates of the definition: projections, attention, mixing and shifting."""
        channels = self.out_channels
        return 4 * channels**2 + 2 * self.window**2 * channels + 3 * TAPS * channels + TAPS**2 * channels


def _count_macs(block: ACmix, _inputs: tuple[Tensor], output: Tensor) -> None:
    block.total_ops += block.macs_per_pixel() * output[:, 0].numel()  # type: ignore[operator]


register_hooks[ACmix] = _count_macs  # Ultralytics' counter would miss the functional convolution
