"""Depthwise convolution with a backward pass that a CPU runs fast.

oneDNN has tuned depthwise kernels for the forward pass, and for the gradient of weights at most 3 wide. The gradient of
a strided convolution's input and that of wider weights fall to general code, which takes 10 to 100 times as long.
Here both are expressed by the tuned kernels.

Shapes: B images, C channels, kernels of k x k with k odd, padded by k // 2.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.grad import conv2d_weight

TUNED_SIDE = 3


def depthwise_conv(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    """`F.conv2d(x, weight, stride=stride, padding=k // 2, groups=C)`, in the type of `x`."""
    return _DepthwiseConv.apply(x, weight.to(x.dtype), stride)


class _DepthwiseConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride = stride
        return _convolve(x, weight, stride)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        grad = grad.to(x.dtype).contiguous(memory_format=torch.channels_last)
        input_grad = _input_grad(x, weight, grad, ctx.stride) if ctx.needs_input_grad[0] else None
        weight_grad = _weight_grad(x, weight.shape[2], grad, ctx.stride) if ctx.needs_input_grad[1] else None
        return input_grad, weight_grad, None


def _convolve(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    return F.conv2d(x, weight, stride=stride, padding=weight.shape[2] // 2, groups=len(weight))


def _input_grad(x: Tensor, weight: Tensor, grad: Tensor, stride: int) -> Tensor:
    """The gradient, spread out to the input's size, convolved with the mirrored kernel."""
    if stride > 1:
        spread = torch.zeros_like(x, memory_format=torch.channels_last)
        spread[:, :, ::stride, ::stride] = grad
        grad = spread
    return _convolve(grad, weight.flip(2, 3), 1)


def _weight_grad(x: Tensor, side: int, grad: Tensor, stride: int) -> Tensor:
    """The kernel's gradient in 3 x 3 blocks, each from the input shifted by the block's place."""
    channels = x.shape[1]
    block_shape = (channels, 1, TUNED_SIDE, TUNED_SIDE)
    if side == TUNED_SIDE:
        return conv2d_weight(x, block_shape, grad, stride, padding=1, groups=channels)
    padded = F.pad(x, [side // 2] * 4)
    height, width = ((length - 1) * stride + TUNED_SIDE for length in grad.shape[2:])
    starts = [*range(0, side - TUNED_SIDE, TUNED_SIDE), side - TUNED_SIDE]
    result = x.new_empty(channels, 1, side, side)
    for top in starts:
        for left in starts:
            shifted = padded[:, :, top : top + height, left : left + width]
            shifted = shifted.contiguous(memory_format=torch.channels_last)
            block = conv2d_weight(shifted, block_shape, grad, stride, groups=channels)
            result[:, :, top : top + TUNED_SIDE, left : left + TUNED_SIDE] = block
    return result
