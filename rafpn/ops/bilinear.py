"""Bilinear sampling of channels-last maps as a weighted sum of their pixels' rows."""

import torch
import torch.nn.functional as F
from torch import Tensor

from rafpn.ops.gpu_paths import is_exporting


def corner_weights(x: Tensor, y: Tensor, height: int, width: int) -> tuple[Tensor, Tensor]:
    """The four pixels around each point, as rows of a (B * H * W, C) table, and their weights, which are 0 outside.

    `x` and `y` broadcast, with the images along their first dimension. Both results have a last dimension of 4.
    """

    def neighbours(position: Tensor, size: int) -> tuple[Tensor, Tensor]:
        low = position.detach().floor()
        index, share = torch.stack((low, low + 1), -1), position - low
        inside = (index >= 0) & (index < size)
        return (index * inside).long(), torch.stack((1 - share, share), -1) * inside

    (columns, across), (rows, down) = neighbours(x, width), neighbours(y, height)
    rows = rows + torch.arange(y.shape[0], device=y.device).view(-1, *[1] * y.ndim) * height
    corners, weights = rows[..., None] * width + columns[..., None, :], down[..., None] * across[..., None, :]
    return corners.flatten(y.ndim), weights.flatten(y.ndim)


def sums_in_one_pass(table: Tensor) -> bool:
    """Whether `weighted_rows` has its fast form for this table."""
    return table.is_cpu and table.dtype == torch.float32 and not is_exporting()


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor, fast: bool) -> Tensor:
    """Σk weights[n, k] · table[rows[n, k]], as (N, C)."""
    if fast and sums_in_one_pass(table):
        return F.embedding_bag(rows, table, per_sample_weights=weights, mode="sum")
    terms = (table.index_select(0, k) * w[:, None] for k, w in zip(rows.unbind(1), weights.unbind(1)))
    return sum(terms, next(terms))
