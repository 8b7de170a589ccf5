"""BatchNorm and SiLU as one training step that keeps one map for the backward pass, where the two apart keep two."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def norm_and_silu(x: Tensor, norm: nn.BatchNorm2d) -> Tensor:
    """`F.silu(norm(x))`, for a norm that is training and has weights, running statistics and a momentum."""
    assert norm.num_batches_tracked is not None
    norm.num_batches_tracked += 1
    return _NormAndSilu.apply(x, norm.weight, norm.bias, norm)


class _NormAndSilu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, norm: Any) -> Tensor:
        statistics = norm.running_mean, norm.running_var
        y, mean, inverse_std = torch.native_batch_norm(x, weight, bias, *statistics, True, norm.momentum, norm.eps)
        ctx.save_for_backward(x, weight, bias, mean, inverse_std)
        ctx.eps = norm.eps
        return F.silu(y, inplace=True)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, mean, inverse_std = ctx.saved_tensors
        y = F.batch_norm(x, mean, inverse_std**-2 - ctx.eps, weight, bias, eps=ctx.eps)
        grad = torch.ops.aten.silu_backward(grad, y, grad_input=y)
        wanted = ctx.needs_input_grad[:3]
        grads = torch.ops.aten.native_batch_norm_backward(
            grad, x, weight, None, None, mean, inverse_std, True, ctx.eps, wanted
        )
        return (*grads, None)
