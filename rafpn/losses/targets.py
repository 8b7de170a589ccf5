"""What a batch of images should be found to hold."""

from dataclasses import dataclass

from torch import Tensor

from rafpn.ops.grids import touched_cells


@dataclass(frozen=True)
class Targets:
    """N objects and M ignore regions of a batch, in input pixels. Rows with no area are padding."""

    boxes_xyxy: Tensor  # (N, 4)
    classes: Tensor  # (N,)
    images: Tensor  # (N,) position in the batch
    regions_xyxy: Tensor  # (M, 4)
    region_images: Tensor  # (M,)

    @property
    def real(self) -> Tensor:
        """Mask (N,) of the rows that are not padding."""
        return (self.boxes_xyxy[:, 2:] > self.boxes_xyxy[:, :2]).all(1)

    def ignored_cells(self, feature_map: Tensor, stride: float | Tensor) -> Tensor:
        """Mask (B, H, W) of the cells of a (B, C, H, W) map that an ignore region touches."""
        batch, _, height, width = feature_map.shape
        return touched_cells(self.regions_xyxy / stride, self.region_images, (batch, height, width))
