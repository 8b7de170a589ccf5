import pytest
import torch
import torch.nn.functional as F

from rafpn.ops.cpu_backward.depthwise import depthwise_conv


@pytest.mark.parametrize("side", [3, 5, 7])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape_hw", [(12, 8), (7, 9), (1, 2)])
def test_it_equals_torchs_convolution_and_gradients(side, stride, shape_hw):
    x = torch.randn(2, 6, *shape_hw, dtype=torch.double, requires_grad=True)
    weight = torch.randn(6, 1, side, side, dtype=torch.double, requires_grad=True)
    expected = F.conv2d(x, weight, stride=stride, padding=side // 2, groups=6)
    found = depthwise_conv(x, weight, stride)
    upstream = torch.randn_like(expected)
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(y, (x, weight), upstream) for y in (found, expected)]
    torch.testing.assert_close(*gradients)
