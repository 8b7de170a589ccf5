"""Self-attention inside non-overlapping square windows.

Shapes: B images, H x W pixels, h heads of d channels, C = h * d, and T = window² tokens per window.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor


def relative_position_rows(window: int) -> Tensor:
    """For query i and key j, the row (T, T) of a ((2 * window - 1)², h) bias table."""
    token = torch.arange(window * window)
    y, x = token // window, token % window
    return (y[:, None] - y + window - 1) * (2 * window - 1) + (x[:, None] - x + window - 1)


def window_attention(qkv: Tensor, bias: Tensor, window: int) -> Tensor:
    """softmax(q·k / √d + bias)·v in each window, as (B, H, W, C).

    `qkv` is (B, H, W, 3C) with channels ordered (q/k/v, head, d), and `bias` is (h, T, T). Where the window does not
    divide the map, the last windows attend to their real pixels only.
    """
    batch, height, width, channels = qkv.shape
    heads, tokens = bias.shape[0], window * window
    depth = channels // (3 * heads)
    padding = (0, 0, 0, -width % window, 0, -height % window)
    rows, columns = (height + window - 1) // window, (width + window - 1) // window
    bias = bias.to(qkv.dtype)
    if any(padding):
        absent = F.pad(qkv.new_zeros(height, width, 1), padding, value=float("-inf"))
        bias = bias + absent.reshape(rows, window, columns, window).transpose(1, 2).reshape(-1, 1, 1, tokens)
        qkv = F.pad(qkv, padding)

    windows = qkv.reshape(batch, rows, window, columns, window, 3, heads, depth).permute(5, 0, 1, 3, 6, 2, 4, 7)
    q, k, v = windows.reshape(3, batch, rows * columns, heads, tokens, depth).unbind(0)
    attended = (q * depth**-0.5 @ k.transpose(-1, -2) + bias).softmax(-1).to(v.dtype) @ v
    pixels = attended.reshape(batch, rows, columns, heads, window, window, depth).permute(0, 1, 4, 2, 5, 3, 6)
    pixels = pixels.reshape(batch, rows * window, columns * window, heads * depth)
    return pixels[:, :height, :width] if any(padding) else pixels


def to_windows(pixels: Tensor, window: int) -> Tensor:
    """(windows, T, C) from (B, H, W, C), whose sides the window divides."""
    _, _, width, channels = pixels.shape
    strips = pixels.reshape(-1, window, width // window, window, channels)
    return strips.transpose(1, 2).reshape(-1, window * window, channels)


def from_windows(windows: Tensor, shape_bhwc: Sequence[int], window: int) -> Tensor:
    _, _, width, channels = shape_bhwc
    return windows.reshape(-1, width // window, window, window, channels).transpose(1, 2).reshape(shape_bhwc)


def cpu_window_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """The same for (windows, T, C) tensors, of which `q` is already divided by √d.

    Every matrix is transposed, so that the queries lie along its rows. A CPU then takes the softmax of all T at once,
    in one vector register, and never sums along a row.
    """
    heads, tokens, _ = bias.shape
    channels = q.shape[2]
    q, k, v = (x.transpose(1, 2).reshape(-1, heads, channels // heads, tokens) for x in (q, k, v))
    logits = k.transpose(2, 3) @ q + bias.transpose(1, 2).to(q.dtype).contiguous()
    weights = logits.float().softmax(2)  # in bfloat16, rows this short miss PyTorch's vector code
    return (v @ weights.to(v.dtype)).reshape(-1, channels, tokens).transpose(1, 2)
