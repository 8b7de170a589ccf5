"""Ultralytics' anchor-free head, as our models use it.

Shapes: B images, A cells over all levels.
"""

from typing import Any

from torch import Tensor
from ultralytics.nn.modules import Detect

from rafpn.nn.pyramid import Maps, flatten
from rafpn.ops.grids import cell_centres, side_distances


class PyramidDetect(Detect):
    """`Detect` with the same weights. It takes pyramids, and keeps coordinates in float32 under half precision."""

    def forward(self, pyramid: Maps) -> Any:
        return super().forward(flatten(pyramid))

    def _get_decode_boxes(self, raw: dict[str, Any]) -> Tensor:
        centres, strides = cell_centres(raw["feats"], self.stride)
        return self.decode_bboxes(side_distances(raw["boxes"]), centres[None]) * strides
