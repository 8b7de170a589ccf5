"""The non-local block (Wang et al., 2018)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rafpn.ops.gpu_paths import is_exporting

EXPORT_PARTS = 16


class NonLocal(nn.Module):
    """z = x + Wo · softmax(θ(x)ᵀ φ(x)) · g(x). Fused attention never holds the positions x positions matrix."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.theta, self.phi, self.g, self.out = (nn.Conv2d(channels, channels, 1) for _ in range(4))
        for conv in (self.theta, self.phi, self.g, self.out):
            nn.init.normal_(conv.weight, std=0.0 if conv is self.out else 0.01)
            nn.init.zeros_(conv.get_parameter("bias"))

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        q, k, v = (
            conv(x).permute(0, 2, 3, 1).contiguous().view(batch, 1, -1, channels)
            for conv in (self.theta, self.phi, self.g)
        )
        if is_exporting():  # other runtimes may hold the matrix, so give it to them in parts
            edges = [i * q.shape[2] // EXPORT_PARTS for i in range(EXPORT_PARTS + 1)]
            parts = [(q[:, :, edges[i] : edges[i + 1]] @ k.transpose(2, 3)).softmax(3) @ v for i in range(EXPORT_PARTS)]
            attended = torch.cat(parts, 2)
        else:
            attended = F.scaled_dot_product_attention(q, k, v, scale=1.0)
        return x + self.out(attended.reshape(batch, height, width, channels).permute(0, 3, 1, 2))
