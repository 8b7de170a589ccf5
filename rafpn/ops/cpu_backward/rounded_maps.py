"""Keeping large float32 maps in bfloat16 until the backward pass, for processors that cannot compute in it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils.weak import WeakTensorKeyDictionary

LEAST_BYTES = 2**23  # a small model's maps are under this, and are spared the two copies

Packed = tuple[Tensor, torch.dtype]

_copies = WeakTensorKeyDictionary()  # a map's version and its rounded copy, for as long as the map lives


def keeping_rounded_maps(forward: Callable[..., Any], *args: Any) -> Any:
    """`forward` must compute no coordinates. Its result is exact, and its gradients are as under autocast."""
    with saved_tensors_hooks(_pack, _unpack):
        return forward(*args)


def _pack(tensor: Tensor) -> Packed:
    is_map = tensor.dtype == torch.float32 and not isinstance(tensor, nn.Parameter)
    kept = _rounded(tensor) if is_map and tensor.nbytes >= LEAST_BYTES else tensor.detach()
    return kept, tensor.dtype


def _rounded(tensor: Tensor) -> Tensor:
    """One copy serves all the layers that read a map."""
    version, copy = _copies.get(tensor, (None, None))
    if version != tensor._version:
        copy = tensor.detach().bfloat16()
        _copies[tensor] = tensor._version, copy
    return copy


def _unpack(packed: Packed) -> Tensor:
    kept, dtype = packed
    return kept.to(dtype)
