"""Feature-map grids. Coordinates are float32 whatever the features' type: bf16 cannot count past 256."""

import torch
from torch import Tensor


def cell_indices(feature_map: Tensor) -> Tensor:
    """Column and row of each cell of a (..., H, W) map, as (2, H * W)."""
    rows, columns = (torch.arange(n, device=feature_map.device).float() for n in feature_map.shape[-2:])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack((x, y)).flatten(1)


def cell_centres(pyramid: list[Tensor], strides: Tensor) -> tuple[Tensor, Tensor]:
    """Centre in cells (2, A) and stride (A,) of all the cells of a pyramid, level by level."""
    centres = [cell_indices(level) + 0.5 for level in pyramid]
    cell_strides = [strides[i].float().expand(level.shape[1]) for i, level in enumerate(centres)]
    return torch.cat(centres, 1), torch.cat(cell_strides)


def touched_cells(boxes_xyxy: Tensor, images: Tensor, shape_bhw: tuple[int, int, int]) -> Tensor:
    """Mask (B, H, W) of the cells that any box overlaps. Boxes (M, 4) are in cells, and `images` (M,) index B.

    Each box marks its four corners and two running sums fill it in, so the cost is boxes plus cells.
    """
    batch, height, width = shape_bhw
    left, top = boxes_xyxy[:, :2].floor().long().unbind(1)
    right, bottom = boxes_xyxy[:, 2:].ceil().long().unbind(1)
    real = (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all(1).int()
    columns = torch.stack((left, right, left, right)).clamp(0, width)
    rows = torch.stack((top, top, bottom, bottom)).clamp(0, height)
    corners = (images * (height + 1) + rows) * (width + 1) + columns
    marks = real.new_zeros(batch * (height + 1) * (width + 1))
    marks.scatter_add_(0, corners.flatten(), torch.cat((real, -real, -real, real)))
    depth = marks.view(batch, height + 1, width + 1).cumsum(1, dtype=torch.int32).cumsum(2, dtype=torch.int32)
    return depth[:, :height, :width] > 0


def side_distances(logits: Tensor) -> Tensor:
    """Cells from a centre to its box's left, top, right and bottom: (B, 4, A), from logits (B, 4 * bins, A)."""
    bins = logits.shape[1] // 4
    if bins == 1:
        return logits.float()
    probabilities = logits.float().unflatten(1, (4, bins)).softmax(2)
    return (probabilities * torch.arange(bins, device=logits.device)[:, None]).sum(2)
