"""bfloat16 at the speed of float32, on a processor that would emulate it."""

from contextlib import nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rafpn.runtime.cpu_training import has_native_bfloat16

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}


class _SumsInFloat32(TorchDispatchMode):
    """As the hardware does. Mixed types pass through, so that they are still refused."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_product = operator.overloadpacket.__name__ in PRODUCTS and "out" not in kwargs
        if not is_product or {x.dtype for x in tree_leaves(args) if torch.is_tensor(x)} != {torch.bfloat16}:
            return operator(*args, **kwargs)
        result = operator(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
        return tree_map_only(torch.Tensor, torch.Tensor.bfloat16, result)


def quick_bfloat16():
    return nullcontext() if has_native_bfloat16() else _SumsInFloat32()
