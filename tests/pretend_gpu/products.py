"""Products of half-precision tensors, which a CPU without such instructions is slow at."""

import torch
from torch import Tensor

PRODUCTS = {"mm", "addmm", "bmm", "baddbmm", "convolution", "convolution_backward"}
HALVES = ({torch.half}, {torch.bfloat16})


def run_summing_in_float32(operator, args, kwargs):
    """As hardware runs half-precision products. Mixed types pass through, so that they are still refused."""
    is_product = operator.overloadpacket.__name__ in PRODUCTS and "out" not in kwargs
    if not is_product or (dtypes := {x.dtype for x in args if isinstance(x, Tensor)}) not in HALVES:
        return operator(*args, **kwargs)
    result = operator(*(x.float() if isinstance(x, Tensor) else x for x in args), **kwargs)
    if isinstance(result, Tensor):
        return result.to(*dtypes)
    return tuple(None if x is None else x.to(*dtypes) for x in result)
