from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from rafpn.ops.cpu_backward.norm_silu import norm_and_silu

LAYOUTS = [torch.channels_last, torch.contiguous_format]


@pytest.mark.parametrize("grad_layout", LAYOUTS)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float, 1e-4), (torch.bfloat16, 0.02)])
def test_it_equals_the_two_layers_with_their_gradients_and_statistics(dtype, tolerance, layout, grad_layout):
    torch.manual_seed(0)
    plain = nn.BatchNorm2d(6, eps=1e-3)
    nn.init.normal_(plain.weight)
    nn.init.normal_(plain.bias)
    lean = deepcopy(plain)
    x = torch.randn(2, 6, 5, 7) * torch.tensor([0, 0.01, 1, 1, 5, 50]).view(-1, 1, 1) + 1
    x = x.to(dtype, memory_format=layout).requires_grad_()
    grad = torch.randn(x.shape).to(dtype, memory_format=grad_layout)

    def outcome(y, norm):
        return [y, *torch.autograd.grad(y, [x, *norm.parameters()], grad), *norm.buffers()]

    for found, expected in zip(outcome(norm_and_silu(x, lean), lean), outcome(F.silu(plain(x)), plain), strict=True):
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_it_keeps_one_map():
    x = torch.randn(2, 6, 5, 7, requires_grad=True)
    assert sum(saved.ndim == 4 for saved in norm_and_silu(x, nn.BatchNorm2d(6)).grad_fn.saved_tensors) == 1
