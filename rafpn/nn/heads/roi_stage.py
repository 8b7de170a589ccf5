"""One stage of Cascade R-CNN."""

import torch.nn.functional as F
from torch import Tensor, nn

from rafpn.ops.box_coder import clip_to_input, decode
from rafpn.ops.roi_align import SIZE, PackedPyramid


class RoIStage(nn.Module):
    """Two fully connected layers classify each RoI and refine its box, whatever its class.

    It learns from RoIs of `iou` or more, and `stds` scales its deltas of centre and of size.
    """

    def __init__(
        self, channels: int, hidden: int, outputs: int, iou: float, stds: tuple[float, float], loss_weight: float
    ) -> None:
        super().__init__()
        self.iou, self.stds, self.loss_weight = iou, stds, loss_weight
        self.first, self.second = nn.Linear(channels * SIZE**2, hidden), nn.Linear(hidden, hidden)
        self.classes, self.deltas = nn.Linear(hidden, outputs), nn.Linear(hidden, 4)
        nn.init.xavier_uniform_(self.first.weight)
        nn.init.xavier_uniform_(self.second.weight)
        nn.init.normal_(self.classes.weight, std=0.01)
        nn.init.normal_(self.deltas.weight, std=0.001)
        for layer in (self.first, self.second, self.classes, self.deltas):
            nn.init.zeros_(layer.bias)

    def forward(self, pyramid: PackedPyramid, rois: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (B, N, outputs) and deltas (B, N, 4) for RoIs (B, N, 4)."""
        x = pyramid.crop(rois).reshape(-1, rois.shape[1], self.first.in_features).to(self.first.weight.dtype)
        x = F.relu(self.second(F.relu(self.first(x))))
        return self.classes(x), self.deltas(x)

    def refine(self, rois: Tensor, deltas: Tensor, size_wh: tuple[int, int]) -> Tensor:
        return clip_to_input(decode(rois, deltas.detach(), self.stds), size_wh)
