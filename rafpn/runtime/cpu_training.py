"""Faster and leaner training steps on a CPU: bfloat16 where the processor has it, and our own backward passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from rafpn.nn import ASFF, ACmix
from rafpn.ops.cpu_backward.depthwise import depthwise_conv
from rafpn.ops.cpu_backward.norm_silu import norm_and_silu
from rafpn.ops.cpu_backward.rounded_maps import LEAST_BYTES, keeping_rounded_maps
from rafpn.runtime.cpu import HeapWatch

WITHOUT_COORDINATES = (Conv, ACmix, ASFF)


def has_native_bfloat16() -> bool:
    """Emulated bfloat16 is slower than float32."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


@contextmanager
def tuned_for_cpu_training(network: Any, bfloat16: bool, rounds_maps: bool = False) -> Iterator[None]:
    """Changes this very object, which must not be saved meanwhile. Weights, losses and coordinates stay float32.

    `rounds_maps` saves memory in a float32 step.
    """
    depthwise = [module for module in network.modules() if _is_plain_depthwise(module)]
    blocks = [module for module in network.modules() if _has_plain_norm_and_silu(module)]
    rounding = [module for module in network.modules() if rounds_maps and type(module) in WITHOUT_COORDINATES]
    for conv in depthwise:
        conv.__class__ = _DepthwiseConv2d
    for block in blocks:
        block.__class__ = _LeanConv
    heap = HeapWatch()
    for module in rounding:
        module.forward = partial(_sparing_memory, module.forward, heap)
    if bfloat16:
        network._predict_once = partial(_in_bfloat16, network._predict_once)
    try:
        yield
    finally:
        vars(network).pop("_predict_once", None)
        for module in rounding:
            del module.forward
        for conv in depthwise:
            conv.__class__ = nn.Conv2d
        for block in blocks:
            block.__class__ = Conv


def _sparing_memory(forward: Callable[..., Tensor], heap: HeapWatch, *args: Any) -> Tensor:
    output = keeping_rounded_maps(forward, *args)
    if output.requires_grad and output.nbytes >= LEAST_BYTES:
        heap.check()
        output.register_hook(lambda _: heap.check())
    return output


def _in_bfloat16(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", torch.bfloat16):
        return _in_float32(forward(*args, **kwargs))


def _in_float32(output: Any) -> Any:
    if isinstance(output, dict):
        return {key: _in_float32(value) for key, value in output.items()}
    if isinstance(output, (list, tuple)):
        return type(output)(map(_in_float32, output))
    return output.float() if isinstance(output, Tensor) and output.is_floating_point() else output


class _DepthwiseConv2d(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            x = x.to(torch.get_autocast_dtype("cpu"))
        y = depthwise_conv(x, self.weight, self.stride[0])
        return y if self.bias is None else y + self.bias.to(y.dtype).view(-1, 1, 1)


def _is_plain_depthwise(conv: Any) -> bool:
    if type(conv) is not nn.Conv2d or not 1 < conv.groups == conv.in_channels == conv.out_channels:
        return False
    side, stride = conv.kernel_size[0], conv.stride[0]
    is_square = conv.kernel_size == (side, side) and conv.stride == (stride, stride) and conv.dilation == (1, 1)
    keeps_size = side % 2 == 1 and conv.padding == (side // 2, side // 2) and conv.padding_mode == "zeros"
    return is_square and keeps_size and side > 1


class _LeanConv(Conv):
    def forward(self, x: Tensor) -> Tensor:
        return norm_and_silu(self.conv(x), self.bn) if self.bn.training else super().forward(x)


def _has_plain_norm_and_silu(block: Any) -> bool:
    if type(block) is not Conv or type(block.act) is not nn.SiLU:
        return False
    norm = getattr(block, "bn", None)
    return type(norm) is nn.BatchNorm2d and norm.affine and norm.track_running_stats and norm.momentum is not None
